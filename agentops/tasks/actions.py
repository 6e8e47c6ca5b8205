"""What people can do to a task: pause, resume, cancel or rerun it.

These functions only record the request and wake the task. Its worker carries it out, and
`engine.cancel_or_fail` is where a cancel takes place. `why_not` says what is allowed, except that
repeating a cancel needs only `require_control`.

Given a task that has continued as new, they act on its chain's latest task. Each returns the task
that it has acted on.
"""

from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db import models, transaction
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict
from agentops.tasks import audit_events, endings, errors, family, rerun_rules
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Ending, Task
from agentops.tasks.ownership import NOT_THEIR_TEAM, require_in_team


class Action(models.TextChoices):
    PAUSE = "pause", gettext_lazy("Pause")
    RESUME = "resume", gettext_lazy("Resume")
    CANCEL = "cancel", gettext_lazy("Cancel")
    RERUN = "rerun", gettext_lazy("Run again")


def why_not(caller: Caller, task: Task, action: Action) -> Exception | None:
    """Return the error that the action would now raise for this caller, if there is one."""
    if task.team not in caller.own_teams:
        return PermissionDenied(str(NOT_THEIR_TEAM))
    # A submitter may cancel their own task, but not once it is paused or ending.
    is_out_of_their_hands = not task.is_final and bool(task.ending or task.pause)
    is_own_cancel = action == Action.CANCEL and _is_submitter(caller, task)
    if not ((is_own_cancel and not is_out_of_their_hands) or caller.may(Permission.OPERATE)):
        return PermissionDenied(Permission.OPERATE.refusal)
    if action == Action.RERUN:
        obstacle = rerun_rules.why_not_rerun(task)
        return Conflict(obstacle) if obstacle else None
    if later := _replacement_of(task):
        refusal = gettext("Nothing was stopped. The task goes on as {task}; act on that one.")
        return Conflict(refusal.format(task=later))
    if task.continued_as_id:
        refusal = gettext("The task has continued as {task}; act on that one.")
        return Conflict(refusal.format(task=task.continued_as_id))
    if task.is_final:
        refusal = gettext("The task has already ended: it is {state}.")
        return Conflict(refusal.format(state=task.get_state_display().lower()))
    if action == Action.PAUSE and task.ending:
        return Conflict(
            gettext("The task is already ending. Only the kill switch holds its undoing.")
        )
    return None


def available(caller: Caller, task: Task) -> list[Action]:
    """Return the actions that are allowed and would change the task."""
    changes_nothing = {
        Action.PAUSE: bool(task.pause),
        Action.RESUME: not task.pause,
        Action.CANCEL: task.ending == Ending.CANCEL,
        Action.RERUN: False,
    }
    return [
        action
        for action in Action
        if not changes_nothing[action] and not why_not(caller, task, action)
    ]


@transaction.atomic
def pause(caller: Caller, task_id: UUID, reason: str = "") -> Task:
    """Pause a task and its descendants. Once this returns, none of their attempts is admitted."""
    task = family.lock_current(task_id)
    _require_allowed(caller, task, Action.PAUSE)
    reason = clean_reason(reason, required=False)
    for member in (task, *family.descendants(task, locked=True)):
        if not (member.is_final or member.ending or member.pause):
            endings.set_pause(member, errors.paused_by(caller.actor.name, reason))
            audit_events.record(member, "task.paused", {"reason": reason}, actor=caller.actor)
    return task


@transaction.atomic
def resume(caller: Caller, task_id: UUID, reason: str = "") -> Task:
    """Let a paused task and its descendants go on."""
    task = family.lock_current(task_id)
    _require_allowed(caller, task, Action.RESUME)
    reason = clean_reason(reason, required=False)
    for member in (task, *family.descendants(task, locked=True)):
        if member.pause:
            endings.set_pause(member, "")
            audit_events.record(member, "task.resumed", {"reason": reason}, actor=caller.actor)
    return task


@transaction.atomic
def cancel(caller: Caller, task_id: UUID, reason: str = "", *, undo: bool = True) -> Task:
    """Cancel a task and its descendants. Once this returns, only their undoing is admitted."""
    task = family.lock_current(task_id)
    require_control(caller, task)
    reason = clean_reason(reason, required=False)
    ending = Ending.CANCEL_AND_UNDO if undo else Ending.CANCEL
    if task.ending == ending and not _replacement_of(task):
        # Sending the same cancel again is no error.
        return task
    _require_allowed(caller, task, Action.CANCEL)
    body = {"reason": reason, "rollback": undo}
    audit_events.record(task, "task.cancel_requested", body, actor=caller.actor)
    task.pause, task.missed_its_join = "", False
    wording = ErrorText.TASK_CANCELLED_BECAUSE if reason else ErrorText.TASK_CANCELLED_BY
    endings.request_ending(task, ending, wording(person=caller.actor.name, reason=reason))
    return task


def require_control(caller: Caller, task: Task) -> None:
    """Raise PermissionDenied unless the caller has submitted the task or operates its team."""
    require_in_team(caller, task)
    if not _is_submitter(caller, task):
        caller.require(Permission.OPERATE)


def _require_allowed(caller: Caller, task: Task, action: Action) -> None:
    if error := why_not(caller, task, action):
        raise error


def _replacement_of(task: Task) -> UUID | None:
    """Return the id of the rerun for which the task was cancelled, if it was."""
    reruns = Task.objects.filter(rerun_of=task).values_list("pk", flat=True)
    return reruns.first() if task.ending == Ending.CANCEL else None


def _is_submitter(caller: Caller, task: Task) -> bool:
    return caller.user is not None and caller.user.pk == task.submitted_by_id
