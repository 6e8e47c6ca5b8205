"""Asking a worker to look at a task. The row is the request; the message only hurries it."""

from collections.abc import Collection
from datetime import datetime
from functools import partial
from uuid import UUID

from django.db import transaction

from agentops.tasks import queue
from agentops.tasks.models import Task, WaitingFor
from audit.now import Now, now


def lock(task_id: UUID) -> Task:
    """Whoever changes a task, its steps or its approvals takes this lock first.

    Only `rows.write` does not. It notices a write of the row, but not a mere lock.
    """
    return Task.objects.select_for_update(no_key=True).get(pk=task_id)


def wake(task: Task) -> None:
    """Wake a locked task."""
    if not task.is_final:
        mark_due(task, now())
        task.save(update_fields=["wake_at", "sent_at"])


def mark_due(task: Task, at: datetime) -> None:
    """The caller saves the task."""
    task.wake_at = at
    # A holder finds the wake-up when it lets go, and sends the message then.
    if task.lease_expires_at is None:
        task.sent_at = at
        transaction.on_commit(partial(queue.send, task.pk, queue.Lane.of(task.priority), at))


@transaction.atomic
def wake_all(waiting_for: WaitingFor, among: Collection[UUID] | None = None) -> None:
    """Leaves the messages to the clock, and a locked task to the next call."""
    asleep = Task.objects.filter(waiting_for=waiting_for, lease_expires_at=None).exclude(
        wake_at__lte=Now()
    )
    asleep = asleep if among is None else asleep.filter(pk__in=among)
    unlocked = asleep.select_for_update(no_key=True, skip_locked=True)
    Task.objects.filter(pk__in=unlocked.values("pk")).update(wake_at=Now(), sent_at=None)
