"""The worker's side of an approval: putting a call to people, and acting on their decision.

`review` runs whenever a step needs an approval or already has one:

1. If people have turned the call down, or the policy denies it, the step fails.
2. If there is no request yet, one is opened. If the call's arguments, grounds or required terms
   have changed, its request is opened again, without the votes.
3. While the request is pending, or can still be recalled, the task is parked.
4. Once it is approved for good, the step gets its clearance.

What a person does with a request is in `decisions`.
"""

from dataclasses import replace
from typing import Any

from django.conf import settings

from agentops.engine import admission, steps, unique
from agentops.engine.admission import Approved, Clearance
from agentops.engine.execution import Execution, park
from agentops.guards import breakers, limits
from agentops.guards.gate import UNUSUAL_AMOUNT, Verdict
from agentops.guards.models import UseOutcome
from agentops.guards.policy import versions
from agentops.health import task_traits
from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events, choosers
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import ErrorKind, Step, Task, Trait, WaitingFor
from agentops.tasks.wording import WaitingNote, Withdrawal
from approvals import requests
from approvals.decisions import is_recallable
from approvals.kinds import RESCUE_KINDS, Choice, Kind
from approvals.models import Approval, Decision, Status
from approvals.reasons import Reason
from approvals.requests import Draft
from approvals.subjects import StepSubject
from audit.messages import joined, sentence_fields

NOBODY_DECIDED = ErrorText.NOBODY_DECIDED()
ERROR_KINDS = {
    Status.REJECTED: ErrorKind.REJECTED,
    Status.SENT_BACK: ErrorKind.SENT_BACK,
    Status.EXPIRED: ErrorKind.EXPIRED,
}
# By whether the checker has recalled the call, and whether they have left a comment.
WHAT_THEY_DID = {
    (False, True): ErrorText.CHECKER_SAID,
    (False, False): ErrorText.CHECKER_SAID_NOTHING,
    (True, True): ErrorText.CHECKER_RECALLED_BECAUSE,
    (True, False): ErrorText.CHECKER_RECALLED,
}


def review(execution: Execution, step: Step, verdict: Verdict) -> Clearance | None:
    """Return the step's clearance once it is approved. Raises Unwind while the task has to wait.

    Returns None if the step has failed, or has to be judged again after an edit or a new policy.
    """
    with execution.lock_or_requeue() as task:
        approval = latest_request(step)
        is_edited = approval and approval.step_subject.edits != step.edits
        if is_edited or versions.refresh_cache() != verdict.version:
            return None
        if approval and approval.status in ERROR_KINDS:
            _fail_as_decided(task, step, approval)
            return None
        if verdict.denials:
            deny(task, step, verdict)
            return None
        approval = _open_or_update_request(task, step, verdict, approval)
        _park_until_binding(task, step, verdict, approval)
        voters = [vote.checker.username for vote in approval.votes]
        grounds = approval.step_subject.grounds
        approved = Approved(grounds, voters, approval.makers, approval.is_automatic)
        return admission.clearance_for(verdict, approved)


def _open_or_update_request(
    task: Task, step: Step, verdict: Verdict, approval: Approval | None
) -> Approval:
    if approval is None or approval.status == Status.WITHDRAWN:
        approval = open_request(task, step, Kind.CALL, draft_for_call(task, verdict))
    elif not _covers(approval, step, verdict):
        requests.revise(approval, draft_for_call(task, verdict))
        steps.save(step)
    elif approval.status == Status.APPROVED and not (approval.is_automatic or step.tries):
        requests.widen_undo_window(approval, verdict.terms.undo_window)
    if approval.is_pending and settings.AGENTOPS_AUTO_APPROVE:
        requests.approve_automatically(approval)
    return approval


def _covers(approval: Approval, step: Step, verdict: Verdict) -> bool:
    """Whether the request is still for these arguments and reasons, and takes enough votes."""
    subject = approval.step_subject
    if approval.is_pending and subject.policy_version != verdict.version.number:
        # A pending request also follows a new policy downward: its group may have been a slip.
        has_right_terms = approval.terms == verdict.terms
    else:
        has_right_terms = approval.terms.satisfy(verdict.terms)
    return (
        has_right_terms
        and digest(subject.args) == digest(step.input)
        and verdict.reasons.keys() <= set(subject.grounds)
        and (settings.AGENTOPS_AUTO_APPROVE or not approval.is_automatic)
    )


def _park_until_binding(task: Task, step: Step, verdict: Verdict, approval: Approval) -> None:
    if approval.is_pending:
        unusual = verdict.reasons.get(UNUSUAL_AMOUNT)
        if unusual and verdict.facts.tool.redact:
            unusual = f"A call of {step.tool} has an unusual amount."
        if unusual:
            breakers.open_for_unusual_amount(task, approval, unusual)
        else:
            breakers.close_for_usual_amount(approval)
        park(task, WaitingFor.APPROVAL, step.summary)
    if is_recallable(approval):
        note = WaitingNote.CAN_BE_RECALLED(summary=step.summary)
        park(task, WaitingFor.TIMER, note, until=approval.binding_at)


