"""Notices a task that is going round in circles."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import F

from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import family
from agentops.tasks.models import ErrorKind, Step, Task

MAX_CYCLE_CALLS = 50
MAX_CONVERSATION_CALLS = 500
NEVER_MADE = [ErrorKind.LOOP_DETECTED, ErrorKind.EXPIRED, ErrorKind.STOPPED]
# An outside agent's sleep cannot be seen, so a gap this long is taken for one.
A_WAIT = timedelta(minutes=1)


@dataclass
class Made:
    fingerprint: str
    outcome: Step

    @cached_property
    def result(self) -> str:
        return digest([self.outcome.output, self.outcome.error])


class History:
    """A task's calls so far. Each replay builds it again."""

    def __init__(self) -> None:
        # For each write, whether each of its calls ran.
        self._writes: defaultdict[str, list[bool]] = defaultdict(list)
        self._since_waiting: list[Made] = []

    def add(self, fingerprint: str, outcome: Step) -> None:
        self._since_waiting.append(Made(fingerprint, outcome))
        if outcome.effect != "read":
            self._writes[fingerprint].append(outcome.succeeded)

    def waited(self) -> None:
        self._since_waiting.clear()

    def objection(self, tool: Tool[..., Any], fingerprint: str) -> str | None:
        """Why making this call next would be a loop."""
        if tool.loop_allowed:
            return None
        rounds = tool.loop_threshold - 1
        if len(writes := self._writes.get(fingerprint, [])) >= rounds:
            ran = "each" if all(writes) else sum(writes) or "none"
            return f"it has proposed this same write {_times(len(writes))}, and {ran} succeeded"
        made = self._since_waiting
        for length in range(1, min(MAX_CYCLE_CALLS, len(made) // rounds) + 1):
            if made[-length].fingerprint == fingerprint and _repeats(made, length, rounds):
                what = "this same call" if length == 1 else f"a cycle of {length} calls"
                return f"it has just made {what} {_times(rounds)}, and learnt nothing new"
        return None


def conversation_history(task: Task) -> History:
    """The calls that an outside agent made before this one."""
    history = History()
    if not task.conversation:
        return history
    earlier = family.earlier_calls(task)
    # No loop has fewer, so the usual call costs one small query.
    if earlier.filter(fingerprint=task.fingerprint).count() < 2:
        return history
    made = Step.objects.filter(task__in=earlier, position=1).exclude(error_kind__in=NEVER_MADE)
    made = made.defer("input", "output").annotate(fingerprint=F("task__fingerprint"))
    latest = list(made.order_by("-created_at")[:MAX_CONVERSATION_CALLS])[::-1]
    next_calls = [*(step.created_at for step in latest), task.created_at][1:]
    for step, next_call_at in zip(latest, next_calls, strict=True):
        history.add(step.fingerprint, step)
        if next_call_at - step.created_at > A_WAIT:
            history.waited()
    return history


def fingerprint(tool: Tool[..., Any], input: dict[str, Json]) -> str:
    return digest([tool.name, _without(tool.volatile, input)])


def _repeats(made: list[Made], length: int, rounds: int) -> bool:
    pairs = ((made[-back], made[-back - length]) for back in range(1, length * (rounds - 1) + 1))
    return all(a.fingerprint == b.fingerprint and a.result == b.result for a, b in pairs)


def _without(names: Collection[str], value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without(names, item) for key, item in value.items() if key not in names}
    return [_without(names, item) for item in value] if isinstance(value, list) else value


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
