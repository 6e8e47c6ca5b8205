"""Has the gate judge the waiting requests again after a change of policy, a few at a time.

This only brings their terms up to date for the reviewers. A call is judged again in any case
before it runs. A batch is woken at once, because it cannot be approved until it has been judged.
"""

from django.db import transaction

from agentops.guards.models import Recheck
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import Batch, Task, WaitingFor
from agentops.tasks.queue import wake_all, wake_sleeping

# At most this many woken tasks are in the queue, so that new work never waits long behind them.
MAX_AT_ONCE = 20
WAKE_SECONDS = 0.15
MAX_ROWS_PER_INSERT = 5000
HAS_WORK = Condition("EXISTS (SELECT FROM guards_recheck)")


def request_all() -> None:
    """Note that every task that waits for an approval needs a recheck, and wake the first ones."""
    open_batches = Batch.objects.filter(finished_at=None)
    wake_all(WaitingFor.APPROVAL, among=list(open_batches.values_list("task", flat=True)))
    waiting = Task.objects.filter(waiting_for=WaitingFor.APPROVAL).values_list("pk", flat=True)
    rechecks = [Recheck(task=id) for id in waiting.order_by("pk")]
    Recheck.objects.bulk_create(rechecks, MAX_ROWS_PER_INSERT, ignore_conflicts=True)
    wake_next()


def wake_next() -> None:
    """Wake more of the tasks that need a recheck, up to MAX_AT_ONCE in the queue."""
    if not Recheck.objects.exists():
        return
    waiting = Task.objects.filter(waiting_for=WaitingFor.APPROVAL)
    room = max(0, MAX_AT_ONCE - waiting.filter(sent_at__isnull=False).count())
    with transaction.atomic():
        unlocked = Recheck.objects.select_for_update(skip_locked=True)
        ids = list(unlocked.values_list("pk", flat=True)[:room])
        wake_sleeping(waiting.filter(pk__in=ids))
        # One that is locked or with a worker keeps its row, since that may be on the old policy.
        busy = waiting.filter(pk__in=ids, sent_at=None).values("pk")
        Recheck.objects.filter(pk__in=ids).exclude(pk__in=busy).delete()
