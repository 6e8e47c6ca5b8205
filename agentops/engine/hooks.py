"""Runs a tool's `check`, `verify` and `refresh`. They are no attempts, and must have no effect."""

import time
from collections.abc import Callable
from copy import deepcopy
from datetime import timedelta
from typing import Any

from django.db import connection

from agentops.engine import calling, retries, steps
from agentops.engine.calling import Answer
from agentops.engine.turn import Turn
from agentops.guards import kill_switch
from agentops.sdk.errors import Permanent, Unstorable, describe, message_of
from agentops.sdk.faults import Fault, classify
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Json
from agentops.tasks import events
from agentops.tasks.models import Step, StepStatus, WaitingFor
from approvals import requests
from audit.now import now
from audit.text import storable


def check(turn: Turn, tool: Tool[..., Any], input: dict[str, Json], step: Step) -> bool:
    """Whether the precondition holds. If that is not certain, the step does not run."""
    if "check" not in tool.hooks:
        return True
    answer = _run(turn, tool, "check", input, step)
    if answer.returned and answer.output:
        step.error = step.error if step.error_kind else ""
        return True
    error = answer.error or Permanent(f"the check of {tool.name} does not hold")
    step.failed_checks += 1
    wait = retries.pause([classify(error)] * step.failed_checks, tool.retry, error)
    with turn.lease.holding() as task:
        if wait is not None:
            step.due_at, step.error = now() + wait, storable(f"its check raised {describe(error)}")
            steps.save(step)
            body = steps.context(step) | {"error": describe(error)}
            events.record(task, "step.unchecked", body, tool=step.tool)
        elif step.may_have_happened():
            # The check may be failing just because the first attempt worked.
            steps.doubt(task, step)
        else:
            if step.approval_id:
                requests.withdraw(step.approval_id, "The call's precondition no longer holds.")
            message = message_of(error) if isinstance(error, Permanent) else describe(error)
            steps.fail(task, step, steps.CHECK_FAILED, message)
    return False


def verify(turn: Turn, tool: Tool[..., Any], step: Step) -> Answer | None:
    return _run(turn, tool, "verify", step.input, step) if "verify" in tool.hooks else None


def refresh(turn: Turn, tool: Tool[..., Any], step: Step) -> None:
    """If it fails, the attempt that follows is refused and says so."""
    owner = tool.compensates if tool.compensates and "refresh" not in tool.hooks else tool
    if "refresh" in owner.hooks and step.faults[-1:] == [Fault.CREDENTIALS]:
        _run(turn, owner, "refresh", None, step)


def _run(
    turn: Turn, tool: Tool[..., Any], kind: str, input: dict[str, Json] | None, step: Step
) -> Answer:
    hook = tool.hooks[kind]
    with turn.advancing():
        is_halted, deadline = kill_switch.current(), now() + timedelta(seconds=tool.timeout)
    if is_halted:
        turn.park(WaitingFor.KILL_SWITCH, f"Next: {step.summary}")
    with turn.fitting(f"The arguments of {step} no longer fit the tool"):
        arguments = {} if input is None else hook.taken_from(tool.signature.decode(deepcopy(input)))
    number = step.tries + (step.status != StepStatus.UNKNOWN)
    connection.close()
    return calling.call(
        calling.Job(hook.owner, hook.fn, arguments, tool.timeout, _encoder(tool, kind)),
        steps.current(turn.task, step, number, deadline),
        time.monotonic() + tool.timeout,
    )


def _encoder(tool: Tool[..., Any], kind: str) -> Callable[[Any], Json]:
    def result(value: Any) -> Json:
        # A lookup that found nothing must not pass for a call that happened.
        if value is None and tool.signature.codecs["return"] is UNTYPED:
            raise Unstorable(f"it is None, and {tool.name} does not say that it returns None")
        return tool.signature.encode_result(value)

    return result if kind == "verify" else lambda value: value is None or bool(value)
