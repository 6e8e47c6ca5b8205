"""The ways that a holder lets a task go. Each is called inside `Lease.holding`."""

from datetime import datetime

from agentops.sdk.values import Json
from agentops.tasks import events
from agentops.tasks.models import State, Task, WaitingFor
from agentops.tasks.waking import mark_due
from audit.now import Now, now
from audit.text import storable

STANDING = ["state", "waiting_for", "waiting_note", "lease_expires_at", "wake_at", "sent_at"]


def park(task: Task, waiting_for: WaitingFor, note: str, *, until: datetime | None = None) -> None:
    if (task.waiting_for, task.waiting_note) != (waiting_for, storable(note)):
        task.proceed()
        task.wait(waiting_for, note)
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
    task.lease_expires_at = None
    mark_due(task, now())
    task.save(update_fields=STANDING)


def complete(task: Task, result: Json, degraded: list[str]) -> None:
    task.proceed()
    task.complete(result)
    _finish(task, degraded, {"result": result})


def fail(task: Task, error: str, degraded: list[str]) -> None:
    if task.state == State.READY:
        task.execute()
    if task.state in (State.PLANNING, State.EXECUTING):
        task.stumble()
    task.fail(error)
    _finish(task, degraded, {"error": error})


def _finish(task: Task, degraded: list[str], body: dict[str, Json]) -> None:
    task.degraded = degraded
    task.finished_at = Now()
    task.lease_expires_at = task.wake_at = task.sent_at = None
    task.save(update_fields=[*STANDING, "result", "error", "degraded", "finished_at"])
    body |= {"workflow": task.workflow, "degraded": degraded}
    events.record(task, f"task.{task.state}", body)
