"""Carries out a cancel or a failure.

Such a task first gets an `Ending` (see `tasks.endings`). Its workflow then runs no more, and
`carry_out` works from its stored steps alone:

1. It closes the last call, and finds out whether that happened if it may have.
2. It waits for the children that are being stopped.
3. It undoes the effects, if the ending asks for that.
4. It stores the final state and the report.
"""

from typing import NoReturn

from agentops.engine import (
    approvals,
    compensation,
    escalations,
    step_runner,
    steps,
    unique,
    unknown_outcomes,
)
from agentops.engine.batches import batch_step
from agentops.engine.completion import save_as_final
from agentops.engine.execution import Execution, Unwind, park
from agentops.tasks import family, report
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import (
    ErrorKind,
    State,
    Step,
    StepStatus,
    Task,
    WaitingFor,
    group_by_call,
    load_steps,
    lock_task,
)
from agentops.tasks.wording import ReportLine, WaitingNote, Withdrawal
from approvals import requests
from approvals.models import Status


def carry_out(execution: Execution) -> NoReturn:
    """Carry out the task's ending, from its last call to its final state."""
    undoes = execution.task.undoes
    if calls := group_by_call(execution.steps):
        is_compensation = calls[-1][0].undoes_id is not None
        # A compensation that is under way goes on, for as long as the ending undoes.
        if not (is_compensation and undoes):
            _close_last_call(execution, calls[-1])

    descendants = _wait_for_children(execution)
    undone_too = family.undone_with(execution.task, descendants)
    # For each effect that the rollback leaves, by the id of its step: the reason.
    kept: dict[int, str] = {}
    if undoes:
        kept = compensation.roll_back(execution, undone_too)
        others = list({*descendants} - {*undone_too})
        kept |= {step.pk: ReportLine.KEPT_WITH_ITS_TASK() for step in family.effect_steps(others)}

    with execution.lock_or_requeue(with_ancestors=True) as task:
        _move_to_final_state(task, family.effect_steps([task, *descendants]))
        # The workflow leaves its own notes only if it ran to its end.
        task.degraded = task.degraded or [
            note for call in group_by_call(execution.steps) for note in report.degraded_notes(call)
        ]
        save_as_final(task, execution.steps, kept)
        if any(step.undoes_id for step in execution.steps):
            _rewrite_reports(undone_too, kept)
    raise Unwind


def _close_last_call(execution: Execution, call_steps: list[Step]) -> None:
    """Finish the call without a further attempt. What may have happened has to be found out."""
    step = call_steps[-1]
    while not step.is_finished:
        if step.status == StepStatus.RUNNING:
            tool = execution.find_tool(step.tool)
            step_runner.end_interrupted_attempt(execution, tool, step, None)
        elif step.status == StepStatus.UNKNOWN:
            if unknown_outcomes.is_left_unknown(tool := execution.find_tool(step.tool), step):
                return
            unknown_outcomes.resolve(execution, tool, step, None)
        else:
            with execution.lock_task() as task:
                if not unknown_outcomes.take_late_success(task, call_steps):
                    _drop_pending_step(task, step)
    with execution.lock_task():
        if step.undoes_id:
            compensation.finish(call_steps)
        else:
            unique.finish(call_steps)


def _drop_pending_step(task: Task, step: Step) -> None:
    if step.approval_id:
        requests.withdraw(step.approval_id, Withdrawal.ITS_TASK_IS_ENDING())
    if step.is_batch and not step.is_simulated:
        batch_step.close(task, step)
    if step.may_have_happened():
        steps.mark_unknown(task, step)
    elif (approval := approvals.latest_request(step)) and approval.status == Status.EXPIRED:
        steps.fail(task, step, ErrorKind.EXPIRED, approvals.NOBODY_DECIDED)
    # A result that a person has supplied counts even if the task has been cancelled since.
    elif not escalations.take_supplied_result(task, step):
        steps.fail(task, step, ErrorKind.STOPPED, ErrorText.TASK_ENDED_FIRST())


def _wait_for_children(execution: Execution) -> list[Task]:
    """Park while any descendant is still being stopped, and then return them all."""
    with execution.lock_task() as task:
        descendants = family.descendants(task)
        if any(child.ending and not child.is_final for child in descendants):
            park(task, WaitingFor.CHILDREN, WaitingNote.CHILDREN_STOPPING())
    return descendants


def _move_to_final_state(task: Task, effect_steps: list[Step]) -> None:
    effects = {step.pk for step in effect_steps if step.had_effect}
    undone = {step.undoes_id for step in effect_steps if step.succeeded}
    task.move_to_error()
    if task.ends_as_cancelled:
        task.cancel()
    elif effects and effects <= undone:
        if task.state != State.ROLLING_BACK:
            task.roll_back()
        task.finish_rollback()
    else:
        task.fail()


def _rewrite_reports(children: list[Task], kept: dict[int, str]) -> None:
    """Write the children's reports again, because they still list the effects that were undone."""
    for child in children:
        child = lock_task(child.pk)
        report.write(child, load_steps(child.steps.all()), kept)
        child.save(update_fields=["report"])
