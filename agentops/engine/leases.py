"""The right to move a task, which one worker holds at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from agentops.tasks import events, family, rows
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import State, Task
from agentops.tasks.tool_secrets import ToolSecrets
from audit import trail

# Nobody could renew while the database was down, so healthy workers get the first turn.
GRACE_AFTER_OUTAGE = timedelta(seconds=4)
# Workflow code or a hook that kills its worker leaves no attempt to count, so this bounds it.
MAX_TAKEOVERS_IN_A_ROW = 6

FREE = "lease_expires_at IS NULL"
DUE = f"{FREE} AND wake_at <= agentops_now()"
# The oldest connection dates an outage's end. The server's own start comes before its recovery,
# and a failover does not move it, so that serves only a role which may see no connection.
EXPIRED = """lease_expires_at <= agentops_now() AND (
    SELECT coalesce(min(backend_start), pg_postmaster_start_time())
    FROM pg_stat_get_activity(NULL) WHERE backend_type = 'client backend'
) < agentops_now() - interval '{grace} seconds'"""
CALLING = """EXISTS (
    SELECT FROM tasks_step step JOIN tasks_attempt attempt ON attempt.step_id = step.id
    WHERE step.task_id = task.id AND attempt.outcome = 'running' AND attempt.worker = task.worker
)"""
CLAIMED = [
    *("state", "queue_delay", "pause", "takeovers"),
    *("fence", "worker", "lease_expires_at", "wake_at", "sent_at"),
]


class Unwind(BaseException):
    """The lease is gone, so this run is over. No `except Exception` in a workflow catches it."""


@dataclass(frozen=True)
class Lease:
    task_id: UUID
    fence: int
    since: float = field(default_factory=time.monotonic, compare=False)
    # Those of the turn, so that no transaction has to read every step again to find them.
    secrets: set[str] | None = field(default=None, compare=False)
    tool_secrets: ToolSecrets | None = field(default=None, compare=False)

    def age(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self.since)

    def adopt(self, task: Task) -> Task:
        """Add to a task that was just read what only this turn knows."""
        # Stored only by the writes that let the lease go.
        task.worked += self.age()
        task.secrets, task.tool_secrets = self.secrets, self.tool_secrets
        return task

    @contextmanager
    def holding(self, *, with_ancestors: bool = False) -> Iterator[Task]:
        """A transaction on the locked task. If the block lets the lease go, the run unwinds."""
        try:
            with transaction.atomic():
                if with_ancestors:
                    family.lock_ancestors(self.task_id)
                held = Task.objects.filter(fence=self.fence, lease_expires_at__isnull=False)
                task = held.select_for_update(no_key=True).filter(pk=self.task_id).first()
                if task is None:
                    raise Unwind
                yield self.adopt(task)
        finally:
            # Back to the pool, because a tool may run next.
            connection.close()
        if task.lease_expires_at is None:
            raise Unwind


def term() -> timedelta:
    return timedelta(seconds=settings.AGENTOPS_LEASE_SECONDS)


def expired() -> RawSQL:
    return RawSQL(_expired(), [], BooleanField())


def claim(
    task_id: UUID, visitor: str = "", *, reports: bool = False, **only_if: object
) -> Task | None:
    """Take the task if it is due and free, or if its holder has gone silent.

    A visitor, which is an outside agent's request, need not wait until it is due. If it brings a
    report, it takes the lease that the agent has held since its claim.
    """
    ways = [FREE if visitor else DUE, _expired(), *([CALLING] if reports else [])]
    claimable = " OR ".join(f"({way})" for way in ways)
    while (seen := rows.read(task_id, claimable)) and seen.meets_condition:
        task = seen.task
        if task.is_final or any(getattr(task, name) != value for name, value in only_if.items()):
            break
        # These events say nothing that could be a secret.
        events.learn(task, [])
        happened: list[trail.Row] = []
        if task.lease_expires_at and not reports:
            happened += _take_over(task)
        else:
            task.takeovers = 0
        if task.state == State.IDLE:
            task.plan()
            task.queue_delay = seen.at - task.created_at
            happened.append(events.row(task, "task.started", {}))
        grant(task, visitor or process_name(), seen.at)
        if rows.write(seen, CLAIMED, happened):
            return task
    return None


def grant(task: Task, holder: str, at: datetime) -> None:
    """The caller saves the task. The term runs from `at`, so a wait for its row shortens it."""
    task.fence += 1
    task.worker = holder
    task.lease_expires_at = at + term()
    task.wake_at = task.sent_at = None


def _expired() -> str:
    return EXPIRED.format(grace=GRACE_AFTER_OUTAGE.total_seconds())


def _take_over(task: Task) -> Iterator[trail.Row]:
    yield events.row(task, "task.taken_over", {"from": task.worker, "by": process_name()})
    task.takeovers += 1
    if task.takeovers >= MAX_TAKEOVERS_IN_A_ROW and not task.pause:
        reason = f"{task.takeovers} workers in a row went silent while they held it."
        task.pause = f"Paused, because {reason}"
        yield events.row(task, "task.paused", {"reason": reason})
