"""A pytest plugin that gives the run its own PostgreSQL and Valkey, never anyone's real ones."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from agentops.stack import postgres, valkey
from agentops.stack.home import Home

# Set on import, because pytest-django reads the settings before any fixture runs.
for variable in [
    *filter(lambda name: name.startswith(("AGENTOPS_", "OTEL_")), os.environ),
    "DATABASE_URL",
    "REDIS_URL",
]:
    os.environ.pop(variable, None)
HOME = Home(Path(tempfile.mkdtemp(prefix="agentops-tests-")).resolve())
os.environ.update(AGENTOPS_HOME=str(HOME.path), DJANGO_SETTINGS_MODULE="agentops.site.settings")


@pytest.fixture(scope="session")
def servers():
    # No test crashes this server. Those that crash one start their own, with the usual settings.
    with mock.patch.dict(postgres.SETTINGS, fsync="off"):
        database = postgres.server(HOME)
    with database, valkey.server(HOME):
        yield


def pytest_unconfigure():
    postgres.destroy(HOME)
    shutil.rmtree(HOME.path)
