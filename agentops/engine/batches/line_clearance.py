"""Finds the approval of a line's call in its batch. It takes the place of `approvals.review`.

Usually the line's tranche covers the call, which costs one query. Otherwise the line goes back to
its batch, and its task waits until the line has been approved and has its turn again.
"""

from django.conf import settings

from agentops.accounts import users
from agentops.engine import admission, approvals, steps
from agentops.engine.admission import Approved, Clearance
from agentops.engine.batches import creation, dispatch, review
from agentops.engine.execution import Execution, park
from agentops.guards import batch_totals, line_flags
from agentops.guards.gate import Verdict
from agentops.guards.policy import versions
from agentops.tasks.models import NOT_STARTED, Line, LineStatus, Step, Task, WaitingFor, lock_task
from approvals.reasons import Reason

# Two grounds: an operator has found that the line did not happen; a later step of its call.
SENT_AGAIN, LINE_OF_A_BATCH = "sent again", "line of a batch"


def clear(execution: Execution, step: Step, verdict: Verdict) -> Clearance | None:
    """Return the clearance of a line's call. Raises Unwind while the task has to wait.

    Returns None if the step has failed, or has to be judged again.
    """
    lines = Line.objects.select_related("tranche__approval")
    lines = lines.defer("search", "tranche__approval__context", "tranche__approval__subject")
    line = lines.get(task=execution.task)
    is_current = line.status == LineStatus.RUNNING and line.policy_version == verdict.version.number
    if is_current and not verdict.denials and _is_covered(line, verdict):
        return _clearance(line, verdict)
    with execution.lock_or_requeue(with_ancestors=True) as task:
        if versions.refresh_cache() != verdict.version:
            return None
        if verdict.denials:
            approvals.deny(task, step, verdict)
            return None
        line = Line.objects.get(task=task)
        if line.policy_version != verdict.version.number or not _is_covered(line, verdict):
            _return_to_batch(line, verdict)
        if line.status in NOT_STARTED:
            steps.save(step)
            park(task, WaitingFor.APPROVAL, step.summary)
        return None


def require_own_review(task: Task, verdict: Verdict) -> None:
    """Make a line's fallback, or an operator's retry of it, ask for the votes that the line took.

    The batch's review was for one try of one tool, and the policy may allow this step alone.
    """
    line = Line.objects.select_related("tranche").get(task=task)
    verdict.reasons[LINE_OF_A_BATCH] = Reason.LINE_OF_A_BATCH()
    verdict.least_stages = line.tranche.terms.stages if line.tranche else ()


def spend_approval(task: Task) -> None:
    """Have a line reviewed again, because its call was sent and is now said not to have been."""
    line = Line.objects.get(task=task)
    line.needs_new_votes = True
    if SENT_AGAIN not in line.grounds:
        line.grounds = [SENT_AGAIN, *line.grounds]
        line.reasons = [Reason.TO_BE_SENT_AGAIN(), *line.reasons]
    line.save(update_fields=["needs_new_votes", "grounds", "reasons"])


def _is_covered(line: Line, verdict: Verdict) -> bool:
    """Whether the line's tranche is for this call and these reasons, and takes enough votes."""
    return (
        line.tranche is not None
        and not line.needs_new_votes
        and line.tranche.terms.satisfy(verdict.terms)
        and not review.has_changed(line, verdict)
        and not review.new_grounds(line, verdict)
        and (settings.AGENTOPS_AUTO_APPROVE or not line.tranche.is_automatic)
    )


def _clearance(line: Line, verdict: Verdict) -> Clearance:
    assert line.tranche
    approved = Approved(
        grounds=review.grounds_covered(line, verdict),
        by=[users.name_of(id) for id in line.tranche.voters],
        makers=line.tranche.approval.makers,
        is_automatic=line.tranche.is_automatic,
    )
    return admission.clearance_for(verdict, approved)


def _return_to_batch(line: Line, verdict: Verdict) -> None:
    """Store the verdict, and have the batch's totals and tranches worked out again with it."""
    batch = line.batch
    batch.task = lock_task(batch.task_id, is_brief=True)
    is_changed = review.has_changed(line, verdict)
    if is_changed or review.new_grounds(line, verdict):
        # The cause, such as new code or a full limit, is likely to bring other lines back too.
        # Judging them now asks people once, and not once for each line.
        batch.lines.filter(status__in=NOT_STARTED, task=None).update(policy_version=None)
    if not _is_covered(line, verdict):
        line.status, line.needs_new_votes = LineStatus.PENDING, True
    elif line.status == LineStatus.RUNNING:
        line.status = LineStatus.APPROVED
    if is_changed:
        creation.set_call(line, verdict.facts)
    verdict.reasons = dict(zip(line.grounds, line.reasons, strict=True)) | verdict.reasons
    batch_totals.store_verdict(line, verdict)
    line_flags.flag_by_verdict(line, verdict)
    line.save()
    dispatch.review_again(batch)
