"""Steps that may or may not have happened."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Min

from agentops.engine import review, steps
from agentops.engine.leases import Lease
from agentops.engine.parking import park
from agentops.engine.recovery import repeatable
from agentops.guards.gate import judge
from agentops.sdk.tools import Tool
from agentops.tasks import events
from agentops.tasks.in_flight import lingering
from agentops.tasks.models import Step, StepStatus, Task, WaitingFor
from approvals.models import Approval
from audit.now import now


def may_retry(lease: Lease, tool: Tool[..., Any], step: Step) -> bool:
    """Wait for the retry's time. False if the step turns out unsafe to repeat."""
    with lease.holding() as task:
        moment = now()
        if not _safe_to_repeat(tool, step, moment):
            step.status, step.in_doubt = StepStatus.UNKNOWN, True
            steps.save(step)
            events.record(task, "step.unknown", steps.context(step), tool=step.tool)
            return False
        if step.retry_at and step.retry_at > moment:
            note = f"Attempt {step.tries + 1} of {step.tool}, after {step.error}"
            park(task, WaitingFor.TIMER, note, until=step.retry_at)
    return True


def settle(lease: Lease, tool: Tool[..., Any], step: Step) -> None:
    """Returns once a person has said whether the step happened."""
    with lease.holding() as task:
        approval = review.current(step)
        if approval is None or approval.kind != "outcome":
            _ask(task, tool, step)
        elif approval.is_pending:
            park(task, WaitingFor.OUTCOME, _question(step))
        else:
            _apply(task, step, approval)


def _safe_to_repeat(tool: Tool[..., Any], step: Step, moment: datetime) -> bool:
    if step.effect == "read" or not (step.in_doubt or step.late_success()):
        return True
    first_sent = step.attempts.aggregate(at=Min("started_at"))["at"]
    return repeatable(tool, step) and bool(moment < first_sent + timedelta(seconds=tool.key_ttl))


def _ask(task: Task, tool: Tool[..., Any], step: Step) -> None:
    # Until then the request may still land, and a true "did not happen" could turn false.
    quiet_at = step.attempts.aggregate(at=Max("deadline"))["at"] + timedelta(seconds=tool.settle)
    if now() < quiet_at:
        note = f"{step.tool} may have happened. An operator is asked once it can no longer land."
        park(task, WaitingFor.OUTCOME, note, until=quiet_at)
        return
    reasons = [f"Attempt {each.number} ended with {each.error}" for each in step.attempts.all()]
    if lingering().filter(step=step).exists():
        reasons.append("The tool was still running when this was asked, so it may yet happen.")
    review.ask(task, step, "outcome", reasons, judge(tool, step).amount)
    park(task, WaitingFor.OUTCOME, _question(step))


def _apply(task: Task, step: Step, approval: Approval) -> None:
    decision = approval.decisions.get()
    settled_by = decision.checker.username
    if decision.choice == "happened":
        steps.succeed(task, step, decision.result, settled_by=settled_by)
        return
    # The approval that allowed the call is spent, so the gate asks again.
    step.status, step.in_doubt, step.approval = StepStatus.PENDING, False, None
    steps.save(step)
    body = steps.context(step) | {"settled_by": settled_by}
    events.record(task, "step.reopened", body, tool=step.tool)


def _question(step: Step) -> str:
    return f"Did this happen? {step.summary}"
