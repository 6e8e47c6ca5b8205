"""Which hosts are there, and which of the apps' hosted functions they serve."""

from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from agentops.accounts.models import User
from agentops.sdk import registry
from agentops.sdk.tools import Tool
from agentops.tasks import heartbeats
from agentops.tasks.models import Heartbeat, Task
from agentops.tasks.wording import Outage, WaitingNote
from audit.messages import Message
from audit.now import Now

PART = "host"
# A host asks for work at least every ten seconds.
ALIVE_FOR = timedelta(seconds=30)


def host_of(tool: Tool[..., Any]) -> str:
    """Return the name of the tool's host, as the table of users spells it."""
    return User.normalize_username(tool.host)


def declared() -> dict[str, list[str]]:
    """Return the functions that each host has to serve: tools, compensations and hooks."""
    functions: dict[str, list[str]] = defaultdict(list)
    for name, tool in sorted(registry.tools.items()):
        if tool.host:
            functions[host_of(tool)] += [name, *(hook.owner for hook in tool.hooks.values())]
    return dict(functions)


def beat(host: str, process: str, functions: Collection[str]) -> None:
    """Record that this process of the host is alive, and takes work for these functions."""
    own = Heartbeat(process, PART, host=host, functions=sorted(functions))
    own.expires_at = Now() + ALIVE_FOR
    Heartbeat.objects.bulk_create(
        [own],
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=["functions", "expires_at"],
    )


def served_by(host: str) -> set[str]:
    """Return the functions for which a live process of the host takes work."""
    live = heartbeats.live_processes().filter(part=PART, host=host)
    return {name for functions in live.values_list("functions", flat=True) for name in functions}


def why_unserved(host: str, functions: Collection[str]) -> str:
    """Return why the host cannot run all of these functions now, or "" if it can."""
    if not (served := served_by(host)):
        return Outage.HOST_NOT_ASKING(host=host)
    if missing := sorted(set(functions) - served):
        return Outage.HOST_LACKS_FUNCTIONS(host=host, functions=", ".join(missing))
    return ""


def why_task_is_unserved(task: Task) -> str:
    """Return what is wrong with the host that the task waits for, or "" if nothing is known."""
    note = task.waiting_note
    if not isinstance(note, Message):
        return ""
    if note.wording == WaitingNote.HOST_TO_CLAIM:
        return why_unserved(note.values["host"], [note.values["function"]])
    if note.wording == WaitingNote.HOST_TO_REPORT:
        return why_unserved(note.values["host"], [])
    return ""
