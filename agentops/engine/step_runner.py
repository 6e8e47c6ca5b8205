"""Takes one step of a tool to its checkpoint, through as many attempts as that needs.

Before each attempt, in this order:

1. A repeat waits for its time, and is stopped if it could have the effect twice.
2. A stored step takes over a reviewer's edit, and is checked against today's code.
3. The tool's `refresh`, `unique` and `check` run, if it has them.
4. The gate judges the call. If that does not simply allow it, `approvals` takes over.
5. The attempt runs. If admission finds a breaker open or a limit full, the task waits for that.

After an attempt that may or may not have happened, `unknown_outcomes` finds out which.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from agentops.db.connections import connection_scope
from agentops.engine import (
    admission,
    approvals,
    attempts,
    dry_runs,
    hooks,
    hosted_calls,
    outside_calls,
    steps,
    unique,
    unknown_outcomes,
    worker_affinity,
)
from agentops.engine.admission import Clearance
from agentops.engine.batches import line_clearance
from agentops.engine.execution import (
    Execution,
    describe_held_step,
    park,
    park_for_kill_switch,
    requeue,
)
from agentops.engine.steps import Call
from agentops.guards import breakers, gate, held_tasks, limits
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import DeclaredTool, OutsideTool
from agentops.guards.models import Scope
from agentops.guards.policy import versions
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import ErrorKind, Step, StepKind, StepStatus, WaitingFor
from agentops.tasks.wording import SCOPES, WaitingNote
from audit.now import now


def run_step(
    execution: Execution, call: Call, tool: Tool[..., Any], has_alternative: Callable[[], bool]
) -> None:
    """Run the call's last step until it has succeeded or failed. Raises Unwind if it has to wait.

    `tool` is the step's own, which may be a fallback of the call's. `has_alternative` says whether
    the call can go on without it.
    """
    step, retry = call.steps[-1], call.blocks.retry or tool.retry
    while not step.is_finished:
        if step.status == StepStatus.RUNNING:
            end_interrupted_attempt(execution, tool, step, retry)
        elif step.status == StepStatus.UNKNOWN:
            unknown_outcomes.resolve(execution, tool, step, retry)
        elif clearance := _get_clearance(execution, call, tool):
            _attempt(execution, call, tool, retry, clearance, has_alternative)


@connection_scope()
def _get_clearance(execution: Execution, call: Call, tool: Tool[..., Any]) -> Clearance | None:
    """Do all that comes before an attempt. Raises Unwind if the task has to wait.

    None means that `run_step` has to look at the step again. It may have finished, its outcome
    may be unknown, or it may need judging again.
    """
    step = call.steps[-1]
    if step is not call.steps[0] and unknown_outcomes.late_success_before(call.steps):
        unknown_outcomes.stop_repeat(execution, call.steps)
        return None
    if (step.tries or step.due_at) and not _wait_for_retry(execution, tool, step):
        return None
    if step.pk:
        approvals.take_over_edit(execution, tool, call.steps)
        check_against_code(execution, tool, step)
    if step.faults:
        hooks.refresh_credentials(execution, tool, step)
    if step.undoes_id:
        # Approving the call covered its compensation.
        return Clearance()

    is_simulated = execution.task.simulates(tool.effect)
    if is_simulated or gate.is_another_teams(versions.cached().policy, execution.task, tool.name):
        # It will not run, so it must not get the tool's hooks to run or reserve anything.
        _pass_gate(execution, tool, step, more_reasons={})
        return None
    more_reasons: dict[str, str] = {}
    # What guards the tool that was called guards its fallback too.
    for guarded, input in {call.tool: call.input, tool: step.input}.items():
        if guarded.unique:
            more_reasons |= unique.reserve(execution, guarded, input, call.steps)
        if step.is_finished:
            return None
        # A call that people have turned down must not wait for a host that is away.
        is_checked = "check" in guarded.hooks and not (guarded.host and _is_turned_down(step))
        if is_checked and not hooks.check(execution, guarded, input, step):
            return None
    clearance = _pass_gate(execution, tool, step, more_reasons)
    if clearance:
        _wait_behind_older_calls(execution, step, clearance)
    return clearance


def _is_turned_down(step: Step) -> bool:
    approval = approvals.latest_request(step)
    return approval is not None and approval.status in approvals.ERROR_KINDS


def _pass_gate(
    execution: Execution, tool: Tool[..., Any], step: Step, more_reasons: dict[str, str]
) -> Clearance | None:
    # The cached policy costs no query, and admission refuses what an old one has let through.
    verdict = gate.judge(versions.cached(), CallFacts(execution.task, step, tool))
    if isinstance(tool, DeclaredTool) and tool.version != verdict.version:
        # What the tool is comes from the policy too, so the next execution starts from that.
        versions.refresh_cache()
        with execution.lock_task() as task:
            requeue(task)
    verdict.reasons |= more_reasons
    is_held = verdict.decision != "allow"
    if execution.task.simulates(tool.effect) or (execution.task.is_dry_run and is_held):
        dry_runs.simulate_call(execution, step, verdict)
        return None
    if execution.task.line_number and step.kind == StepKind.TOOL:
        return line_clearance.clear(execution, step, verdict)
    if execution.task.line_number:
        line_clearance.require_own_review(execution.task, verdict)
    if verdict.decision == "allow" and step.approval_id is None:
        return admission.clearance_for(verdict)
    return approvals.review(execution, step, verdict)


def _attempt(
    execution: Execution,
    call: Call,
    tool: Tool[..., Any],
    retry: Retry | None,
    clearance: Clearance,
    has_alternative: Callable[[], bool],
) -> None:
    """Run one attempt, or act on the reason why admission has refused it."""
    step = call.steps[-1]
    try:
        if isinstance(tool, OutsideTool):
            outside_calls.offer_or_admit(execution, tool, step, clearance)
        elif tool.host:
            body = attempts.next_event_body(execution.task, step, clearance)
            hosted_calls.offer_attempt(execution, tool, step, clearance, body)
        else:
            if isinstance(tool, worker_affinity.NeedsOneWorker):
                worker_affinity.hand_over_if_needed(execution, tool)
            attempts.run_attempt(execution, tool, step, retry, clearance)
    except admission.TaskStopped:
        with execution.lock_task() as task:
            requeue(task)
    except admission.Halted:
        with execution.lock_task() as task:
            park_for_kill_switch(task, step, is_cleared=True)
    except admission.WouldRepeat:
        unknown_outcomes.stop_repeat(execution, call.steps)
    except admission.PolicyChanged:
        versions.refresh_cache()
    except admission.BreakerOpen as refusal:
        _wait_for_breaker(execution, step, int(refusal.args[0]), has_alternative)
    except admission.LimitFull as refusal:
        _wait_for_limit(execution, step, clearance, refusal.args[0])


def end_interrupted_attempt(
    execution: Execution, tool: Tool[..., Any], step: Step, retry: Retry | None
) -> None:
    """End the attempt that an earlier execution left running."""
    if isinstance(tool, OutsideTool):
        outside_calls.await_report(execution, tool, step)
    elif hosted_calls.has_running_attempt(execution.task, step):
        answer = hosted_calls.await_answer(execution, tool, step)
        attempts.end_earlier_attempt(execution, tool, step, retry, answer)
        hosted_calls.close_attempt(execution.task, step)
    else:
        attempts.abandon(execution, tool, step, retry)


def _wait_for_retry(execution: Execution, tool: Tool[..., Any], step: Step) -> bool:
    """Park the task until its retry is due. Returns False if a retry has turned out unsafe."""
    with execution.lock_task() as task:
        moment = now()
        if not unknown_outcomes.is_safe_to_repeat(tool, step, moment):
            steps.mark_unknown(task, step)
            return False
        if step.due_at and step.due_at > moment:
            note = WaitingNote.RETRY(number=step.tries + 1, tool=step.tool, error=step.error)
            park(task, WaitingFor.TIMER, note, until=step.due_at)
    return True


def check_against_code(execution: Execution, tool: Tool[..., Any], step: Step) -> None:
    """Validate a stored step's arguments again, because the tool may have changed since."""
    with execution.decoding(WaitingNote.ARGUMENTS_DO_NOT_FIT, step=step):
        input = tool.signature.input(deepcopy(step.input))
    if step.tries == 0 and not step.undoes_id:
        steps.set_call(step, tool, input)
    elif (digest(input), tool.effect) != (digest(step.input), step.effect):
        execution.wait_for_code(WaitingNote.TOOL_CHANGED(tool=step.tool, step=step), step.position)


