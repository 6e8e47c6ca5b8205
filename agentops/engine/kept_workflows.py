"""Keeps the workflow of a long task in memory while the task waits, so that a wake needs no replay.

A replay takes longer with every step that a task has. So for a long task:

1. Where a call would raise `Suspend` into the workflow, its thread stops in `wait` instead.
2. If this worker gets the task again, `take` reads the steps from that call onward. Another worker
   may have added some meanwhile.
3. `resume` gives the thread the new execution, and it makes the same call again.

This is only a cache. A workflow that is not resumed in time is unwound as any other is, and the
task's next execution replays it from the top.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from uuid import UUID

from agentops.engine.execution import Execution
from agentops.tasks import audit_events
from agentops.tasks.models import Step, Task, load_steps

# A shorter task is replayed in less time than the rest of its wake takes.
MIN_STEPS = 100
# These are for all the kept workflows of a worker. The first also bounds their threads, at 500.
MAX_STEPS_IN_ALL = 50_000
# Of their steps' inputs and results as JSON. The workflow may still hold any of those.
MAX_BYTES_IN_ALL = 30_000_000
MAX_SECONDS = 600

# Only a worker sets this. Tests of an app replay at every wake, which shows what is not repeatable.
is_enabled = False

_kept: dict[UUID, "KeptWorkflow"] = {}
_lock = threading.Lock()


@dataclass
class KeptWorkflow:
    """A workflow whose thread waits inside a call."""

    # The execution that let the task go.
    execution: Execution
    # How many of the task's steps came before that call.
    steps_behind: int
    value_bytes: int
    _next: Future[Execution] = field(default_factory=Future)

    @property
    def steps(self) -> list[Step]:
        return self.execution.steps

    def resume(self, execution: Execution) -> bool:
        """Let the thread go on. Returns False if it has just given up waiting."""
        with suppress(InvalidStateError):
            self._next.set_result(execution)
        return not self._next.cancelled()

    def drop(self) -> None:
        """Let the thread unwind, unless it has been resumed."""
        self._next.cancel()

    def wait(self) -> Execution | None:
        """Wait for `resume`, and return its execution. Returns None once this is dropped."""
        with suppress(TimeoutError, CancelledError):
            self._next.result(MAX_SECONDS)
        self.drop()
        return None if self._next.cancelled() else self._next.result()


def wait(execution: Execution, steps_behind: int) -> Execution | None:
    """Wait for the task's next execution here. Returns None if the workflow has to unwind."""
    if not is_enabled or steps_behind < MIN_STEPS:
        return None
    task_id = execution.task.pk
    size = sum(step.value_bytes for step in execution.steps)
    kept = KeptWorkflow(execution, steps_behind, size)
    with _lock:
        if older := _kept.pop(task_id, None):
            older.drop()
        if not _fit_together([kept, *_kept.values()]):
            return None
        _kept[task_id] = kept
    execution.is_done.set()
    next_execution = kept.wait()
    with _lock:
        if _kept.get(task_id) is kept:
            del _kept[task_id]
    return next_execution


def _fit_together(workflows: list[KeptWorkflow]) -> bool:
    return (
        sum(each.steps_behind for each in workflows) <= MAX_STEPS_IN_ALL
        and sum(each.value_bytes for each in workflows) <= MAX_BYTES_IN_ALL
    )


@contextmanager
def take(task: Task) -> Iterator[KeptWorkflow | None]:
    """Give the kept workflow of a task whose lease is ours. It is dropped unless it is resumed."""
    with _lock:
        kept = _kept.pop(task.pk, None)
    try:
        # Neither a pause nor an ending runs the workflow.
        is_usable = kept and not (task.pause or task.ending) and _catch_up(kept, task)
        yield kept if is_usable else None
    finally:
        if kept:
            kept.drop()


def _catch_up(kept: KeptWorkflow, task: Task) -> bool:
    """Read the steps that the workflow has yet to reach. Returns False if it cannot go on."""
    last = kept.steps[kept.steps_behind - 1]
    stored = load_steps(task.steps.filter(position__gte=last.position))
    # A failover may have lost steps that this process remembers.
    if not stored or (stored[0].pk, stored[0].status) != (last.pk, last.status):
        return False
    # Another worker may have found a fallback for a call that this workflow has seen fail.
    if (ahead := stored[1:]) and not ahead[0].begins_a_call:
        return False
    kept.steps[kept.steps_behind :] = ahead
    audit_events.take_over_secrets(task, kept.execution.task, ahead)
    return True
