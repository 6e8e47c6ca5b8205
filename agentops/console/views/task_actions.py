"""The buttons that pause, resume, cancel or rerun a task.

Which of them a page offers is decided by `tasks.actions.available`, and by nothing here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from agentops.accounts.callers import Caller
from agentops.console.decorators import staff_page
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, rerun, selectors
from agentops.tasks.actions import Action
from agentops.tasks.models import Task


@dataclass(frozen=True)
class Button:
    # Takes the caller, the task's id and a reason. A rerun returns the new task.
    perform: Callable[[Caller, UUID, str], Task | None]
    message: str
    # The word before the count, as in "Paused: 2 of 3". None if it cannot be done in bulk.
    bulk_message: str | None


# A cancel has a second button, which undoes nothing.
CANCEL_WITHOUT_UNDO = "abandon"
# By the value that each button posts as `action`.
BUTTONS: dict[str, Button] = {
    Action.PAUSE: Button(actions.pause, "Paused.", "Paused"),
    Action.RESUME: Button(actions.resume, "Resumed.", "Resumed"),
    Action.CANCEL: Button(
        actions.cancel, "Cancelled. What it has done will be undone.", "Cancelled"
    ),
    CANCEL_WITHOUT_UNDO: Button(
        partial(actions.cancel, undo=False), "Cancelled. Nothing further is undone.", "Cancelled"
    ),
    Action.RERUN: Button(rerun.rerun, "This is the second run.", None),
}


@staff_page("POST")
def act(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Do what the pressed button says, and go to the task's page, or to that of its rerun."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    button = BUTTONS.get(request.POST.get("action", ""))
    if button is None:
        raise BadRequest(f"The action must be one of: {', '.join(BUTTONS)}.")
    try:
        new_task = button.perform(caller, task.pk, request.POST.get("reason", ""))
    except (ValidationError, Conflict) as error:
        messages.error(request, f"Nothing was done. {explain(error)}")
        return redirect("task", task.pk)
    messages.success(request, button.message)
    return redirect("task", new_task.pk if new_task else task.pk)