def _wait_for_breaker(
    execution: Execution, step: Step, breaker_id: int, has_alternative: Callable[[], bool]
) -> None:
    """Fail the step if its call can do without it, and otherwise park the task."""
    with execution.lock_or_requeue() as task:
        if (breaker := breakers.open_breakers().filter(pk=breaker_id).first()) is None:
            return
        if breaker.scope == Scope.TOOL and not step.may_have_happened() and has_alternative():
            why = ErrorText.TOOLS_BREAKER_IS_OPEN(tool=breaker.name, reason=breaker.reason)
            steps.fail(task, step, ErrorKind.BREAKER_OPEN, why)
            return
        held_tasks.place_at_breaker(task, breaker.pk)
        note = WaitingNote.BREAKER_OPEN(
            **describe_held_step(step),
            scope=SCOPES[breaker.scope](),
            name=breaker.name,
            reason=breaker.reason,
        )
        park(task, WaitingFor.BREAKER, note)


def _wait_behind_older_calls(execution: Execution, step: Step, clearance: Clearance) -> None:
    """Park the task if older calls already wait for one of its limits."""
    for check in clearance.limit_checks:
        # A limit on concurrent calls keeps no order. Each call costs one, so none can starve, and
        # waiting for the clock would only slow them.
        has_queue = check.limit.over == "wait" and check.limit.per
        if has_queue and held_tasks.is_queue_ahead(execution.task, check):
            _wait_for_limit(execution, step, clearance, check.limit.name)


def _wait_for_limit(execution: Execution, step: Step, clearance: Clearance, name: str) -> None:
    """Park the task for a limit with `over: wait`. The gate itself deals with the other kinds."""
    check = next(each for each in clearance.limit_checks if each.limit.name == name)
    if check.limit.over == "wait":
        with execution.lock_or_requeue() as task:
            held_tasks.place_at_limit(task, check, clearance.policy_version)
            size = limits.describe_limit(check.limit)
            note = WaitingNote.LIMIT_USED_UP(**describe_held_step(step), name=name, size=size)
            park(task, WaitingFor.LIMIT, note)
