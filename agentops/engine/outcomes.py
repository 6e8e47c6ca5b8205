"""Steps that may or may not have happened."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Min

from agentops.engine import hooks, retries, review, steps
from agentops.engine.calling import Answer
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.guards import uses
from agentops.guards.facts import Facts
from agentops.guards.models import Fate
from agentops.sdk.errors import NotDone, describe
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks import choosers, events
from agentops.tasks.in_flight import lingering
from agentops.tasks.models import Attempt, Outcome, Step, StepKind, StepStatus, Task, WaitingFor
from approvals import requests
from approvals.models import Approval
from audit.now import now


def may_retry(turn: Turn, tool: Tool[..., Any], step: Step) -> bool:
    """Wait for the retry's time. False if the step turns out unsafe to repeat."""
    with turn.lease.holding() as task:
        moment = now()
        if not _safe_to_repeat(tool, step, moment):
            steps.doubt(task, step)
            return False
        if step.due_at and step.due_at > moment:
            note = f"Attempt {step.tries + 1} of {step.tool}, after {step.error}"
            park(task, WaitingFor.TIMER, note, until=step.due_at)
    return True


def late_success_before(call: list[Step]) -> Attempt | None:
    """An attempt that has succeeded after all, of a step that its call had already given up."""
    given_up = [step for step in call[:-1] if step.tries and step.effect != "read"]
    if not given_up:
        return None
    late = Attempt.objects.filter(step__in=given_up, late_outcome=Outcome.SUCCEEDED)
    return late.select_related("step").first()


def stop_repeat(turn: Turn, call: list[Step]) -> None:
    """The call's last step must not be attempted, because the effect might then happen twice."""
    with turn.lease.holding() as task:
        if not take_late_success(task, call):
            steps.doubt(task, call[-1])


def take_late_success(task: Task, call: list[Step]) -> bool:
    """End the call with a late success of an earlier step, in place of its fallback or retry.

    The earlier step keeps its checkpoint. The last one takes over its effect, so that a rollback
    undoes it. Returns False if there is no such success, or if the last step is itself in doubt.
    """
    step, late = call[-1], late_success_before(call)
    if late is None or step.may_have_happened():
        return False
    if step.approval_id:
        requests.withdraw(step.approval_id, f"{late.step.tool} has succeeded after all.")
    uses.settle(step, Fate.FREED)
    for field in ("tool", "effect", "input", "summary", "amount", "idempotency_key"):
        setattr(step, field, getattr(late.step, field))
    # As any other kind, it would be reported as a stand-in, or as supplied by a person.
    step.kind = StepKind.RETRY
    step.note = f"Nothing more was tried, because {late.step} reported late that it succeeded."
    steps.succeed(task, step, late.late_output, error=late.late_error, by=late.step)
    return True


def settle(turn: Turn, tool: Tool[..., Any], step: Step, retry: Retry | None) -> None:
    """Returns once `verify` or a person has said whether the step happened."""
    with turn.lease.holding() as task:
        approval = review.current(step)
        if approval and approval.kind == "outcome":
            _hear(task, step, approval)
            return
        _wait_for_quiet(task, tool, step)
    answer = hooks.verify(turn, tool, step)
    with turn.lease.holding() as task:
        if answer and not answer.error:
            step.note = "Its verify found that it happened."
            steps.succeed(task, step, answer.output, settled_by="verify")
        elif answer and isinstance(answer.error, NotDone) and not step.late_success():
            _reopen(task, step, "verify")
            if retries.pause(step.faults, retry) is None:
                step.note = "Its verify found that it did not happen."
                steps.fail_as(task, step, step)
        else:
            amount = Facts(task, step, tool).amount
            review.ask(
                task, step, "outcome", review.draft(task, step, _evidence(step, answer), amount)
            )
            park(task, WaitingFor.OUTCOME, _question(step))


def _safe_to_repeat(tool: Tool[..., Any], step: Step, moment: datetime) -> bool:
    if not step.may_have_happened():
        return True
    first_sent = step.attempts.aggregate(at=Min("started_at"))["at"]
    return bool(moment < first_sent + timedelta(seconds=retries.key_seconds(tool, step)))


def _wait_for_quiet(task: Task, tool: Tool[..., Any], step: Step) -> None:
    # Until then the request may still land, and a true "did not happen" could turn false.
    quiet_at = step.attempts.aggregate(at=Max("deadline"))["at"] + timedelta(seconds=tool.settle)
    if now() < quiet_at:
        asked = "Its verify" if "verify" in tool.hooks else "An operator"
        note = f"{step.tool} may have happened. {asked} is asked once it can no longer land."
        park(task, WaitingFor.OUTCOME, note, until=quiet_at)


def _evidence(step: Step, verified: Answer | None) -> list[str]:
    found = steps.tried(step)
    if verified and verified.error:
        found.append(f"Its verify could not settle it: {describe(verified.error)}")
    if lingering().filter(step=step).exists():
        found.append("The tool was still running when this was asked, so it may yet happen.")
    return found


def _hear(task: Task, step: Step, approval: Approval) -> None:
    decision = approval.decisions.first()
    if decision is None:
        park(task, WaitingFor.OUTCOME, _question(step))
    elif decision.choice == "happened":
        late = step.late_success()
        is_the_tools_own = late and digest(late.late_output) == digest(decision.result)
        if decision.result is not None and not is_the_tools_own:
            choosers.add(task, [decision.checker_id])
        steps.succeed(task, step, decision.result, settled_by=decision.checker.username)
    else:
        # The approval that allowed the call is spent, so the gate asks again.
        step.approval = None
        _reopen(task, step, decision.checker.username)


def _reopen(task: Task, step: Step, settled_by: str) -> None:
    step.status, step.in_doubt = StepStatus.PENDING, False
    steps.save(step)
    uses.settle(step, Fate.FREED)
    step.attempts.filter(outcome=Outcome.IN_DOUBT).update(ruled_out=True)
    body = steps.context(step) | {"settled_by": settled_by}
    events.record(task, "step.reopened", body, tool=step.tool)


def _question(step: Step) -> str:
    return f"Did this happen? {step.summary}"
