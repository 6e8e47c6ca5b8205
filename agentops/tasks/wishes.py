"""Pausing, resuming and ending a task. These record the wish; the task's worker carries it out."""

from uuid import UUID

from django.db import transaction

from agentops.accounts.callers import Caller, Permission
from agentops.tasks import events, family
from agentops.tasks.models import Ending, Task
from agentops.tasks.reasons import checked_reason, signed
from agentops.tasks.waking import lock, wake
from approvals import requests
from approvals.decisions import Conflict
from approvals.models import Approval, Status

JOIN_RAN_OUT = "It did not finish before its join ran out."


@transaction.atomic
def pause(caller: Caller, task_id: UUID, reason: str = "") -> None:
    """Once this returns, no attempt of the task or of a descendant is admitted."""
    caller.require(Permission.OPERATE)
    reason = checked_reason(reason, required=False)
    task = _lock_open(task_id)
    if task.ending:
        raise Conflict("The task is already ending. Only the kill switch holds its undoing.")
    for each in (task, *family.descendants(task, locked=True)):
        if not (each.is_final or each.ending or each.pause):
            set_pause(each, signed("Paused", caller, reason))
            events.record(each, "task.paused", {"reason": reason}, actor=caller.actor)


@transaction.atomic
def resume(caller: Caller, task_id: UUID, reason: str = "") -> None:
    caller.require(Permission.OPERATE)
    reason = checked_reason(reason, required=False)
    task = _lock_open(task_id)
    for each in (task, *family.descendants(task, locked=True)):
        if each.pause:
            set_pause(each, "")
            events.record(each, "task.resumed", {"reason": reason}, actor=caller.actor)


@transaction.atomic
def cancel(caller: Caller, task_id: UUID, reason: str = "", *, undo: bool = True) -> None:
    """Once this returns, nothing but undoing is admitted, for the task or for a descendant."""
    task = lock(task_id)
    require_control(caller, task)
    reason = checked_reason(reason, required=False)
    ending = Ending.CANCEL_AND_UNDO if undo else Ending.CANCEL
    if task.ending == ending:
        return
    _require_open(task)
    if not may_cancel(caller, task):
        caller.require(Permission.OPERATE)
    body = {"reason": reason, "rollback": undo}
    events.record(task, "task.cancel_requested", body, actor=caller.actor)
    task.pause = ""
    end(task, ending, signed("Cancelled", caller, reason))


def end(task: Task, ending: Ending, error: str) -> None:
    """End the workflow of a locked task, and those of the children that go with it."""
    descendants = family.descendants(task, locked=True)
    _set_ending(task, ending, error)
    revocable = family.revocable(task, descendants)
    why = f"Stopped, because {task} is ending."
    for child in descendants if task.is_cancelled else revocable:
        # Ending its parent, in this same loop, may have ended it.
        child = lock(child.pk)
        if child.is_final:
            continue
        if child.pause:
            set_pause(child, "")
        if child.ending:
            continue
        if child in revocable or not task.undoes:
            _set_ending(child, Ending.STOP, why)
        else:
            # It was spawned before a commit, and must not be left half done.
            end(child, Ending.CANCEL_AND_UNDO, why)


def set_pause(task: Task, note: str) -> None:
    task.pause = note
    task.save(update_fields=["pause"])
    wake(task)


def may_cancel(caller: Caller, task: Task) -> bool:
    # Once a task is paused or ending, what becomes of it is no longer its submitter's to say.
    is_free = not (task.ending or task.pause)
    return caller.may(Permission.OPERATE) or (is_free and _submitted(caller, task))


def require_control(caller: Caller, task: Task) -> None:
    if not _submitted(caller, task):
        caller.require(Permission.OPERATE)


def _submitted(caller: Caller, task: Task) -> bool:
    return caller.user is not None and caller.user.pk == task.submitted_by_id


def _lock_open(task_id: UUID) -> Task:
    task = lock(task_id)
    _require_open(task)
    return task


def _require_open(task: Task) -> None:
    if task.is_final:
        raise Conflict(f"The task has already ended: it is {task.get_state_display().lower()}.")


def _set_ending(task: Task, ending: Ending, error: str) -> None:
    task.ending, task.error = ending, error
    task.save(update_fields=["ending", "error", "pause"])
    events.record(task, "task.ending", {"ending": ending.value, "error": error})
    # Whether a call happened has to be settled all the same, and so has a failed undo.
    for approval in Approval.objects.filter(task=task.pk, status=Status.PENDING):
        if approval.kind != "outcome" and not (approval.subject["is_undo"] and task.undoes):
            requests.withdraw(approval.pk, "The task is ending.")
    wake(task)
