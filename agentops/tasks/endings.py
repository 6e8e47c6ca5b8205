"""Tells a task and its descendants to end. `engine.cancel_or_fail` then carries that out."""

from agentops.tasks import audit_events, family
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Ending, Task, lock_task
from agentops.tasks.queue import wake
from agentops.tasks.wording import Withdrawal
from approvals import requests
from approvals.kinds import Kind
from approvals.models import Approval, Status


def cancel_for_join_timeout(child: Task) -> None:
    """Cancel and undo a locked child that its parent will wait for no longer."""
    set_pause(child, "")
    if not child.ending:
        child.missed_its_join = True
        request_ending(child, Ending.CANCEL_AND_UNDO, ErrorText.MISSED_ITS_JOIN())


def stop_child(child: Task, why: str) -> None:
    """End the workflow of a locked child, and leave any undoing to its ancestors."""
    if child.pause:
        set_pause(child, "")
    if not (child.ending or child.is_final):
        _set_ending(child, Ending.STOPPED_BY_ANCESTOR, why)


def request_ending(task: Task, ending: Ending, error: str) -> None:
    """End the workflow of a locked task, and those of the children that go with it."""
    descendants = family.descendants(task, locked=True)
    _set_ending(task, ending, error)
    undone_too = family.undone_with(task, descendants)
    why = ErrorText.ANCESTOR_IS_ENDING(task=task)
    affected = descendants if task.ends_as_cancelled else undone_too
    undone_ids = {child.pk for child in undone_too}
    for child in [each for each in affected if not each.is_final]:
        # Ending its parent, in this same loop, may have ended it.
        child = lock_task(child.pk)
        if child.is_final:
            continue
        if child.pause:
            set_pause(child, "")
        if child.ending:
            continue
        if child.pk in undone_ids or not task.undoes:
            _set_ending(child, Ending.STOPPED_BY_ANCESTOR, why)
        else:
            # It was spawned before a commit, and must not be left half done.
            request_ending(child, Ending.CANCEL_AND_UNDO, why)


def set_pause(task: Task, note: str) -> None:
    """Pause a locked task with this note, or resume it with an empty one."""
    task.pause = note
    task.save(update_fields=["pause"])
    wake(task)


def _set_ending(task: Task, ending: Ending, error: str) -> None:
    task.ending, task.error = ending, error
    task.save(update_fields=["ending", "error", "pause", "missed_its_join"])
    audit_events.record(task, "task.ending", {"ending": ending.value, "error": error})
    # Two kinds of request stay open: one about an unknown outcome, and one about a failed undo.
    for approval in Approval.objects.filter(task=task.pk, status=Status.PENDING):
        if approval.kind != Kind.OUTCOME and not (approval.step_subject.is_undo and task.undoes):
            requests.withdraw(approval.pk, Withdrawal.ITS_TASK_IS_ENDING())
    wake(task)
