"""The right to move a task, which one worker holds at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import DateTimeField, Exists, F, Func, OuterRef, Q
from django.db.models.lookups import LessThan

from agentops.tasks import events, family
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import FINAL, Attempt, Outcome, State, Task
from audit.now import Now

# Nobody could renew while the database was down, so healthy workers get the first turn.
GRACE_AFTER_RESTART = timedelta(seconds=4)
# Workflow code or a hook that kills its worker leaves no attempt to count, so this bounds it.
MAX_TAKEOVERS_IN_A_ROW = 6


class Unwind(BaseException):
    """The lease is gone, so this run is over. No `except Exception` in a workflow catches it."""


@dataclass(frozen=True)
class Lease:
    task_id: UUID
    fence: int
    since: float = field(default_factory=time.monotonic, compare=False)
    # Those of the turn, so that no transaction has to read every step again to find them.
    secrets: set[str] | None = field(default=None, compare=False)

    def age(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self.since)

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
                # Stored only by the writes that let the lease go.
                task.worked += self.age()
                task.secrets = self.secrets
                yield task
        finally:
            # Back to the pool, because a tool may run next.
            connection.close()
        if task.lease_expires_at is None:
            raise Unwind


def term() -> timedelta:
    return timedelta(seconds=settings.AGENTOPS_LEASE_SECONDS)


def expired() -> Q:
    database_started = Func(template="pg_postmaster_start_time()", output_field=DateTimeField())
    settled = LessThan(database_started, Now() - GRACE_AFTER_RESTART)
    return Q(settled, lease_expires_at__lte=Now())


@transaction.atomic
def claim(
    task_id: UUID, visitor: str = "", *, reports: bool = False, **only_if: object
) -> Task | None:
    """Take the task if it is due and free, or if its holder has gone silent.

    A visitor, which is an outside agent's request, need not wait until it is due. If it brings a
    report, it takes the lease that the agent has held since its claim.
    """
    is_due = Q() if visitor else Q(wake_at__lte=Now())
    claimable = Q(is_due, lease_expires_at=None) | expired()
    if reports:
        calling = Attempt.objects.filter(outcome=Outcome.RUNNING, worker=OuterRef("worker"))
        claimable |= Q(Exists(calling.filter(step__task=OuterRef("pk"))))
    open_tasks = Task.objects.exclude(state__in=FINAL).select_for_update(no_key=True)
    task = open_tasks.filter(claimable, pk=task_id, **only_if).first()
    if task is None:
        return None
    if task.lease_expires_at and not reports:
        _take_over(task)
    else:
        task.takeovers = 0
    changed = ["state", "wake_at", "sent_at", "pause", "takeovers"]
    if task.state == State.IDLE:
        task.plan()
        task.queue_delay = Now() - F("created_at")
        changed.append("queue_delay")
        # It says nothing that could be a secret.
        events.learn(task, [])
        events.record(task, "task.started", {})
    grant(task, visitor or process_name())
    task.save(update_fields=[*changed, "fence", "worker", "lease_expires_at"])
    return task


def grant(task: Task, holder: str) -> None:
    """The caller saves the task."""
    task.fence += 1
    task.worker = holder
    task.lease_expires_at = Now() + term()
    task.wake_at = task.sent_at = None


def _take_over(task: Task) -> None:
    events.record(task, "task.taken_over", {"from": task.worker, "by": process_name()})
    task.takeovers += 1
    if task.takeovers >= MAX_TAKEOVERS_IN_A_ROW and not task.pause:
        reason = f"{task.takeovers} workers in a row went silent while they held it."
        task.pause = f"Paused, because {reason}"
        events.record(task, "task.paused", {"reason": reason})


class Keeper:
    """Renews the leases of this process while their tools run."""

    def __init__(self) -> None:
        self._leases: set[Lease] = set()

    @contextmanager
    def keeping(self, lease: Lease) -> Iterator[None]:
        self._leases.add(lease)
        try:
            yield
        finally:
            self._leases.discard(lease)

    def renew(self) -> None:
        if not (leases := self._leases.copy()):
            return
        ours = Q(*(Q(pk=lease.task_id, fence=lease.fence) for lease in leases), _connector=Q.OR)
        held = Task.objects.filter(ours, lease_expires_at__isnull=False)
        with transaction.atomic():
            # One locked row must not starve the rest, and admitting or recording renews it anyway.
            unlocked = held.select_for_update(no_key=True, skip_locked=True).values("pk")
            Task.objects.filter(pk__in=unlocked).update(lease_expires_at=Now() + term())
