"""Taking a task's lease, which is one worker's right to move that task.

Each lease has a higher fence than the last, and every write names its fence. So a worker whose
lease has been taken over can change nothing. `lease_renewer` keeps a lease from expiring.
"""

from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from agentops.tasks import audit_events, optimistic_writes
from agentops.tasks.errors import ErrorText
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import State, Task
from audit import trail

# Nobody could renew while the database was down, so healthy workers get time to do that first.
GRACE_AFTER_OUTAGE = timedelta(seconds=4)
# Workflow code or a hook that kills its worker leaves no attempt to count, so this bounds it.
MAX_TAKEOVERS_IN_A_ROW = 6

# Conditions on the row `task`.
FREE = "lease_expires_at IS NULL"
DUE = f"{FREE} AND wake_at <= agentops_now()"
# The oldest connection dates an outage's end. The server's own start comes before its recovery,
# and a failover does not move it, so that serves only a role which may see no connection.
EXPIRED = """lease_expires_at <= agentops_now() AND (
    SELECT coalesce(min(backend_start), pg_postmaster_start_time())
    FROM pg_stat_get_activity(NULL) WHERE backend_type = 'client backend'
) < agentops_now() - interval '{grace} seconds'"""
HOLDER_IS_IN_AN_ATTEMPT = """EXISTS (
    SELECT FROM tasks_step step JOIN tasks_attempt attempt ON attempt.step_id = step.id
    WHERE step.task_id = task.id AND attempt.outcome = 'running' AND attempt.worker = task.worker
)"""
ACQUIRED_FIELDS = [
    *("state", "queue_delay", "pause", "takeovers"),
    *("fence", "worker", "lease_expires_at", "wake_at", "sent_at"),
]


def duration() -> timedelta:
    """Return how long a lease lasts without being renewed."""
    return timedelta(seconds=settings.AGENTOPS_LEASE_SECONDS)


def expired() -> RawSQL:
    """Return a filter for the tasks that may be taken over."""
    return RawSQL(_expired_sql(), [], BooleanField())


def acquire(
    task_id: UUID, outside_holder: str = "", *, is_report: bool = False, **only_if: object
) -> Task | None:
    """Take the lease of a task that is due and free, or whose lease has expired.

    Returns None if the task cannot be taken, or if its fields differ from `only_if`.

    An outside agent's request gives its own name as `outside_holder`, and need not wait until the
    task is due. If it brings a report, it takes the lease that the agent has held since its claim.
    """
    conditions = [FREE if outside_holder else DUE, _expired_sql()]
    if is_report:
        conditions.append(HOLDER_IS_IN_AN_ATTEMPT)
    is_available = " OR ".join(f"({condition})" for condition in conditions)
    # The write fails if anyone has changed the row since the read, and then it is read again.
    while (snapshot := optimistic_writes.read(task_id, is_available)) and snapshot.meets_condition:
        task = snapshot.task
        if task.is_final or any(getattr(task, name) != value for name, value in only_if.items()):
            return None
        # These events say nothing that could be a secret.
        audit_events.collect_secrets(task, [])
        events: list[trail.EventRow] = []
        if task.lease_expires_at and not is_report:
            events += _take_over(task)
        else:
            task.takeovers = 0
        if task.state == State.IDLE:
            task.plan()
            task.queue_delay = snapshot.at - task.created_at
            events.append(audit_events.event_row(task, "task.started", {}))
        grant(task, outside_holder or process_name(), snapshot.at)
        if optimistic_writes.write(snapshot, ACQUIRED_FIELDS, events):
            return task
    return None


def grant(task: Task, holder: str, at: datetime) -> None:
    """Give the task a new lease that runs from `at`. The caller saves the task."""
    task.fence += 1
    task.worker = holder
    task.lease_expires_at = at + duration()
    task.wake_at = task.sent_at = None


def _expired_sql() -> str:
    return EXPIRED.format(grace=GRACE_AFTER_OUTAGE.total_seconds())


def _take_over(task: Task) -> list[trail.EventRow]:
    """Count a takeover, pause the task after too many, and return the events that say so."""
    body = {"from": task.worker, "by": process_name()}
    events = [audit_events.event_row(task, "task.taken_over", body)]
    task.takeovers += 1
    if task.takeovers >= MAX_TAKEOVERS_IN_A_ROW and not task.pause:
        reason = ErrorText.WORKERS_KEEP_GOING_SILENT(count=task.takeovers)
        task.pause = ErrorText.PAUSED_BY_THE_ENGINE(reason=reason)
        events.append(audit_events.event_row(task, "task.paused", {"reason": reason}))
    return events
