"""Undoes the effects of a task and its descendants, the latest first.

Each compensation is an ordinary call, with its own step, retries and checkpoint. So a rollback
that is interrupted goes on where it was. One that fails is escalated to an operator.
"""

from typing import Any

from agentops.engine import calls, steps, unique
from agentops.engine.batches import dispatch
from agentops.engine.execution import Execution
from agentops.engine.steps import Call
from agentops.guards import limits
from agentops.guards.models import UseOutcome
from agentops.sdk.run import Blocks
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.tasks import audit_events, family, undo_rules
from agentops.tasks.call_states import CallState
from agentops.tasks.models import State, Step, StepKind, Task, group_by_call
from agentops.tasks.wording import ReportLine, Summary, WaitingNote


def roll_back(execution: Execution, children: list[Task]) -> dict[int, str]:
    """Undo what can be undone. Returns why each other effect stays, by the id of its step."""
    tasks = {task.pk: task for task in (execution.task, *children)}
    effect_steps = family.effect_steps(list(tasks.values()))
    if any(step.is_repeat for step in effect_steps):
        with execution.lock_or_requeue():
            unique.drop_repeats(list(tasks.values()))
    # A child may have undone its own effects already, or have tried to.
    by_children = {
        step.undoes_id: step
        for step in effect_steps
        if step.undoes_id and step.task_id != execution.task.pk
    }
    begun = {call[0].undoes_id: call for call in group_by_call(execution.steps)}
    kept = {}
    for effect in reversed([step for step in effect_steps if step.had_effect]):
        # Either the last step of its compensation, or the reason why it has none.
        outcome: Step | str
        if undo_rules.is_committed(effect, tasks[effect.task_id]):
            outcome = ReportLine.KEPT_BY_COMMIT()
        elif effect.pk in by_children:
            outcome = by_children[effect.pk]
        elif effect.pk in begun:
            outcome = _run(execution, begun[effect.pk])
        else:
            outcome = _why_not_undoable(execution, effect) or _undo(execution, effect)
        if isinstance(outcome, str):
            kept[effect.pk] = outcome
        elif not outcome.succeeded:
            kept[effect.pk] = ReportLine.UNDOING_FAILED(error=outcome.error)
    return kept


def finish(call_steps: list[Step]) -> None:
    """Tell `unique`, the limits and any batch how the call of a compensation has ended."""
    effect = Step.objects.defer("input", "output").get(pk=call_steps[0].undoes_id or 0)
    unique.finish_undoing(effect, call_steps[-1].succeeded)
    if call_steps[-1].succeeded:
        limits.set_use_outcome(effect, UseOutcome.UNDONE)
    state = CallState.UNDONE if call_steps[-1].succeeded else CallState.UNDO_FAILED
    dispatch.note_call_state(effect.task_id, state)


def _why_not_undoable(execution: Execution, effect: Step) -> str | None:
    # A result that a person has supplied stays whether or not this worker knows the tool.
    return undo_rules.why_supplied_stays(effect) or undo_rules.why_not_undoable(
        effect, execution.find_tool(effect.tool)
    )


def _undo(execution: Execution, effect: Step) -> Step | str:
    """Start the effect's compensation. Returns its last step, or why the effect has to stay."""
    compensation = execution.find_tool(f"{effect.tool}.undo")
    effect.refresh_from_db(fields=["input", "output"])
    with execution.decoding(WaitingNote.COMPENSATION_DOES_NOT_FIT, step=effect):
        input = _input_for(compensation, effect)
    with execution.lock_or_requeue() as task:
        if other_task := unique.start_undoing(effect):
            return ReportLine.KEPT_FOR_ANOTHER_TASK(task=str(other_task)[:8])
        step = execution.add_step(kind=StepKind.UNDO, undoes=effect, tool=compensation.name)
        steps.set_call(step, compensation, input)
        step.summary, step.amount = Summary.UNDO_OF(summary=effect.summary), effect.amount
        steps.save(step)
        _mark_rolling_back(task)
    return _run(execution, [step])


def _input_for(compensation: Tool[..., Any], effect: Step) -> dict[str, Json]:
    """Return the compensation's arguments: the call's result first, and then its arguments."""
    signature = compensation.signature
    result_name = next(iter(signature.parameters))
    return signature.input(signature.taken_from(effect.input) | {result_name: effect.output})


def _mark_rolling_back(task: Task) -> None:
    if task.state != State.ROLLING_BACK:
        task.move_to_error()
        task.roll_back()
        task.save(update_fields=["state", "waiting_for", "waiting_note"])
        audit_events.record(task, "task.rolling_back", {})


def _run(execution: Execution, call_steps: list[Step]) -> Step:
    """Run a compensation's call to its end, unless it is an earlier one. Returns its last step."""
    if call_steps[-1] is execution.steps[-1]:
        tool = execution.find_tool(call_steps[0].tool)
        calls.run_call(execution, Call(tool, call_steps, Blocks(escalating=True)))
        with execution.lock_task():
            finish(call_steps)
    return call_steps[-1]
