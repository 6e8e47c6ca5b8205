"""Brings a task to its final state: it completes, fails or is cancelled.

A task that fails or is cancelled first gets an `Ending` (see `tasks.actions`). Its workflow then
runs no more, and `cancel_or_fail` works from its stored steps alone:

1. It closes the last call, and finds out whether that happened if it may have.
2. It waits for the children that are being stopped.
3. It undoes the effects, if the ending asks for that.
4. It stores the final state and the report.
"""

from collections.abc import Mapping
from datetime import datetime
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
from agentops.engine.execution import RELEASED_FIELDS, Execution, Unwind, park
from agentops.guards import breakers
from agentops.health import traits
from agentops.sdk.values import Json
from agentops.tasks import audit_events, family, optimistic_writes, report
from agentops.tasks.models import (
    ErrorKind,
    State,
    Step,
    StepStatus,
    Task,
    WaitingFor,
    group_by_call,
    lock_task,
)
from agentops.tasks.queue import wake
from agentops.tasks.wording import ReportLine, WaitingNote
from approvals import requests
from approvals.models import Status
from audit import trail
from audit.now import now

FINAL_FIELDS = [*RELEASED_FIELDS, *traits.FIELDS, "result", "degraded", "report", "finished_at"]
# Nobody has stopped the task, it has no parent to wake, and no breaker is waiting to hear of it.
NEEDS_NO_LOCK = """
    lease_expires_at IS NOT NULL AND pause = '' AND ending = '' AND parent_id IS NULL
    AND NOT EXISTS (
        SELECT FROM guards_breaker
        WHERE (scope, name) = ('workflow', task.workflow) AND failures > 0
    )
"""


def complete(execution: Execution, result: Json, degraded: list[str]) -> NoReturn:
    """Store the result of a workflow that has returned."""

    def mark_completed(task: Task) -> None:
        task.degraded = degraded
        task.proceed()
        task.complete(result)

    # Most tasks need no lock. A parent does, or its report could miss a child that is ending.
    is_parent = any(step.spawns for step in execution.steps)
    snapshot = None if is_parent else optimistic_writes.read(execution.task.pk, NEEDS_NO_LOCK)
    if snapshot and snapshot.meets_condition and snapshot.task.fence == execution.task.fence:
        mark_completed(execution.with_local_state(snapshot.task))
        event = _fill_in_final_fields(snapshot.task, execution.steps, snapshot.at)
        if optimistic_writes.write(snapshot, FINAL_FIELDS, [event]):
            raise Unwind
    with execution.lock_unless_stopped(with_ancestors=bool(execution.task.parent_id)) as task:
        mark_completed(task)
        _save_as_final(task, execution.steps)
    raise Unwind


def cancel_or_fail(execution: Execution) -> NoReturn:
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
        others = [child for child in descendants if child not in undone_too]
        kept |= {step.pk: ReportLine.KEPT_WITH_ITS_TASK() for step in family.effect_steps(others)}

    with execution.lock_unless_stopped(with_ancestors=True) as task:
        _move_to_final_state(task, family.effect_steps([task, *descendants]))
        # The workflow leaves its own notes only if it ran to its end.
        task.degraded = task.degraded or [
            note for call in group_by_call(execution.steps) for note in report.degraded_notes(call)
        ]
        _save_as_final(task, execution.steps, kept)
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
            unknown_outcomes.resolve(execution, execution.find_tool(step.tool), step, None)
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
        requests.withdraw(step.approval_id, "The task is ending.")
    if step.may_have_happened():
        steps.mark_unknown(task, step)
    elif (approval := approvals.latest_request(step)) and approval.status == Status.EXPIRED:
        steps.fail(task, step, ErrorKind.EXPIRED, approvals.NOBODY_DECIDED)
    # A result that a person has supplied counts even if the task has been cancelled since.
    elif not escalations.take_supplied_result(task, step):
        steps.fail(task, step, ErrorKind.STOPPED, "the task ended first")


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
    task.give_up()
    if task.is_cancelled:
        task.cancel()
    elif effects and effects <= undone:
        if task.state != State.ROLLING_BACK:
            task.roll_back()
        task.finish_rollback()
    else:
        task.fail()


def _save_as_final(task: Task, steps: list[Step], kept: Mapping[int, str] | None = None) -> None:
    """Store a task that is in its final state, and wake its ancestors, which must be locked."""
    event = _fill_in_final_fields(task, steps, now(), kept)
    breakers.count_task(task)
    task.save(update_fields=FINAL_FIELDS)
    trail.insert(event)
    if task.parent_id:
        audit_events.store_secrets(task)
        # One that is not yet waiting will see this when it gets its own lock.
        waiting = Task.objects.filter(waiting_for=WaitingFor.CHILDREN)
        for ancestor in waiting.filter(pk__in=family.ancestor_ids(task.pk)):
            wake(ancestor)


def _fill_in_final_fields(
    task: Task, steps: list[Step], at: datetime, kept: Mapping[int, str] | None = None
) -> trail.EventRow:
    """Give the task its report and its figures, let its lease go, and return its last event."""
    report.write(task, steps, kept)
    traits.summarize(task, steps)
    task.finished_at = at
    task.lease_expires_at = task.wake_at = task.sent_at = None
    body = {"result": task.result} if task.state == State.COMPLETED else {"error": task.error}
    body |= {"degraded": list(map(str, task.degraded)), "is_child": bool(task.parent_id)}
    return audit_events.event_row(task, f"task.{task.state}", body)


def _rewrite_reports(children: list[Task], kept: dict[int, str]) -> None:
    """Write the children's reports again, because they still list the effects that were undone."""
    for child in children:
        child = lock_task(child.pk)
        report.write(child, list(child.steps.order_by("position")), kept)
        child.save(update_fields=["report"])
