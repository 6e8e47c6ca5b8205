import sys
from pathlib import Path

import pytest

checks = str(Path(__file__).parent)
sys.exit(pytest.main([checks, "--override-ini=python_files=check_*.py", "-rs", *sys.argv[1:]]))
