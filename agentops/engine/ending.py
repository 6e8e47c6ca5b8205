"""Carries out a task's ending: settle its last call, wait for its children, undo, and finish."""

from typing import NoReturn

from agentops.engine import (
    escalations,
    finishing,
    outcomes,
    parking,
    review,
    steps,
    undo,
    unique,
)
from agentops.engine.leases import Unwind
from agentops.engine.turn import Turn
from agentops.tasks import calls, family, report
from agentops.tasks.models import State, Step, StepStatus, Task, WaitingFor
from agentops.tasks.waking import lock
from approvals import requests
from approvals.models import Status


def carry_out(turn: Turn) -> NoReturn:
    for call in calls.grouped(turn.steps)[-1:]:
        if not (call[0].undoes_id and turn.task.undoes):
            _cut_short(turn, call)
    descendants = _wait_for_children(turn)
    revocable = family.revocable(turn.task, descendants)
    kept = undo.roll_back(turn, revocable) if turn.task.undoes else {}
    if turn.task.undoes:
        kept |= _left_alone([child for child in descendants if child not in revocable])

    with turn.advancing(with_ancestors=True) as task:
        _reach_final_state(task, family.changes([task, *descendants]))
        made = calls.grouped(turn.steps)
        # The workflow leaves its own notes only if it ran to its end.
        task.degraded = task.degraded or [note for call in made for note in calls.shortfall(call)]
        parking.finish(task, turn.steps, kept)
        if any(step.undoes_id for step in turn.steps):
            _correct_reports(revocable, kept)
    raise Unwind


def _cut_short(turn: Turn, call: list[Step]) -> None:
    """Nothing more is attempted, but what may have happened has to be known."""
    step = call[-1]
    while not step.is_finished:
        if step.status == StepStatus.RUNNING:
            finishing.end_attempt(turn, turn.tool(step.tool), step, None)
        elif step.status == StepStatus.UNKNOWN:
            outcomes.settle(turn, turn.tool(step.tool), step, None)
        else:
            with turn.lease.holding() as task:
                if not outcomes.take_late_success(task, call):
                    _drop(task, step)
    with turn.lease.holding():
        (undo.settle if step.undoes_id else unique.settle)(call)


def _drop(task: Task, step: Step) -> None:
    if step.approval_id:
        requests.withdraw(step.approval_id, "The task is ending.")
    if step.may_have_happened():
        steps.doubt(task, step)
    elif (approval := review.current(step)) and approval.status == Status.EXPIRED:
        steps.fail(task, step, "Expired", review.UNDECIDED)
    elif not escalations.take_supplied(task, step):
        steps.fail(task, step, "Stopped", "the task ended first")


def _wait_for_children(turn: Turn) -> list[Task]:
    with turn.lease.holding() as task:
        descendants = family.descendants(task)
        if any(child.ending and not child.is_final for child in descendants):
            parking.park(task, WaitingFor.CHILDREN, "Its children are being stopped.")
    return descendants


def _left_alone(children: list[Task]) -> dict[int, str]:
    why = "Its task was spawned before a commit, or ended without undoing."
    return {step.pk: why for step in family.changes(children)}


def _reach_final_state(task: Task, changes: list[Step]) -> None:
    effects = {step.pk for step in changes if step.had_effect}
    undone = {step.undoes_id for step in changes if step.succeeded}
    task.give_up()
    if task.is_cancelled:
        task.cancel()
    elif effects and effects <= undone:
        if task.state != State.ROLLING_BACK:
            task.roll_back()
        task.finish_rollback()
    else:
        task.fail()


def _correct_reports(children: list[Task], kept: dict[int, str]) -> None:
    """They were written while the children's effects still stood."""
    for child in children:
        child = lock(child.pk)
        report.write(child, list(child.steps.order_by("position")), kept)
        child.save(update_fields=["report"])
