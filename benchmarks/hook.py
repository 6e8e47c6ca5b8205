"""What the hooks add to a coding agent's allowed call: python -m benchmarks.hook"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentops import starter
from benchmarks.stack import machine
from tests.installation import Installation

CALLS, WARM_UP = 100, 10
TARGET_MS = 200


def installed_commands(project):
    """The command for each event, as `install` writes it."""
    script = Path(sys.executable).with_name("agentops-gate")
    program = [script] if script.exists() else [sys.executable, "-m", "agentops_gate"]
    subprocess.run(
        [*program, "install", "claude-code"], cwd=project, check=True, capture_output=True
    )
    hooks = json.loads((project / ".claude/settings.json").read_text())["hooks"]
    return {event: entries[0]["hooks"][0]["command"] for event, entries in hooks.items()}


def time_hook(command, event, variables):
    """From the start of the shell to its exit, in milliseconds."""
    sent, started = json.dumps(event).encode(), time.perf_counter()
    done = subprocess.run(command, shell=True, input=sent, env=variables, capture_output=True)
    elapsed = 1000 * (time.perf_counter() - started)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"{}", b""), done
    return elapsed


def main():
    with tempfile.TemporaryDirectory() as directory, Installation(directory) as site:
        project = Path(directory, "project")
        starter.main([str(project), "--coding-agents"])
        site.up().command("policy", "apply", str(project / "policy.yaml"))
        agent, commands = site.add_user("coder", "agent"), installed_commands(project)
        variables = os.environ | {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": agent.token}
        variables["XDG_STATE_HOME"] = directory
        # An installed package has its bytecode.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        times = {"PreToolUse": [], "PostToolUse": []}
        for number in range(WARM_UP + CALLS):
            call = {"session_id": "benchmark", "cwd": str(project), "tool_use_id": str(number)}
            call |= {"tool_name": "Bash", "tool_input": {"command": "git status --short | head"}}
            for name, taken in times.items():
                event = call | {"hook_event_name": name, "tool_response": {"stdout": str(number)}}
                taken.append(time_hook(commands[name], event, variables))

    before, after = (taken[WARM_UP:] for taken in times.values())
    both = [first + second for first, second in zip(before, after, strict=True)]
    print(f"\n{machine()}. The target is {TARGET_MS} ms.")
    for name, figures in {"before the tool": before, "after it": after, "both": both}.items():
        median, p95 = (statistics.quantiles(figures, n=20)[n] for n in (9, 18))
        print(f"{name}: median {median:.0f} ms, p95 {p95:.0f} ms")


if __name__ == "__main__":
    main()
