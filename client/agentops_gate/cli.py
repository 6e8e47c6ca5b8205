"""The command `agentops-gate`, which installs and runs the hooks of coding agents."""

import argparse
import gc
import sys
from functools import partial

from agentops_gate.hooks.agents import AGENTS

DEFAULT_WAIT_SECONDS = 40
MAX_WAIT_SECONDS = 3600


def main() -> None:
    """Run the command that the command line names.

    A mistake in the command line exits with 2, which every coding agent takes for a "no".
    """
    # The agent waits for each start, and the process is too short-lived to need a collector.
    gc.disable()
    options = _parser().parse_args()
    if options.command == "hook":
        from agentops_gate.hooks import process

        process.run(options.agent, options.wait)
    # Imported late, so that the hook starts without it.
    from agentops_gate.hooks import install

    try:
        print(install.install(AGENTS[options.agent], options.wait, options.file, options.program))
    except install.InstallError as error:
        sys.exit(f"Error: {error}")


def _parser() -> argparse.ArgumentParser:
    # Without a width, argparse would import shutil and three compression libraries to find one.
    formatter = partial(argparse.HelpFormatter, width=80)
    parser = argparse.ArgumentParser(
        "agentops-gate",
        description="Put a coding agent's tool calls through AgentOps.",
        formatter_class=formatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    hook = commands.add_parser(
        "hook", help="answer the hook event on standard input", formatter_class=formatter
    )
    install = commands.add_parser(
        "install", help="add the hooks to the project's settings file", formatter_class=formatter
    )
    for command in (hook, install):
        command.add_argument("agent", choices=AGENTS)
        command.add_argument(
            "--wait",
            type=_seconds,
            default=DEFAULT_WAIT_SECONDS,
            metavar="SECONDS",
            help="how long a call waits for a reviewer (default: %(default)s)",
        )
    install.add_argument("--file", help="another settings file, such as a managed one")
    install.add_argument("--program", help="how the agent starts agentops-gate (default: its path)")
    return parser


def _seconds(text: str) -> int:
    if not (text.isdecimal() and int(text) <= MAX_WAIT_SECONDS):
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {MAX_WAIT_SECONDS}")
    return int(text)
