"""The verbs of `agentops audit`.

Each module's `add_verbs` declares its verbs, and names as `run_verb` the function that runs each.
That function is called with the command and its options.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from typing import NoReturn

from tqdm import tqdm

AddParser = Callable[..., ArgumentParser]


def progress_bar(label: str, total: int | None = None, unit: str = " events") -> "tqdm[NoReturn]":
    """Return a progress bar on standard error."""
    # A log gets a line now and then, and a short job none.
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1, mininterval=interval)
