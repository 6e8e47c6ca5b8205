"""Finds out whether a step happened, after an attempt that ended without saying.

1. The task waits until a lost request can no longer land: the deadline, plus the tool's `settle`.
2. The tool's `verify` hook is asked, if it has one.
3. If that cannot say, an operator is asked.
4. If it happened, the step succeeds. If not, it is reopened, and may be tried again.

An attempt that was given up can still report a late success. Then nothing may repeat its effect.
"""

from datetime import datetime, timedelta
from typing import Any, NoReturn

from django.db.models import Max, Min

from agentops.engine import approvals, hooks, retries, steps
from agentops.engine.batches import line_clearance
from agentops.engine.execution import Execution, park
from agentops.engine.tool_threads import Answer
from agentops.guards import limits
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import coding_kind
from agentops.guards.models import UseOutcome
from agentops.sdk.errors import NotDone
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks import audit_events, choosers, errors, selectors
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import (
    Attempt,
    Ending,
    Outcome,
    Step,
    StepKind,
    StepStatus,
    Task,
    WaitingFor,
)
from agentops.tasks.wording import StepNote, WaitingNote, Withdrawal
from approvals import requests
from approvals.kinds import Choice, Kind
from approvals.models import Approval
from approvals.reasons import Reason
from audit.now import now


def resolve(execution: Execution, tool: Tool[..., Any], step: Step, retry: Retry | None) -> None:
    """Return once `verify` or a person has said whether the step happened. Until then, park."""
    if is_left_unknown(tool, step):
        execution.end(Ending.CANCEL, ErrorText.NOBODY_IS_ASKED())
    with execution.lock_task() as task:
        approval = approvals.latest_request(step)
        if approval and approval.kind == Kind.OUTCOME:
            _apply_decision(task, step, approval)
            return
        _park_while_it_can_land(task, tool, step)

    answer = hooks.verify(execution, tool, step)
    with execution.lock_task() as task:
        if answer and not answer.error:
            step.note = StepNote.VERIFIED_AS_DONE()
            steps.succeed(task, step, answer.output, settled_by="verify")
        elif answer and isinstance(answer.error, NotDone) and not step.late_success():
            _reopen(task, step, "verify")
            if retries.choose_wait(step.faults, retry) is None:
                step.note = StepNote.VERIFIED_AS_NOT_DONE()
                steps.fail_like(task, step, step)
        else:
            amount = CallFacts(task, step, tool).amount
            draft = approvals.draft_for_step(task, step, _evidence(step, answer), amount)
            approvals.open_request(task, step, Kind.OUTCOME, draft)
            _park_for_operator(task, step)


def is_left_unknown(tool: Tool[..., Any], step: Step) -> bool:
    """Whether the step's task ends with its outcome still unknown.

    An operator cannot see what ran on a developer's machine, and nothing waits for the answer.
    """
    return step.status == StepStatus.UNKNOWN and coding_kind(tool) is not None


def _park_while_it_can_land(task: Task, tool: Tool[..., Any], step: Step) -> None:
    # Until then a true "did not happen" could still turn false.
    until = step.attempts.aggregate(at=Max("deadline"))["at"] + timedelta(seconds=tool.settle)
    if now() < until:
        has_verify = "verify" in tool.hooks
        note = WaitingNote.VERIFY_LATER if has_verify else WaitingNote.ASK_OPERATOR_LATER
        park(task, WaitingFor.OUTCOME, note(tool=step.tool), until=until)


def _park_for_operator(task: Task, step: Step) -> NoReturn:
    park(task, WaitingFor.OUTCOME, WaitingNote.DID_IT_HAPPEN(summary=step.summary))


def _evidence(step: Step, verify_answer: Answer | None) -> list[str]:
    """Return what the operator should know."""
    lines: list[str] = [
        Reason.ATTEMPT_ENDED(number=attempt.number, error=attempt.error)
        for attempt in step.attempts.all()
    ]
    if verify_answer and verify_answer.error:
        lines.append(Reason.VERIFY_FAILED(error=errors.describe(verify_answer.error)))
    if selectors.abandoned_but_running().filter(step=step).exists():
        lines.append(Reason.STILL_RUNNING())
    return lines


def _apply_decision(task: Task, step: Step, approval: Approval) -> None:
    decision = approval.decisions.first()
    if decision is None:
        _park_for_operator(task, step)
    if decision.choice == Choice.HAPPENED:
        late = step.late_success()
        is_the_tools_own = late and digest(late.late_output) == digest(decision.result)
        if decision.result is not None and not is_the_tools_own:
            choosers.add(task, [decision.checker_id])
        steps.succeed(task, step, decision.result, settled_by=decision.checker.username)
    else:
        # The approval that allowed the call is spent, so the gate asks again.
        step.approval = None
        if task.line_number and step.kind == StepKind.TOOL:
            line_clearance.spend_approval(task)
        _reopen(task, step, decision.checker.username)


def _reopen(task: Task, step: Step, ruled_out_by: str) -> None:
    """Store that the step did not happen, so that it can be tried again."""
    step.status, step.in_doubt = StepStatus.PENDING, False
    steps.save(step)
    limits.set_use_outcome(step, UseOutcome.FREED)
    step.attempts.filter(outcome=Outcome.IN_DOUBT).update(ruled_out=True)
    body = steps.event_body(step) | {"settled_by": ruled_out_by}
    audit_events.record(task, "step.reopened", body, tool=step.tool)


def is_safe_to_repeat(tool: Tool[..., Any], step: Step, moment: datetime) -> bool:
    """Whether another attempt cannot double the effect. `agentops_would_repeat` checks again."""
    if not step.may_have_happened():
        return True
    first_sent = step.attempts.aggregate(at=Min("started_at"))["at"]
    return bool(moment < first_sent + timedelta(seconds=retries.key_seconds(tool, step)))


def late_success_before(call_steps: list[Step]) -> Attempt | None:
    """Return an attempt that has succeeded after all, of a step that the call has given up."""
    given_up = [step for step in call_steps[:-1] if step.tries and step.effect != "read"]
    if not given_up:
        return None
    late = Attempt.objects.filter(step__in=given_up, late_outcome=Outcome.SUCCEEDED)
    return late.select_related("step").first()


def stop_repeat(execution: Execution, call_steps: list[Step]) -> None:
    """Keep the call's last step from an attempt that might have the effect a second time."""
    with execution.lock_task() as task:
        if not take_late_success(task, call_steps):
            steps.mark_unknown(task, call_steps[-1])


def take_late_success(task: Task, call_steps: list[Step]) -> bool:
    """End the call with a late success of an earlier step, in place of its fallback or retry.

    The earlier step keeps its checkpoint. The last one takes over its effect, so that a rollback
    undoes it. Returns False if there is no such success, or if the last step is itself in doubt.
    """
    step, late = call_steps[-1], late_success_before(call_steps)
    if late is None or step.may_have_happened():
        return False
    if step.approval_id:
        requests.withdraw(step.approval_id, Withdrawal.SUCCEEDED_AFTER_ALL(name=late.step.tool))
    limits.set_use_outcome(step, UseOutcome.FREED)
    for field in ("tool", "effect", "input", "summary", "amount", "idempotency_key"):
        setattr(step, field, getattr(late.step, field))
    # As any other kind, it would be reported as a stand-in, or as supplied by a person.
    step.kind = StepKind.RETRY
    step.note = StepNote.LATE_SUCCESS(step=late.step)
    steps.succeed(task, step, late.late_output, error=late.late_error, by=late.step)
    return True
