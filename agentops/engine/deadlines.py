"""The clock's job for requests that nobody decides: remind, and then act on their risk."""

from functools import partial
from uuid import UUID

from django.db import transaction

from agentops.tasks import jobs, wishes
from agentops.tasks.models import Ending
from agentops.tasks.waking import lock, wake
from approvals import deadlines, requests
from approvals.terms import Risk

MAX_BATCH = 500


def keep() -> None:
    """Send the reminders that are due, and act on the deadlines that have passed."""
    due = deadlines.due().order_by("attend_at").values_list("pk", "task")
    batch = due[: jobs.batch_size(MAX_BATCH)]
    jobs.handle_each({f"the request {id}": partial(_attend, id, task) for id, task in batch})


@transaction.atomic
def _attend(approval_id: UUID, task_id: UUID | None) -> None:
    jobs.limit_lock_waits()
    task = lock(task_id) if task_id else None
    # A decision or another clock may have come first.
    approval = deadlines.due().select_for_update(no_key=True).filter(pk=approval_id).first()
    if approval is None:
        return
    requests.attend(approval)
    if task is None or approval.is_pending:
        return
    if approval.risk == Risk.HIGH:
        why = f"{approval.tool}: Expired: nobody decided this high-risk call in time"
        wishes.end(task, Ending.ROLL_BACK, why)
    wake(task)
