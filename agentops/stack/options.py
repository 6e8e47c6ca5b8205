"""Options that `up` shares with the commands it starts."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from agentops.stack.ports import LOOPBACK

DEFAULT_THREADS = 64


def integer_between(low: int, high: int) -> Callable[[str], int]:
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
    """For `up`, which waits for this file from a part that has no port to ask."""
    parser.add_argument("--ready-file", type=Path, help=argparse.SUPPRESS)


def listed_apps() -> list[str]:
    return os.environ.get("AGENTOPS_APPS", "").replace(",", " ").split()