def _fail_as_decided(task: Task, step: Step, approval: Approval) -> None:
    kind, decision = ERROR_KINDS[approval.status], approval.decisions.last()
    if approval.status == Status.EXPIRED or decision is None:
        _fail(task, step, kind, NOBODY_DECIDED)
    else:
        step.output = decision.comment
        wording = WHAT_THEY_DID[decision.choice == Choice.RECALL, bool(decision.comment)]
        _fail(task, step, kind, wording(person=decision.by, comment=decision.comment))


def deny(task: Task, step: Step, verdict: Verdict) -> None:
    """Fail a step that the policy denies."""
    if step.approval_id:
        requests.withdraw(step.approval_id, Withdrawal.NOW_DENIED())
    message = joined(verdict.denials.values())
    _fail(task, step, ErrorKind.DENIED, message, **verdict.for_the_trail())


def _fail(task: Task, step: Step, kind: ErrorKind, message: str, **details: Json) -> None:
    if step.may_have_happened():
        # Refusing a retry does not say whether the first attempt happened.
        steps.mark_unknown(task, step)
    else:
        steps.fail(task, step, kind, message, **details)


def take_over_edit(execution: Execution, tool: Tool[..., Any], call_steps: list[Step]) -> None:
    """Copy a reviewer's edit, which changed only the request, into the call's last step."""
    step = call_steps[-1]
    approval = latest_request(step)
    if approval is None or approval.step_subject.edits == step.edits:
        return
    with execution.lock_or_requeue() as task:
        # What was reserved and counted was another call.
        unique.release(call_steps)
        limits.set_use_outcome(step, UseOutcome.FREED)
        steps.set_call(step, tool, approval.step_subject.args)
        step.edits, step.makers = approval.step_subject.edits, approval.makers
        steps.save(step)
        if tool.steers:
            task.makers = execution.task.makers = sorted({*task.makers, *step.makers})
            task.save(update_fields=["makers"])


def latest_request(step: Step) -> Approval | None:
    """Read the latest request about the step, as it stands now."""
    return Approval.objects.get(pk=step.approval_id) if step.approval_id else None


def reviewer_comments(call_steps: list[Step]) -> list[str]:
    """Return what the checkers of a call wrote, the oldest first."""
    approval_ids = [step.approval_id for step in call_steps if step.approval_id]
    if not approval_ids:
        return []
    decisions = Decision.objects.filter(approval__in=approval_ids).exclude(comment="")
    return list(decisions.order_by("pk").values_list("comment", flat=True))


def open_request(task: Task, step: Step, kind: Kind, draft: Draft) -> Approval:
    """Open a request about the step, in place of any earlier one."""
    if step.approval_id:
        requests.withdraw(step.approval_id, Withdrawal.REPLACED_BY_NEWER_REQUEST())
    step.approval = requests.create(
        kind, draft, task=task.pk, team=task.team, tool=step.tool, retention=task.retention
    )
    steps.save(step)
    if kind in RESCUE_KINDS:
        task_traits.add(task, Trait.RESCUED, *([Trait.COMPENSATED] if step.undoes_id else []))
    return step.approval


def draft_for_step(
    task: Task, step: Step, reasons: list[str], amount: Money | None = None
) -> Draft:
    """Write a request of any kind about the step."""
    makers = [*task.makers, *step.makers]
    context = audit_events.redacted(task, steps.event_body(step))
    # The sentence of a compensation is made from the arguments of another step.
    if not (step.undoes_id and task.secrets):
        context = audit_events.redacted(task, steps.event_body(step) | {"summary": step.summary})
    if context.get("summary") == step.summary:
        context |= sentence_fields("summary", step.summary)
    context |= audit_events.redacted(task, {"reasoning": step.reasoning})
    context |= audit_events.common_fields(task) | {"makers": steps.names_of(makers)}
    subject = StepSubject(
        step=step.position,
        args=step.input,
        amount=str(amount) if amount else None,
        is_undo=step.undoes_id is not None,
        edits=step.edits,
        evidence=step.evidence,
    )
    return Draft(step.summary, subject, reasons, makers, context=context)


def draft_for_call(task: Task, verdict: Verdict) -> Draft:
    """Write the request to allow the call that the gate has judged."""
    reasons = list(verdict.reasons.values()) or [Reason.CHANGED_SINCE_REVIEW()]
    draft = draft_for_step(task, verdict.facts.step, reasons, verdict.facts.amount)
    assert isinstance(draft.subject, StepSubject)
    grounds, version = list(verdict.reasons), verdict.version.number
    return replace(
        draft,
        subject=replace(draft.subject, grounds=grounds, policy_version=version),
        makers=[*draft.makers, *choosers.makers_of_next_call(task, verdict.facts.tool)],
        terms=verdict.terms,
        context=draft.context | verdict.for_the_trail(),
    )
