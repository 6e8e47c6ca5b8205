"""Runs a tool's `check`, `verify` and `refresh` hooks.

A hook is no attempt, and must have no effect. None runs while the kill switch is tripped.
"""

import time
from collections.abc import Callable
from copy import deepcopy
from datetime import timedelta
from typing import Any

from agentops.engine import hosted_calls, retries, steps, tool_threads
from agentops.engine.execution import Execution, park_for_kill_switch
from agentops.engine.tool_threads import Answer, Invocation
from agentops.guards import kill_switch
from agentops.sdk.errors import Permanent, Unstorable
from agentops.sdk.retry import Fault, classify
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Json
from agentops.tasks import audit_events, errors
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import ErrorKind, Step, StepStatus
from agentops.tasks.wording import WaitingNote, Withdrawal
from approvals import requests
from audit.messages import cleaned
from audit.now import now
from audit.text import storable


def check(execution: Execution, tool: Tool[..., Any], input: dict[str, Json], step: Step) -> bool:
    """Run the tool's precondition, and return whether it is certain that it holds.

    If it does not hold, the step fails. If the hook cannot answer, the step is tried again later.
    """
    answer = _run(execution, tool, "check", input, step)
    if answer.returned and answer.output:
        # Clears what an earlier check that could not answer has left.
        step.error = step.error if step.error_kind else ""
        return True
    error = answer.error or Permanent(ErrorText.CHECK_DOES_NOT_HOLD(tool=tool.name))
    described = errors.describe(error)
    step.failed_checks += 1
    wait = retries.choose_wait([classify(error)] * step.failed_checks, tool.retry, error)
    with execution.lock_task() as task:
        if wait is not None:
            step.due_at = now() + wait
            step.error = cleaned(ErrorText.CHECK_RAISED(cause=described), storable)
            steps.save(step)
            body = steps.event_body(step) | {"error": described}
            audit_events.record(task, "step.unchecked", body, tool=step.tool)
        elif step.may_have_happened():
            # The check may be failing just because the first attempt worked.
            steps.mark_unknown(task, step)
        else:
            if step.approval_id:
                requests.withdraw(step.approval_id, Withdrawal.PRECONDITION_GONE())
            message = errors.masked_text_of(error) if isinstance(error, Permanent) else described
            steps.fail(task, step, ErrorKind.CHECK_FAILED, message)
    return False


def verify(execution: Execution, tool: Tool[..., Any], step: Step) -> Answer | None:
    """Ask the tool's `verify` whether the step happened. Returns None if it has no such hook."""
    return _run(execution, tool, "verify", step.input, step) if "verify" in tool.hooks else None


def refresh_credentials(execution: Execution, tool: Tool[..., Any], step: Step) -> None:
    """Run the tool's `refresh` if the last attempt's credentials were refused.

    Its error is not kept: if it fails, the next attempt is refused too, and says so.
    """
    owner = tool.compensates if tool.compensates and "refresh" not in tool.hooks else tool
    if "refresh" in owner.hooks and step.faults[-1:] == [Fault.CREDENTIALS]:
        _run(execution, owner, "refresh", None, step)


def _run(
    execution: Execution, tool: Tool[..., Any], kind: str, input: dict[str, Json] | None, step: Step
) -> Answer:
    hook = tool.hooks[kind]
    # `verify` is about the attempt that was made, and the others are about the next one.
    number = step.tries if step.status == StepStatus.UNKNOWN else step.tries + 1
    encode = _encoder(tool, kind)
    if tool.host:
        return hosted_calls.ask_hook(execution, tool, kind, input, step, number, encode)
    with execution.lock_or_requeue() as task:
        if kill_switch.current():
            park_for_kill_switch(task, step, is_cleared=False)
        deadline = now() + timedelta(seconds=tool.timeout)
    with execution.decoding(WaitingNote.ARGUMENTS_DO_NOT_FIT, step=step):
        arguments = {} if input is None else hook.taken_from(tool.signature.decode(deepcopy(input)))
    return tool_threads.call(
        Invocation(hook.owner, hook.fn, arguments, tool.timeout, encode),
        steps.current_step(execution.task, step, number, deadline),
        time.monotonic() + tool.timeout,
    )


def _encoder(tool: Tool[..., Any], kind: str) -> Callable[[Any], Json]:
    """Return the function that turns what a hook returns into its answer."""

    def encode_result(value: Any) -> Json:
        # A lookup that found nothing must not pass for a call that happened.
        if value is None and tool.signature.codecs["return"] is UNTYPED:
            raise Unstorable(f"it is None, and {tool.name} does not say that it returns None")
        # A host's value is JSON already.
        return (tool.signature.accept_result if tool.host else tool.signature.encode_result)(value)

    def holds(value: Any) -> bool:
        return value is None or bool(value)

    return encode_result if kind == "verify" else holds
