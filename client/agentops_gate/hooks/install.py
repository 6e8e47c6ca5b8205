"""Adds the hooks to a coding agent's settings file, and keeps everything else that it has."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from agentops_gate.hooks.agents import CURSOR, Agent, Moment
from agentops_gate.hooks.process import GRACE_SECONDS

# The agent's timeout is this much longer than the hook's own, to allow for a slow start.
MARGIN_SECONDS = 10
# The most that Codex gives a hook at the end of a session.
SESSION_END_SECONDS = 3


class InstallError(Exception):
    """The settings file was left as it was, for this reason."""


def install(agent: Agent, wait: int, file: str | None, program: str | None) -> str:
    """Write the hooks, in place of any from an earlier install. Returns what to tell the user."""
    path = Path(file or agent.settings_file)
    command = f"{program or _own_program()} hook {agent.name} --wait {wait}"
    try:
        old = path.read_bytes() if path.exists() else b""
        settings = _parse(old)
        before = json.dumps(settings)
        _add_hooks(settings, agent, command, wait)
        is_new = json.dumps(settings) != before
        if is_new:
            _write(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
    except OSError as error:
        raise InstallError(f"{path} cannot be changed: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InstallError(f"{path} was not changed, because it cannot be read: {error}.") from None
    lines = [
        f"Added the hooks to {path}." if is_new else f"{path} has the hooks already.",
        "The agent needs AGENTOPS_URL and AGENTOPS_TOKEN in its environment.",
        agent.next_step,
    ]
    if settings.get("disableAllHooks"):
        lines.append("Warning: no hook runs while this file has disableAllHooks.")
    return "\n".join(lines)


def _own_program() -> str:
    """Return the command that starts this program, whatever the agent's PATH is."""
    script = Path(sys.argv[0])
    if script.stem == "agentops-gate":
        return shlex.quote(str(script.parent.resolve() / script.name))
    # Without -P, a file in the agent's project could stand in for one of our modules.
    return f"{shlex.quote(sys.executable)} -P -m agentops_gate"


def _parse(content: bytes) -> dict[str, Any]:
    settings = json.loads(content, object_pairs_hook=_without_repeats) if content.strip() else {}
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that is given twice, because writing the file back would lose one value."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {key!r} twice")
        found[key] = value
    return found


def _add_hooks(settings: dict[str, Any], agent: Agent, command: str, wait: int) -> None:
    if agent is CURSOR:
        settings.setdefault("version", 1)
    hooks = settings.setdefault("hooks", {})
    if not isinstance(hooks, dict):
        raise ValueError('"hooks" is not an object')
    for event, moment in agent.moments.items():
        entries = hooks.setdefault(event, [])
        if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
            raise ValueError(f'"hooks.{event}" is not a list of objects')
        ours = _entry(agent, moment, command, wait)
        others = [rest for entry in entries if (rest := _without_ours(entry, agent)) is not None]
        # Codex trusts a hook by its place in the list, so one that is right is not moved.
        if [entry for entry in entries if entry not in others] != [ours]:
            hooks[event] = [*others, ours]


def _entry(agent: Agent, moment: Moment, command: str, wait: int) -> dict[str, Any]:
    """Return the entry for one event. It has no matcher, so that it covers every tool."""
    is_last = moment == Moment.SESSION_ENDED
    timeout = SESSION_END_SECONDS if is_last else wait + GRACE_SECONDS + MARGIN_SECONDS
    is_question = moment == Moment.BEFORE_TOOL
    if agent is CURSOR:
        return {"command": command, "timeout": timeout, "failClosed": is_question}
    # If the program is gone or cannot start, the shell's own exit code would let the tool run.
    command += " || exit 2" if is_question else ""
    return {"hooks": [{"type": "command", "command": command, "timeout": timeout}]}


def _without_ours(entry: dict[str, Any], agent: Agent) -> dict[str, Any] | None:
    """Return an entry without the hooks of an earlier install, or None if nothing else is left."""

    def is_ours(hook: Any) -> bool:
        command = str(hook.get("command")) if isinstance(hook, dict) else ""
        ours = rf"agentops[-_]gate\S* hook {agent.name}\b| hook {agent.name} --wait \d+"
        return bool(re.search(ours, command))

    group = entry.get("hooks")
    if not (isinstance(group, list) and group):
        return None if is_ours(entry) else entry
    others = [hook for hook in group if not is_ours(hook)]
    return entry | {"hooks": others} if others else None


def _write(path: Path, text: str) -> None:
    """Replace the file in one step, so that a full disk cannot leave half of it."""
    content, target = text.encode(), path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.new")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
