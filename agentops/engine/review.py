"""Passing the gate: putting a call to people, and reading their decision."""

from dataclasses import replace
from typing import Any

from django.conf import settings

from agentops.engine import steps
from agentops.engine.clearance import Clearance
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.guards import breakers, uses
from agentops.guards.declared import DeclaredTool
from agentops.guards.facts import Facts
from agentops.guards.gate import OUTLIER, Verdict, judge
from agentops.guards.policy import versions
from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import choosers, events, traits
from agentops.tasks.models import Step, StepStatus, Task, Trait, WaitingFor
from approvals import requests
from approvals.decisions import is_recallable
from approvals.models import Approval, Decision, Status
from approvals.requests import Draft

UNDECIDED = "nobody decided it in time"
ERROR_KINDS = {Status.REJECTED: "Rejected", Status.SENT_BACK: "SentBack", Status.EXPIRED: "Expired"}


def clear(turn: Turn, tool: Tool[..., Any], step: Step, more: dict[str, str]) -> Clearance | None:
    """`more` are further reasons for a review. None if the step has to be looked at again."""
    verdict = judge(versions.last_seen(), Facts(turn.task, step, tool))
    if isinstance(tool, DeclaredTool) and tool.version != verdict.version:
        # What the tool is comes from the policy too, so the next turn starts from that.
        turn.requeue()
    verdict.reasons |= more
    if verdict.decision == "allow" and step.approval_id is None:
        return _clearance(verdict)
    with turn.advancing() as task:
        approval = current(step)
        is_edited = approval and approval.subject["edits"] != step.edits
        if is_edited or versions.current() != verdict.version:
            return None
        if approval and approval.status in ERROR_KINDS:
            _refuse(task, step, approval)
        elif verdict.denials:
            _deny(task, step, verdict)
        else:
            return _await(task, step, verdict, _put_to_review(task, step, verdict, approval))
    return None


def current(step: Step) -> Approval | None:
    return Approval.objects.get(pk=step.approval_id) if step.approval_id else None


def comments(call: list[Step]) -> list[str]:
    """What the checkers of a call wrote."""
    asked = [step.approval_id for step in call if step.approval_id]
    said = Decision.objects.filter(approval__in=asked).exclude(comment="").order_by("pk")
    return list(said.values_list("comment", flat=True))


def ask(task: Task, step: Step, kind: str, asked: Draft) -> Approval:
    """Open a request about the step, in place of any earlier one."""
    if step.approval_id:
        requests.withdraw(step.approval_id, "A newer request replaces it.")
    step.approval = requests.request(
        kind, asked, task=task.pk, tool=step.tool, retention=task.retention
    )
    steps.save(step)
    if kind in traits.RESCUES:
        traits.add(task, Trait.RESCUED, *[Trait.COMPENSATED] * bool(step.undoes_id))
    return step.approval


def draft(task: Task, step: Step, reasons: list[str], amount: Money | None = None) -> Draft:
    context = events.redacted(task, steps.context(step))
    # A sentence may reformat a secret, so it goes into the trail only if there is none.
    # That of a compensation is made from the arguments of another step.
    if context == steps.context(step) and not (step.undoes_id and task.secrets):
        context |= events.redacted(task, context | {"summary": step.summary})
    context |= events.redacted(task, {"reasoning": step.reasoning}) | events.origin(task)
    subject = {
        "step": step.position,
        "args": step.input,
        "amount": amount and str(amount),
        "is_undo": step.undoes_id is not None,
        "edits": step.edits,
    }
    return Draft(step.summary, subject, reasons, [*task.makers, *step.makers], context=context)


