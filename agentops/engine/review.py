"""Putting a call to a person, and reading their decision."""

from typing import Any

from agentops.engine import steps
from agentops.engine.leases import Lease
from agentops.engine.parking import park
from agentops.guards.gate import Verdict, judge
from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks import events
from agentops.tasks.models import Step, StepStatus, Task, WaitingFor
from approvals import requests
from approvals.models import Approval, Status


def clear(lease: Lease, tool: Tool[..., Any], step: Step, more: list[str]) -> list[str] | None:
    """Who approved the call, if it may run now. None if it was refused."""
    verdict = judge(tool, step)
    verdict.reasons.extend(more)
    if not verdict.reasons and step.approval_id is None:
        return []
    with lease.holding() as task:
        approval = current(step)
        if approval and approval.status == Status.REJECTED:
            _refuse(task, step, approval)
            return None
        if approval is None or not _covers(approval, step, verdict):
            reasons = verdict.reasons or ["Its arguments changed after it was first put to review."]
            approval = ask(task, step, "call", reasons, verdict.amount)
        if approval.status == Status.APPROVED:
            return [decision.checker.username for decision in approval.decisions.all()]
        park(task, WaitingFor.APPROVAL, step.summary)
    return None


def current(step: Step) -> Approval | None:
    return Approval.objects.get(pk=step.approval_id) if step.approval_id else None


def ask(
    task: Task, step: Step, kind: str, reasons: list[str], amount: Money | None = None
) -> Approval:
    """Open a request about the step, in place of any earlier one."""
    if step.approval_id:
        requests.withdraw(step.approval_id, "A newer request replaces it.")
    context = events.redacted(task, steps.context(step))
    # A sentence may reformat a secret, so it goes into the trail only if there is none.
    if context == steps.context(step):
        context = context | {"summary": step.summary}
    step.approval = requests.request(
        kind,
        summary=step.summary,
        subject={
            "step": step.position,
            "args": step.input,
            "amount": amount and str(amount),
            "is_undo": step.undoes_id is not None,
        },
        reasons=reasons,
        makers=task.makers,
        task=task.pk,
        tool=step.tool,
        context=context,
    )
    steps.save(step)
    return step.approval


def _covers(approval: Approval, step: Step, verdict: Verdict) -> bool:
    return (
        approval.status in (Status.PENDING, Status.APPROVED)
        and digest(approval.subject["args"]) == digest(step.input)
        and set(verdict.reasons) <= set(approval.reasons)
    )


def _refuse(task: Task, step: Step, approval: Approval) -> None:
    if step.in_doubt:
        # Refusing a retry does not say whether the first attempt happened.
        step.status = StepStatus.UNKNOWN
        return
    decision = approval.decisions.get(choice="reject")
    steps.fail(task, step, "Rejected", f"{decision.checker} said: {decision.comment}")
