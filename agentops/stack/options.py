"""The options and environment variables that `up` shares with the commands that it starts."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from agentops.stack.ports import LOOPBACK

DEFAULT_THREADS = 64
# A workflow that iterates over a set must get one order in every worker, or its replay differs.
HASH_SEED = "0"


def integer_between(low: int, high: int) -> Callable[[str], int]:
    """Return an argparse type that takes the whole numbers from `low` to `high`."""

    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"expected {low} to {high}, got {text}")
        return int(text)

    return number


def add_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=LOOPBACK, help="address to listen on (%(default)s)")
    parser.add_argument(
        "--port", type=integer_between(1, 65535), default=8000, help="(%(default)s)"
    )


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        type=integer_between(1, 2000),
        default=DEFAULT_THREADS,
        help="tasks that one worker runs at once (%(default)s)",
    )


def add_ready_file(parser: argparse.ArgumentParser) -> None:
    """Add the hidden option by which a process that has no port tells `up` that it is ready."""
    parser.add_argument("--ready-file", type=Path, help=argparse.SUPPRESS)


def listed_apps() -> list[str]:
    """Return the modules that AGENTOPS_APPS names."""
    return os.environ.get("AGENTOPS_APPS", "").replace(",", " ").split()