def draft_of(task: Task, verdict: Verdict) -> Draft:
    """The request to allow a call."""
    reasons = list(verdict.reasons.values()) or ["It has changed since it was first put to review."]
    plain = draft(task, verdict.facts.step, reasons, verdict.facts.amount)
    grounds = {"grounds": list(verdict.reasons), "policy_version": verdict.version.number}
    context = plain.context | verdict.for_the_trail()
    return replace(
        plain,
        subject=plain.subject | grounds,
        makers=[*plain.makers, *choosers.of_later_call(task, verdict.facts.tool)],
        terms=verdict.terms,
        context=context,
    )


def _put_to_review(task: Task, step: Step, verdict: Verdict, approval: Approval | None) -> Approval:
    if approval is None or approval.status == Status.WITHDRAWN:
        approval = ask(task, step, "call", draft_of(task, verdict))
    elif not _covers(approval, step, verdict):
        requests.revise(approval, draft_of(task, verdict), "approval.revised")
        steps.save(step)
    elif approval.status == Status.APPROVED and not (approval.is_automatic or step.tries):
        requests.widen_undo_window(approval, verdict.terms.undo_window)
    if approval.is_pending and settings.AGENTOPS_AUTO_APPROVE:
        requests.approve_automatically(approval)
    return approval


def _covers(approval: Approval, step: Step, verdict: Verdict) -> bool:
    subject = approval.subject
    # While it is pending it follows a new policy downward too: its group may have been a slip.
    is_outdated = approval.is_pending and subject["policy_version"] != verdict.version.number
    return (
        digest(subject["args"]) == digest(step.input)
        and verdict.reasons.keys() <= set(subject["grounds"])
        and (
            approval.terms == verdict.terms
            if is_outdated
            else approval.terms.satisfy(verdict.terms)
        )
        and (settings.AGENTOPS_AUTO_APPROVE or not approval.is_automatic)
    )


def _await(task: Task, step: Step, verdict: Verdict, approval: Approval) -> Clearance | None:
    if approval.is_pending:
        figures = verdict.reasons.get(OUTLIER)
        if figures and verdict.facts.tool.redact:
            figures = f"A call of {step.tool} has an unusual amount."
        breakers.hold_for_review(task, approval, figures)
        park(task, WaitingFor.APPROVAL, step.summary)
    elif is_recallable(approval):
        note = f"Approved, and can still be recalled: {step.summary}"
        park(task, WaitingFor.TIMER, note, until=approval.binding_at)
    else:
        return _clearance(verdict, approval)
    return None


def _clearance(verdict: Verdict, approval: Approval | None = None) -> Clearance:
    named = approval.subject["grounds"] if approval else []
    binding = [d for d in verdict.demands if d.limit.over != "review" or d.ground not in named]
    return Clearance(
        verdict.version.number,
        [demand for demand in binding if demand.is_cumulative],
        uses.for_admission(verdict.version.policy, verdict.facts),
        [vote.checker.username for vote in approval.votes] if approval else [],
        approval.makers if approval else [],
        verdict.for_the_trail()
        | ({"auto_approved": True} if approval and approval.is_automatic else {}),
    )


def _refuse(task: Task, step: Step, approval: Approval) -> None:
    kind, last = ERROR_KINDS[approval.status], approval.decisions.last()
    if approval.status == Status.EXPIRED or last is None:
        _fail(task, step, kind, UNDECIDED)
    else:
        step.output = last.comment
        did = "recalled it" if last.choice == "recall" else "said"
        _fail(task, step, kind, f"{last.checker} {did}: {last.comment}".removesuffix(": "))


def _deny(task: Task, step: Step, verdict: Verdict) -> None:
    if step.approval_id:
        requests.withdraw(step.approval_id, "The policy now denies the call.")
    _fail(task, step, "Denied", " ".join(verdict.denials.values()), **verdict.for_the_trail())


def _fail(task: Task, step: Step, kind: str, message: str, **details: Json) -> None:
    if step.may_have_happened():
        # Refusing a retry does not say whether the first attempt happened.
        step.status, step.in_doubt = StepStatus.UNKNOWN, True
    else:
        steps.fail(task, step, kind, message, **details)
