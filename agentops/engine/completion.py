"""Completes a task whose workflow has returned, and stores any task in its final state."""

from collections.abc import Mapping
from datetime import datetime
from typing import NoReturn

from agentops.engine.batches import dispatch
from agentops.engine.execution import RELEASED_FIELDS, Execution, Unwind
from agentops.guards import breakers
from agentops.health import task_traits
from agentops.sdk.values import Json
from agentops.tasks import audit_events, conversations, family, optimistic_writes, report
from agentops.tasks.models import (
    State,
    Step,
    Task,
    WaitingFor,
)
from agentops.tasks.queue import wake
from audit import trail
from audit.now import now

FINAL_FIELDS = [
    *RELEASED_FIELDS,
    *task_traits.FIELDS,
    "result",
    "degraded",
    "report",
    "finished_at",
]
# Nobody has stopped the task, it has no parent or next turn to wake, and no breaker is waiting
# to hear of it.
NEEDS_NO_LOCK = """
    lease_expires_at IS NOT NULL AND pause = '' AND ending = '' AND parent_id IS NULL
    AND turn_number IS NULL
    AND NOT EXISTS (
        SELECT FROM guards_breaker
        WHERE (scope, name) = ('workflow', task.workflow) AND failures > 0
    )
"""


def complete(execution: Execution, result: Json, degraded: list[str]) -> NoReturn:
    """Store the result of a workflow that has returned."""

    def mark_completed(task: Task) -> None:
        task.degraded = degraded
        task.proceed()
        task.complete(result)

    execution.confirm_checkpoint()
    # Most tasks need no lock. A parent does, or its report could miss a child that is ending.
    is_parent = any(step.starts_children for step in execution.steps)
    snapshot = None if is_parent else optimistic_writes.read(execution.task.pk, NEEDS_NO_LOCK)
    if snapshot and snapshot.meets_condition and snapshot.task.fence == execution.task.fence:
        mark_completed(execution.with_local_state(snapshot.task))
        event = _fill_in_final_fields(snapshot.task, execution.steps, snapshot.at)
        if optimistic_writes.write(snapshot, FINAL_FIELDS, [event]):
            raise Unwind
    with execution.lock_or_requeue(with_ancestors=bool(execution.task.parent_id)) as task:
        mark_completed(task)
        save_as_final(task, execution.steps)
    raise Unwind


def save_as_final(task: Task, steps: list[Step], kept: Mapping[int, str] | None = None) -> None:
    """Store a task that is in its final state, and wake its ancestors, which must be locked."""
    event = _fill_in_final_fields(task, steps, now(), kept)
    # This locks other tasks, so it comes before the breaker.
    if task.turn_number:
        audit_events.store_secrets(task)
        conversations.wake_next_turns(task)
    breakers.count_task(task)
    task.save(update_fields=FINAL_FIELDS)
    trail.insert(event)
    if task.parent_id:
        audit_events.store_secrets(task)
        if task.line_number and not dispatch.end_line(task, steps):
            return
        # One that is not yet waiting will see this when it gets its own lock.
        waiting = Task.objects.filter(waiting_for=WaitingFor.CHILDREN)
        for ancestor in waiting.filter(pk__in=family.ancestor_ids(task.pk)):
            wake(ancestor)


def _fill_in_final_fields(
    task: Task, steps: list[Step], at: datetime, kept: Mapping[int, str] | None = None
) -> trail.EventRow:
    """Give the task its report and its figures, let its lease go, and return its last event."""
    report.write(task, steps, kept)
    task_traits.summarize(task, steps)
    task.finished_at = at
    task.lease_expires_at = task.wake_at = task.sent_at = None
    body = {"result": task.result} if task.state == State.COMPLETED else {"error": task.error}
    body |= {"degraded": list(map(str, task.degraded)), "is_child": bool(task.parent_id)}
    if task.continued_as_id:
        body["continued_as"] = str(task.continued_as_id)
    return audit_events.event_row(task, f"task.{task.state}", body)
