"""The ways that a holder lets a task go. All but `sum_up` are called inside `Lease.holding`."""

from collections.abc import Mapping
from datetime import datetime

from agentops.guards import failures
from agentops.tasks import events, family, report, traits
from agentops.tasks.models import State, Step, Task, Trait, WaitingFor
from agentops.tasks.waking import mark_due, wake
from audit import trail
from audit.now import now
from audit.text import storable

STANDING = [
    *("state", "waiting_for", "waiting_note"),
    *("lease_expires_at", "wake_at", "sent_at", "worked"),
]
FINISHED = [*STANDING, *traits.FIELDS, "result", "degraded", "report", "finished_at"]


def park(task: Task, waiting_for: WaitingFor, note: str, *, until: datetime | None = None) -> None:
    if (task.waiting_for, task.waiting_note) == (waiting_for, storable(note)):
        # Looking again at the same wait is no work, or a long wait would end in a timeout.
        task.refresh_from_db(fields=["worked"])
    else:
        task.proceed()
        task.wait(waiting_for, note)
        if waiting_for == WaitingFor.CODE:
            traits.add(task, Trait.UNRESTORED)
        # The note stays out of the trail, because it may quote arguments.
        events.record(task, "task.waiting", {"waiting_for": waiting_for.value})
    if task.wake_at:
        # A wake-up landed while the lease was held.
        requeue(task)
    else:
        task.lease_expires_at, task.wake_at, task.sent_at = None, until, None
        task.save(update_fields=STANDING)


def requeue(task: Task) -> None:
    """Go to the back of the queue."""
    if task.state == State.EXECUTING:
        task.prepare()
    task.lease_expires_at = None
    mark_due(task, now())
    task.save(update_fields=STANDING)


def sum_up(
    task: Task, steps: list[Step], at: datetime, kept: Mapping[int, str] | None = None
) -> trail.Row:
    """Fill in the FINISHED fields of a task in its final state, and return its last event."""
    report.write(task, steps, kept)
    traits.write(task, steps)
    task.finished_at = at
    task.lease_expires_at = task.wake_at = task.sent_at = None
    body = {"result": task.result} if task.state == State.COMPLETED else {"error": task.error}
    body |= {"degraded": task.degraded, "is_child": bool(task.parent_id)}
    return events.row(task, f"task.{task.state}", body)


def finish(task: Task, steps: list[Step], kept: Mapping[int, str] | None = None) -> None:
    """The task is in its final state, and its ancestors are locked."""
    event = sum_up(task, steps, now(), kept)
    failures.count_task(task)
    task.save(update_fields=FINISHED)
    trail.insert(event)
    if task.parent_id:
        events.remember(task)
        # One that is not yet waiting will see this when it gets its own lock.
        waiting = Task.objects.filter(waiting_for=WaitingFor.CHILDREN)
        for ancestor in waiting.filter(pk__in=family.ancestor_ids(task.pk)):
            wake(ancestor)
