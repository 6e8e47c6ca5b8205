"""`agentops init`: copies the files beside this one into the user's directory."""

import argparse
from importlib.resources import files
from pathlib import Path

from agentops.stack.errors import StackError

FILES = ("refunds.py", "policy.yaml", "test_refunds.py")
NEXT_STEPS = """
Test it and run it. From another terminal, apply its policy and start a task:

  pytest
  AGENTOPS_APPS=refunds agentops up --reload
  agentops policy apply policy.yaml
  agentops submit refund_order --input '{"number": "A-100"}' --wait"""


def main(argv: list[str]) -> None:
    """Write the starter's files, unless any of them exists already."""
    parser = argparse.ArgumentParser(
        "agentops init", description="Write a small app, its policy and a test."
    )
    parser.add_argument("directory", nargs="?", default=".", type=Path)
    directory = parser.parse_args(argv).directory
    for name in FILES:
        if (directory / name).exists():
            raise StackError(f"{directory / name} exists already, so nothing was written.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (directory / name).write_bytes((files(__name__) / name).read_bytes())
            print(f"Wrote {directory / name}")
    except OSError as error:
        raise StackError(f"{directory} cannot be written to: {error.strerror}.") from None
    print(NEXT_STEPS)
