"""Brings one step of a tool to its checkpoint, or parks the task on the way."""

from copy import deepcopy
from typing import Any

from agentops.engine import attempts, hooks, outcomes, review, steps, unique
from agentops.engine.turn import Turn
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks.models import Step, StepStatus


def finish(
    turn: Turn, call: list[Step], tool: Tool[..., Any], called: Tool[..., Any], retry: Retry | None
) -> None:
    """The step is the call's last. Its tool is the one that was `called`, or a fallback of it."""
    step, retry = call[-1], retry or tool.retry
    while not step.is_finished:
        if step.status == StepStatus.RUNNING:
            attempts.give_up(turn, tool, step, retry)
        elif step.status == StepStatus.UNKNOWN:
            outcomes.settle(turn, tool, step, retry)
        elif (approved_by := _clear(turn, call, tool, called)) is not None:
            attempts.attempt(turn, tool, step, retry, approved_by)


def _clear(
    turn: Turn, call: list[Step], tool: Tool[..., Any], called: Tool[..., Any]
) -> list[str] | None:
    """Who approved the step, if it may be attempted now. None if its status has changed."""
    step = call[-1]
    if (step.tries or step.due_at) and not outcomes.may_retry(turn, tool, step):
        return None
    if step.pk:
        _aim_again(turn, tool, step)
    hooks.refresh(turn, tool, step)
    if step.undoes_id:
        # Approving the call covered its compensation.
        return []
    reasons = []
    # What guards the tool that was called guards its fallback too.
    for guarded, input in {called: call[0].input, tool: step.input}.items():
        reasons += unique.claim(turn, guarded, input, call)
        if step.is_finished or not hooks.check(turn, guarded, input, step):
            return None
    return review.clear(turn.lease, tool, step, reasons)


def _aim_again(turn: Turn, tool: Tool[..., Any], step: Step) -> None:
    """Check a stored call against the code of today."""
    with turn.fitting(f"The arguments of {step} no longer fit the tool"):
        input = tool.signature.input(deepcopy(step.input))
    if step.tries == 0 and not step.undoes_id:
        steps.aim(step, tool, input)
    elif (digest(input), tool.effect) != (digest(step.input), step.effect):
        turn.wait_for_code(f"{step.tool} has changed since {step} was first tried.")
