"""The clock's job that gives every due task a message in the queue.

A task lacks one if its timer has run out, if it was woken together with many others, or if Redis
or a worker has lost its message. `tasks.queue` has the usual way, in which the clock has no part.
"""

from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q

from agentops.guards import kill_switch
from agentops.tasks import jobs, queue
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import Lane, wake_all
from audit.now import now

# The time that a message may take from its commit to the queue, or from the queue to its lease.
IN_TRANSIT = timedelta(seconds=2)
MAX_BATCH = 500
HAS_WORK = Condition(
    f"""(SELECT min(wake_at) FROM tasks_task) <= agentops_now() OR (
        EXISTS (SELECT FROM tasks_task WHERE waiting_for = '{WaitingFor.KILL_SWITCH}')
        AND NOT EXISTS (SELECT FROM guards_halt)
    )"""
)


def send_due() -> None:
    """Make sure that every task that needs a worker has a message in the queue."""
    # This depends only on the present state, so a task that parks after a release is woken too.
    if kill_switch.current() is None:
        wake_all(WaitingFor.KILL_SWITCH)
    # A filter on Now() could not use the index.
    moment = now()
    # A message that was sent a moment ago cannot be known to be lost.
    is_overdue = Q(sent_at=None) | Q(sent_at__lt=moment - IN_TRANSIT)
    overdue = Task.objects.filter(is_overdue, lease_expires_at=None, wake_at__lte=moment)
    needed = set(map(Lane.of, overdue.order_by().values_list("priority", flat=True).distinct()))
    lanes = {
        f"the queue {lane}": partial(_send_to_lane, lane, due, moment)
        for lane, due in _due_by_lane(moment).items()
        if lane in needed
    }
    # The pause after a failure stays short, because tasks have to start once Redis is back.
    jobs.handle_each(lanes, max_pause=jobs.MIN_PAUSE_SECONDS)


def _send_to_lane(lane: Lane, due: Q, moment: datetime) -> None:
    """Send a message for each due task that has had none, or whose message is lost."""
    needs_message = Q(sent_at=None)
    if oldest := _oldest_send_in_lane(lane, due, moment):
        needs_message |= Q(sent_at__lt=oldest - IN_TRANSIT)
    with transaction.atomic():
        unsent = Task.objects.filter(due, needs_message)
        batch = unsent.select_for_update(no_key=True, skip_locked=True).order_by("wake_at")
        ids = list(batch.values_list("pk", flat=True)[:MAX_BATCH])
        Task.objects.filter(pk__in=ids).update(sent_at=moment)
    for task_id in ids:
        queue.send(task_id, lane)


def _oldest_send_in_lane(lane: Lane, due: Q, moment: datetime) -> datetime | None:
    """Return the time before which every message has left the lane, or None if none need have.

    A lane is first in, first out. So if it has N messages, only the N due tasks that were sent
    last can still be in it. An older task that is still due has lost its message. However long a
    backlog waits, nothing is sent again while the lane has as many messages as there are tasks.

    The count can be off in two ways, and both pass as the lane moves on:

    - A message whose task is no longer due hides one loss, until that message has been taken.
    - A task that was sent to one worker's own queue may get an older task a second message.
    """
    waiting = queue.length(lane)
    if waiting == 0:
        return moment
    newest_first = Task.objects.filter(due, sent_at__isnull=False).order_by("-sent_at")
    return newest_first.values_list("sent_at", flat=True)[waiting - 1 :].first()


def _due_by_lane(moment: datetime) -> dict[Lane, Q]:
    free = Q(lease_expires_at=None, wake_at__lte=moment)
    return {
        Lane.HIGH: free & Q(priority__gt=0),
        Lane.NORMAL: free & Q(priority=0),
        Lane.LOW: free & Q(priority__lt=0),
    }
