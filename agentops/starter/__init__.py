"""`agentops init`: copies the files beside this one into the user's directory."""

import argparse
from importlib.resources import files
from pathlib import Path

from agentops.stack.errors import StackError

# For each file that is written, the one here that it is a copy of.
FILES = {name: name for name in ("refunds.py", "policy.yaml", "test_refunds.py")}
CODING_AGENT_FILES = {"policy.yaml": "coding_agents.yaml"}
NEXT_STEPS = """
Test it and run it. From another terminal, apply its policy and start a task:

  pytest
  AGENTOPS_APPS=refunds agentops up --reload
  agentops policy apply policy.yaml
  agentops submit refund_order --input '{"number": "A-100"}' --wait"""
CODING_AGENT_STEPS = """
With `agentops up` running, apply the policy and give the agent a user:

  agentops policy apply policy.yaml
  agentops user add coder --role agent
  export AGENTOPS_URL=http://127.0.0.1:8000 AGENTOPS_TOKEN=$(agentops token create coder)

Then add the hooks in the agent's project, for claude-code, codex or cursor:

  agentops-gate install claude-code"""


def main(argv: list[str]) -> None:
    """Write the starter's files, unless any of them exists already."""
    parser = argparse.ArgumentParser(
        "agentops init", description="Write a small app, its policy and a test."
    )
    parser.add_argument("directory", nargs="?", default=".", type=Path)
    parser.add_argument(
        "--coding-agents",
        action="store_true",
        help="write only a policy for Claude Code, Codex and Cursor",
    )
    options = parser.parse_args(argv)
    directory = options.directory
    sources = CODING_AGENT_FILES if options.coding_agents else FILES
    for name in sources:
        if (directory / name).exists():
            raise StackError(f"{directory / name} exists already, so nothing was written.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, source in sources.items():
            (directory / name).write_bytes((files(__name__) / source).read_bytes())
            print(f"Wrote {directory / name}")
    except OSError as error:
        raise StackError(f"{directory} cannot be written to: {error.strerror}.") from None
    print(CODING_AGENT_STEPS if options.coding_agents else NEXT_STEPS)
