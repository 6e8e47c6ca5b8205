"""The clock's first job: every task that needs a worker has a message in the queue."""

from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q

from agentops.guards import kill_switch
from agentops.tasks import jobs, queue
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import Lane
from agentops.tasks.waking import wake_all
from audit.now import Now

# The time that a message may take from its commit to the queue, or from the queue to its claim.
IN_TRANSIT = timedelta(seconds=2)
MAX_BATCH = 500


def send_due() -> None:
    # Judged by how the switch stands, so a task that parks just after a release is woken too.
    if kill_switch.current() is None:
        wake_all(WaitingFor.KILL_SWITCH)
    # The usual case costs one query. A filter on Now() could not use the index.
    next_up = Task.objects.filter(wake_at__isnull=False).annotate(moment=Now()).order_by("wake_at")
    wake_at, moment = next_up.values_list("wake_at", "moment").first() or (None, None)
    if wake_at is None or moment is None or wake_at > moment:
        return
    lanes = {
        f"the queue {lane}": partial(_send_to_lane, lane, due, moment)
        for lane, due in _due(moment).items()
    }
    # No long pause, because tasks have to start as soon as Redis is back from an outage.
    jobs.handle_each(lanes, max_pause=jobs.MIN_PAUSE_SECONDS)


def _send_to_lane(lane: Lane, due: Q, moment: datetime) -> None:
    # A lane is first in, first out. A message older than its head has left it, so if the
    # task is still due the message was lost. However long the backlog, the rest are not.
    left_before = (queue.oldest(lane) or moment) - IN_TRANSIT
    unsent = Task.objects.filter(due, Q(sent_at=None) | Q(sent_at__lt=left_before))
    with transaction.atomic():
        batch = unsent.select_for_update(no_key=True, skip_locked=True).order_by("wake_at")
        ids = list(batch.values_list("pk", flat=True)[:MAX_BATCH])
        Task.objects.filter(pk__in=ids).update(sent_at=moment)
    for task_id in ids:
        queue.send(task_id, lane, moment)


def _due(moment: datetime) -> dict[Lane, Q]:
    free = Q(lease_expires_at=None, wake_at__lte=moment)
    return {
        Lane.HIGH: free & Q(priority__gt=0),
        Lane.NORMAL: free & Q(priority=0),
        Lane.LOW: free & Q(priority__lt=0),
    }
