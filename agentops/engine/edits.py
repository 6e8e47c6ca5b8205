"""A reviewer's edit revises the request. The task's worker then takes it over into the step."""

from dataclasses import replace
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from agentops.engine import review, steps, unique
from agentops.engine.turn import Turn
from agentops.guards import uses
from agentops.guards.declared import DeclaredTool, OutsideTool
from agentops.guards.facts import Facts
from agentops.guards.gate import judge
from agentops.guards.models import Fate
from agentops.guards.policy import versions
from agentops.sdk import registry
from agentops.sdk.errors import suggest, why_invalid
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import events
from agentops.tasks.models import Step, Task
from approvals.decisions import Conflict
from approvals.models import Approval
from approvals.requests import Draft


def edited(task: Task, editor: int, args: dict[str, Json] | None, approval: Approval) -> Draft:
    """The request as it would be with these arguments. Those left out keep their values."""
    if (tool := registry.tool_of(task.workflow, approval.tool)) is None:
        raise Conflict(
            f"This server has no tool named {approval.tool!r} to check the edit against."
        )
    step = task.steps.get(position=approval.subject["step"])
    if step.may_have_happened():
        raise Conflict("An earlier attempt may have happened, so the call cannot be changed.")
    before = approval.subject["args"]
    # Nothing here knows which other arguments its function would take.
    for name in (args or {}).keys() - before.keys() if isinstance(tool, OutsideTool) else ():
        raise ValidationError(f"The call has no argument {name!r}. {suggest(name, before)}")
    try:
        input = tool.signature.input(tool.signature.taken_from(before) | (args or {}))
    except Exception as error:  # Also the app's own validators.
        raise ValidationError(why_invalid(error)) from None
    if not args or digest(input) == digest(before):
        raise ValidationError("The edit changes no argument.")

    # The step keeps its key here, so that its own earlier use is not counted against it.
    steps.set_input(step, tool, input)
    step.edits = approval.subject["edits"] + 1
    verdict = judge(versions.current(), Facts(task, step, tool))
    if verdict.denials:
        raise ValidationError(["The edited call would be denied.", *verdict.denials.values()])
    draft = review.draft_of(task, verdict)
    events.remember(task)
    is_weighty = tool.amount is not None or tool.irreversible or tool.steers
    is_weighty |= isinstance(tool, DeclaredTool) and tool.is_undeclared
    if is_weighty and not settings.AGENTOPS_SINGLE_PERSON:
        return replace(draft, makers=[*draft.makers, editor])
    return draft


def adopt(turn: Turn, tool: Tool[..., Any], call: list[Step]) -> None:
    step = call[-1]
    approval = review.current(step)
    if approval is None or approval.subject["edits"] == step.edits:
        return
    with turn.advancing() as task:
        # What was claimed and counted was another call.
        unique.give_up(call)
        uses.settle(step, Fate.FREED)
        steps.aim(step, tool, approval.subject["args"])
        step.edits, step.makers = approval.subject["edits"], approval.makers
        steps.save(step)
        if tool.steers:
            task.makers = turn.task.makers = sorted({*task.makers, *step.makers})
            task.save(update_fields=["makers"])
