"""The verbs of `agentops audit`. Each is a function of the command and its options."""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from typing import NoReturn

from tqdm import tqdm

AddParser = Callable[..., ArgumentParser]


def progress_bar(doing: str, total: int | None = None, unit: str = " events") -> "tqdm[NoReturn]":
    # A log gets a line now and then, and a short job none.
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=doing, total=total, unit=unit, unit_scale=True, delay=1, mininterval=interval)
