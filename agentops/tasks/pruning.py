"""Deletes the checkpoints of families of tasks that ended long ago.

The tasks themselves stay, and so do their approvals and reservations.
"""

from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import transaction

from agentops.tasks import audit_events, family, jobs
from agentops.tasks.models import (
    Attempt,
    Delivery,
    HostCall,
    LastGood,
    ProgressReport,
    Step,
    Task,
    lock_task,
)
from audit.now import Now, now

MAX_BATCH = 5000


def prune() -> None:
    """Delete the expired last good results, and the checkpoints of one batch of old families."""
    LastGood.objects.filter(expires_at__lt=Now()).delete()
    cutoff = now() - timedelta(days=settings.AGENTOPS_CHECKPOINT_DAYS)
    roots = Task.objects.filter(parent=None, pruned_at=None, finished_at__lt=cutoff)
    # The newest come first, so that roots with a long-lived child cannot fill every batch.
    ids = roots.order_by("-finished_at").values_list("pk", flat=True)[: jobs.batch_size(MAX_BATCH)]
    jobs.handle_each({f"the task {id}": partial(_prune_family, id, cutoff) for id in ids})


@transaction.atomic
def _prune_family(root_id: UUID, cutoff: datetime) -> None:
    jobs.limit_lock_waits()
    root = lock_task(root_id)
    tasks = [root, *family.descendants(root, locked=True, superseded=True)]
    if root.pruned_at or not all(task.finished_at and task.finished_at < cutoff for task in tasks):
        return
    audit_events.record(root, "task.pruned", {"tasks": len(tasks)})
    Attempt.objects.filter(step__task__in=tasks).delete()
    Step.objects.filter(task__in=tasks).only("pk").delete()
    Delivery.objects.filter(task__in=tasks).delete()
    HostCall.objects.filter(task__in=tasks).delete()
    ProgressReport.objects.filter(task__in=tasks).delete()
    Task.objects.filter(pk__in=[task.pk for task in tasks]).update(
        pruned_at=Now(), known_secrets=[], inherited={}
    )
