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
from django.urls import reverse

from agentops.accounts.callers import Caller
from agentops.console import unsent_forms
from agentops.console.decorators import staff_page
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, consequences, rerun, selectors
from agentops.tasks.actions import Action
from agentops.tasks.models import Task
from agentops.tasks.wording import ReportLine


@dataclass(frozen=True)
class Button:
    # Takes the caller, the task's id and a reason. Returns the task that has the work now.
    perform: Callable[[Caller, UUID, str], Task]
    message: str
    # The word before the count, as in "Paused: 2 of 3".
    bulk_message: str


MAX_CALLS_NAMED = 3
# A cancel has a second button, which undoes nothing.
CANCEL_WITHOUT_UNDO = "abandon"
# By the value that each button posts as `action`.
BUTTONS: dict[str, Button] = {
    Action.PAUSE: Button(actions.pause, "Paused.", "Paused"),
    Action.RESUME: Button(actions.resume, "Resumed.", "Resumed"),
    Action.CANCEL: Button(actions.cancel, "It is being cancelled.", "Being cancelled"),
    CANCEL_WITHOUT_UNDO: Button(
        partial(actions.cancel, undo=False),
        "It is being cancelled, and nothing further is undone.",
        "Being cancelled",
    ),
    Action.RERUN: Button(rerun.rerun, "This is the second run.", "Run again"),
}


@staff_page("POST")
def act(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Do what the pressed button says, and go to the page of the task that has the work now."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    button = BUTTONS.get(request.POST.get("action", ""))
    if button is None:
        raise BadRequest(f"The action must be one of: {', '.join(BUTTONS)}.")
    try:
        current = button.perform(caller, task.pk, request.POST.get("reason", ""))
    except (ValidationError, Conflict) as error:
        page = reverse("task", args=[task.pk])
        return unsent_forms.send_back(request, f"Nothing was done. {explain(error)}", page)
    consequence = _describe_cancel(current) if request.POST["action"] == Action.CANCEL else ""
    messages.success(request, f"{button.message} {consequence}".strip())
    return redirect("task", current.pk)


def _describe_cancel(task: Task) -> str:
    """Say what the cancel leaves. The task may have got further since its dialog was drawn."""
    preview = consequences.preview_cancel([task])
    sentences = []
    for calls, what in (
        (preview.staying, "This stays in effect"),
        (preview.uncertain, "This is not known yet"),
    ):
        names = [call.summary for call in calls[:MAX_CALLS_NAMED]]
        if len(calls) > MAX_CALLS_NAMED:
            names.append(f"and {len(calls) - MAX_CALLS_NAMED:,} more")
        if names:
            sentences.append(f"{what}: {'; '.join(names)}.")
    if task.continues_id:
        sentences.append(ReportLine.EARLIER_TASKS_REMAIN())
    return " ".join(sentences)
