"""Takes one step of a tool to its checkpoint, through as many attempts as that needs."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

from agentops.engine import (
    affinity,
    attempts,
    edits,
    go_ahead,
    held,
    hooks,
    hot_path,
    outcomes,
    review,
    steps,
    unique,
)
from agentops.engine.clearance import Clearance
from agentops.engine.turn import Turn
from agentops.guards.declared import OutsideTool
from agentops.guards.policy import versions
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks.models import Step, StepStatus

if TYPE_CHECKING:
    from agentops.engine.recovery import Call


def finish(call: "Call", tool: Tool[..., Any]) -> None:
    """The step is the call's last. Its tool is the one that was called, or a fallback of it."""
    turn, step, retry = call.turn, call.steps[-1], call.blocks.retry or tool.retry
    while not step.is_finished:
        if step.status == StepStatus.RUNNING:
            end_attempt(turn, tool, step, retry)
        elif step.status == StepStatus.UNKNOWN:
            outcomes.settle(turn, tool, step, retry)
        elif clearance := _clear(call, tool):
            held.by_queue(turn, step, clearance)
            try:
                if isinstance(tool, OutsideTool):
                    go_ahead.offer(turn, tool, step, clearance)
                else:
                    affinity.hand_over_if_needed(turn, tool)
                    attempts.attempt(turn, tool, step, retry, clearance)
            except hot_path.WouldRepeat:
                outcomes.stop_repeat(turn, call.steps)
            except hot_path.Outdated:
                versions.current()
            except hot_path.Broken as broken:
                held.by_breaker(turn, step, int(broken.args[0]), call.has_a_way_round)
            except hot_path.Full as full:
                held.by_limit(turn, step, clearance, full.args[0])


def end_attempt(turn: Turn, tool: Tool[..., Any], step: Step, retry: Retry | None) -> None:
    """For a step that an earlier turn left running."""
    if isinstance(tool, OutsideTool):
        go_ahead.hear(turn, tool, step)
    else:
        attempts.give_up(turn, tool, step, retry)


def _clear(call: "Call", tool: Tool[..., Any]) -> Clearance | None:
    """None if the step may not be attempted as it stands, and has to be looked at again."""
    turn, step = call.turn, call.steps[-1]
    if outcomes.late_success_before(call.steps):
        outcomes.stop_repeat(turn, call.steps)
        return None
    if (step.tries or step.due_at) and not outcomes.may_retry(turn, tool, step):
        return None
    if step.pk:
        edits.adopt(turn, tool, call.steps)
        _aim_again(turn, tool, step)
    hooks.refresh(turn, tool, step)
    if step.undoes_id:
        # Approving the call covered its compensation.
        return Clearance()
    reasons: dict[str, str] = {}
    # What guards the tool that was called guards its fallback too.
    for guarded, input in {call.tool: call.input, tool: step.input}.items():
        reasons |= unique.claim(turn, guarded, input, call.steps)
        if step.is_finished or not hooks.check(turn, guarded, input, step):
            return None
    return review.clear(turn, tool, step, reasons)


def _aim_again(turn: Turn, tool: Tool[..., Any], step: Step) -> None:
    """Check a stored call against the code of today."""
    with turn.fitting(f"The arguments of {step} no longer fit the tool"):
        input = tool.signature.input(deepcopy(step.input))
    if step.tries == 0 and not step.undoes_id:
        steps.aim(step, tool, input)
    elif (digest(input), tool.effect) != (digest(step.input), step.effect):
        turn.wait_for_code(f"{step.tool} has changed since {step} was first tried.")
