"""Notices a task that is going round in circles.

Two calls are the same if they have the same `fingerprint`. A call is a loop in either case:

1. It is a write that the task has already proposed too often, together with the earlier tasks of
   its chain. This does not hold for a coding agent, which runs the same tests after each edit.
2. It would repeat a cycle of calls whose results have not changed, with no wait in between.

The tool's `loop_threshold` says how many rounds are too many.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet

from agentops.db.compiled_queries import compiled
from agentops.guards.declared_tools import coding_kind
from agentops.guards.policy import versions
from agentops.guards.wording import LoopNote
from agentops.sdk import registry
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import conversations
from agentops.tasks.models import ErrorKind, Step, StepStatus, Task

MAX_CYCLE_CALLS = 50
MAX_CONVERSATION_CALLS = 500
MAX_INHERITED_WRITES = 200
NEVER_RAN = [ErrorKind.LOOP_DETECTED, ErrorKind.EXPIRED, ErrorKind.STOPPED]
# An outside agent's sleep cannot be seen, so a gap this long is taken for one.
GAP_THAT_COUNTS_AS_WAIT = timedelta(minutes=1)

SLEEPS = re.compile(r"\bsleep\b")


@dataclass
class PastCall:
    """An earlier call, with the step that has its outcome."""

    fingerprint: str
    outcome: Step

    @cached_property
    def result(self) -> str:
        """The digest of its output and error."""
        return digest([self.outcome.output, self.outcome.error])


class History:
    """A task's calls so far. Each replay builds it again."""

    def __init__(self) -> None:
        # For each write, how often it was proposed and how often it ran. The latest comes last.
        self._writes: dict[str, list[int]] = {}
        self._since_waiting: list[PastCall] = []

    def add(self, fingerprint: str, outcome: Step) -> None:
        """Add a call that has been made."""
        self._since_waiting.append(PastCall(fingerprint, outcome))
        if outcome.effect != "read":
            proposed, ran = self._writes.pop(fingerprint, [0, 0])
            self._writes[fingerprint] = [proposed + 1, ran + outcome.succeeded]

    def latest_writes(self) -> dict[str, list[int]]:
        """Return what the next task of a chain is to `inherit`."""
        return dict(list(self._writes.items())[-MAX_INHERITED_WRITES:])

    def inherit(self, writes: Mapping[str, list[int]]) -> None:
        """Start from the writes of the earlier tasks of a chain."""
        self._writes.update(writes)

    def waited(self) -> None:
        """Note that the task has waited. Asking again after a wait is polling, and no loop."""
        self._since_waiting.clear()

    def objection(self, tool: Tool[..., Any], fingerprint: str) -> str | None:
        """Return why making this call next would be a loop, or None if it would not."""
        if tool.loop_allowed:
            return None
        rounds = tool.loop_threshold - 1
        proposed, ran = self._writes.get(fingerprint, [0, 0])
        if proposed >= rounds and not coding_kind(tool):
            return _about_writes(proposed, ran)
        made = self._since_waiting
        for length in range(1, min(MAX_CYCLE_CALLS, len(made) // rounds) + 1):
            if made[-length].fingerprint == fingerprint and _repeats(made, length, rounds):
                if length == 1:
                    return LoopNote.LOOP_OF_ONE_CALL(times=_times(rounds))
                return LoopNote.LOOP_OF_CALLS(count=length, times=_times(rounds))
        return None


def conversation_history(task: Task) -> History:
    """Return the history of the calls that an outside agent made before this one."""
    history = History()
    if not (task.tool and task.conversation):
        return history
    # A loop needs two earlier calls like this one, so the usual call costs one small query.
    place = (task.created_at, task.conversation, task.submitted_by_id, task.team)
    if len(_two_calls_like(task.fingerprint, *place)) < 2:
        return history
    declaration = versions.cached().policy.declaration_of(task.tool)
    is_coding = bool(declaration and declaration.coding_agent)
    # One of the server's own tools has its own effect and threshold, whatever pattern fits it.
    is_read = declaration and declaration.effect == "read" and task.tool not in registry.tools
    # For these calls only cycles count, and two rounds of the longest cycle are enough.
    count = 2 * MAX_CYCLE_CALLS if is_coding or is_read else MAX_CONVERSATION_CALLS
    made = Step.objects.filter(task__in=conversations.earlier_calls(task), position=1)
    made = made.exclude(error_kind__in=NEVER_RAN).annotate(fingerprint=F("task__fingerprint"))
    fields = ["effect", "status", "error", "created_at", "finished_at"]
    made = made.only(*fields, *(["input", "output"] if is_coding else []))
    latest = sorted(made.order_by("-task__created_at")[:count], key=lambda step: step.created_at)
    next_calls = [*(step.created_at for step in latest), task.created_at][1:]
    for step, next_call_at in zip(latest, next_calls, strict=True):
        history.add(step.fingerprint, step)
        # The time that a command or its review took is no pause of the agent's, unless it slept.
        is_work = is_coding and not SLEEPS.search(str(step.input.get("command")))
        since = (step.finished_at if is_work else None) or step.created_at
        # Nobody knows whether a command that has no output yet will give the same as before.
        is_open = is_coding and step.status in (StepStatus.PENDING, StepStatus.RUNNING)
        if is_open or next_call_at - since > GAP_THAT_COUNTS_AS_WAIT:
            history.waited()
    return history


@compiled
def _two_calls_like(
    fingerprint: str, before: datetime, conversation: str, submitter_id: int | None, team: str
) -> QuerySet[Task, UUID]:
    earlier = conversations.calls_before(before, conversation, submitter_id, team)
    return earlier.filter(fingerprint=fingerprint).values_list("pk", flat=True)[:2]


def fingerprint(tool: Tool[..., Any], input: dict[str, Json]) -> str:
    """Return the digest of a call, without the arguments that its tool declares volatile."""
    return digest([tool.name, _without_keys(tool.volatile, input)])


def _repeats(made: list[PastCall], length: int, rounds: int) -> bool:
    """Whether the latest calls are `rounds` rounds of one cycle, with the same results."""
    pairs = ((made[-back], made[-back - length]) for back in range(1, length * (rounds - 1) + 1))
    return all(a.fingerprint == b.fingerprint and a.result == b.result for a, b in pairs)


def _without_keys(names: Collection[str], value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_keys(names, item) for key, item in value.items() if key not in names}
    return [_without_keys(names, item) for item in value] if isinstance(value, list) else value


def _about_writes(proposed: int, ran: int) -> str:
    if ran == proposed:
        return LoopNote.LOOP_OF_WRITES_ALL_RAN(times=_times(proposed))
    if not ran:
        return LoopNote.LOOP_OF_WRITES_NONE_RAN(times=_times(proposed))
    return LoopNote.LOOP_OF_WRITES(times=_times(proposed), count=ran)


def _times(count: int) -> str:
    in_words = {1: LoopNote.LOOPED_ONCE(), 2: LoopNote.LOOPED_TWICE()}
    return in_words.get(count) or LoopNote.LOOPED_OFTEN(count=count)
