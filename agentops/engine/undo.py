"""Runs the compensations of a task and its descendants, the latest effect first."""

from typing import Any

from agentops.engine import steps, unique
from agentops.engine.recovery import Call
from agentops.engine.turn import Turn
from agentops.guards import uses
from agentops.guards.models import Fate
from agentops.sdk.run import Blocks
from agentops.sdk.tools import Tool
from agentops.tasks import calls, events, family
from agentops.tasks.models import State, Step, StepKind, Task


def roll_back(turn: Turn, children: list[Task]) -> dict[int, str]:
    """Returns why each effect that is left was left, by the id of its step."""
    tasks = {task.pk: task for task in (turn.task, *children)}
    changes = family.changes(list(tasks.values()))
    if any(step.is_repeat for step in changes):
        with turn.advancing():
            unique.let_go(list(tasks.values()))
    # A child may have undone its own effects already, or have tried to.
    by_children = {s.undoes_id: s for s in changes if s.undoes_id and s.task_id != turn.task.pk}
    begun = {call[0].undoes_id: call for call in calls.grouped(turn.steps)}
    kept = {}
    for effect in reversed([step for step in changes if step.had_effect]):
        if effect.position < tasks[effect.task_id].committed_at:
            outcome: Step | str = "It came before a commit."
        elif effect.pk in by_children:
            outcome = by_children[effect.pk]
        elif effect.pk in begun:
            outcome = _conclude(turn, begun[effect.pk])
        else:
            outcome = _obstacle(turn, effect) or _undo(turn, effect)
        if isinstance(outcome, str):
            kept[effect.pk] = outcome
        elif not outcome.succeeded:
            kept[effect.pk] = f"Undoing it failed with {outcome.error}"
    return kept


def settle(call: list[Step]) -> None:
    """A call of a compensation is over."""
    effect = Step.objects.defer("input", "output").get(pk=call[0].undoes_id or 0)
    unique.settle_undoing(effect, call[-1].succeeded)
    if call[-1].succeeded:
        uses.settle(effect, Fate.UNDONE)


def _obstacle(turn: Turn, effect: Step) -> str | None:
    if effect.kind == StepKind.ESCALATION:
        return f"{effect.note} Only they know what there is to undo."
    tool = turn.tool(effect.tool)
    if tool.compensation is None:
        return f"{tool.name} {'is irreversible' if tool.irreversible else 'has no compensation'}."
    return "Its result was lost, and its compensation needs that." if effect.error else None


def _undo(turn: Turn, effect: Step) -> Step | str:
    compensation = turn.tool(f"{effect.tool}.undo")
    effect.refresh_from_db(fields=["input", "output"])
    with turn.fitting(f"{effect} no longer fits its compensation"):
        input = _input(compensation, effect)
    with turn.advancing() as task:
        if reliant := unique.hold_for_undoing(effect):
            return f"Task {str(reliant)[:8]} was given its result, and counts on it."
        step = turn.add_step(kind=StepKind.UNDO, undoes=effect, tool=compensation.name)
        steps.aim(step, compensation, input)
        step.summary, step.amount = f"Undo: {effect.summary}", effect.amount
        steps.save(step)
        _enter_rolling_back(task)
    return _conclude(turn, [step])


def _input(compensation: Tool[..., Any], effect: Step) -> dict[str, Any]:
    signature = compensation.signature
    result = next(iter(signature.parameters))
    return signature.input(signature.taken_from(effect.input) | {result: effect.output})


def _enter_rolling_back(task: Task) -> None:
    if task.state != State.ROLLING_BACK:
        task.give_up()
        task.roll_back()
        task.save(update_fields=["state", "waiting_for", "waiting_note"])
        events.record(task, "task.rolling_back", {})


def _conclude(turn: Turn, call: list[Step]) -> Step:
    if call[-1] is turn.steps[-1]:
        Call(turn, turn.tool(call[0].tool), call, Blocks(escalating=True)).conclude()
        with turn.lease.holding():
            settle(call)
    return call[-1]
