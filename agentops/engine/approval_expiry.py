"""The clock's job for requests that nobody decides: it reminds people, and then expires them.

What follows the deadline depends on the request's risk. A low one expires, and its call is
skipped. A medium one goes on waiting as overdue. A high one expires, and its task is rolled back.
"""

from functools import partial
from uuid import UUID

from django.db import transaction

from agentops.engine.batches import decisions as batch_decisions
from agentops.tasks import endings, jobs
from agentops.tasks.errors import ErrorText
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import Ending, lock_task
from agentops.tasks.queue import wake
from approvals import deadline_clock, requests, tranches
from approvals.models import Approval, Status
from approvals.terms import Risk
from audit.actors import SYSTEM

MAX_BATCH = 500
HAS_WORK = Condition(
    f"""(SELECT min(attend_at) FROM approvals_approval WHERE status = '{Status.PENDING}')
    <= {deadline_clock.CURRENT_TIME_SQL}"""
)


def remind_and_expire() -> None:
    """Send the reminders that are due, and act on the deadlines that have passed."""
    due = deadline_clock.due_approvals().order_by("attend_at").values_list("pk", "task")
    batch = due[: jobs.batch_size(MAX_BATCH)]
    jobs.handle_each({f"the request {id}": partial(_handle, id, task) for id, task in batch})


@transaction.atomic
def _handle(approval_id: UUID, task_id: UUID | None) -> None:
    jobs.limit_lock_waits()
    task = lock_task(task_id) if task_id else None
    # A decision or another clock may have come first.
    approval = (
        deadline_clock.due_approvals().select_for_update(no_key=True).filter(pk=approval_id).first()
    )
    if approval is None:
        return
    if not deadline_clock.has_expired(approval):
        _remind(approval)
        return
    if task and approval.is_batch:
        batch_decisions.expire(task, approval)
        return
    approval.expire()
    requests.close(approval, SYSTEM, risk=approval.risk)
    if task is None:
        return
    if approval.risk == Risk.HIGH:
        expiry = ErrorText.KIND_EXPIRED(why=ErrorText.NOBODY_DECIDED_HIGH_RISK())
        error = ErrorText.CALL_FAILED(tool=approval.tool, error=expiry)
        endings.request_ending(task, Ending.ROLL_BACK, error)
    wake(task)


def _remind(approval: Approval) -> None:
    """Record a reminder, or that the request is overdue. After downtime, only the last one goes."""
    moment = deadline_clock.current_time()
    seconds_left = max((approval.deadline - moment).total_seconds(), 0)
    approval.attend_at = (
        deadline_clock.next_reminder_or_deadline(approval, moment) if seconds_left else None
    )
    approval.save(update_fields=["attend_at"])
    action = "approval.reminded" if seconds_left else "approval.overdue"
    details = {"seconds_left": round(seconds_left), "group": approval.group}
    details |= {"groups": tranches.waiting_groups(approval)} if approval.is_batch else {}
    requests.record(approval, action, SYSTEM, **details)
