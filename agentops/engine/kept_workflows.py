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
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

from agentops.engine.execution import Execution
from agentops.tasks import audit_events
from agentops.tasks.models import Step, Task, load_steps

# A shorter task is replayed in less time than the rest of its wake takes.
MIN_STEPS = 100
# For all the kept workflows of a worker. It also bounds their threads, at 500.
MAX_STEPS_IN_ALL = 50_000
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
    # The workflow may still hold these large values, and a waiting task must not take that memory.
    if any(step.unloaded for step in execution.steps):
        return None
    task_id, kept = execution.task.pk, KeptWorkflow(execution, steps_behind)
    with _lock:
        if older := _kept.pop(task_id, None):
            older.drop()
        if steps_behind + sum(each.steps_behind for each in _kept.values()) > MAX_STEPS_IN_ALL:
            return None
        _kept[task_id] = kept
    execution.is_done.set()
    next_execution = kept.wait()
    with _lock:
        if _kept.get(task_id) is kept:
            del _kept[task_id]
    return next_execution


def take(task: Task) -> KeptWorkflow | None:
    """Return the kept workflow of a task whose lease is ours, with its steps brought up to date."""
    with _lock:
        kept = _kept.pop(task.pk, None)
    if kept is None:
        return None
    # Neither a pause nor an ending runs the workflow.
    if not (task.pause or task.ending):
        last = kept.steps[kept.steps_behind - 1]
        stored = load_steps(task.steps.filter(position__gte=last.position))
        # A failover may have lost steps that this process remembers.
        if stored and (stored[0].pk, stored[0].status) == (last.pk, last.status):
            kept.steps[kept.steps_behind :] = stored[1:]
            audit_events.take_over_secrets(task, kept.execution.task, stored[1:])
            return kept
    kept.drop()
    return None
