"""The buttons that pause, resume, cancel or rerun a task.

Which of them a page offers is decided by `tasks.actions.available`, and by nothing here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller
from agentops.console import unsent_forms
from agentops.console.decorators import NOTHING_DONE, staff_page
from agentops.exceptions import Conflict, explain
from agentops.tasks import actions, consequences, rerun, selectors
from agentops.tasks.actions import Action
from agentops.tasks.models import Task
from agentops.tasks.wording import ReportLine
from audit import phrases
from audit.messages import translated

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Button:
    # Takes the caller, the task's id and a reason. Returns the task that has the work now.
    perform: Callable[[Caller, UUID, str], Task]
    message: "StrOrPromise"
    # For several tasks, with the placeholders `done` and `total`.
    bulk_message: "StrOrPromise"


MAX_CALLS_NAMED = 3
# A cancel has a second button, which undoes nothing.
CANCEL_WITHOUT_UNDO = "abandon"
# By the value that each button posts as `action`.
BUTTONS: dict[str, Button] = {
    Action.PAUSE: Button(
        actions.pause, gettext_lazy("Paused."), gettext_lazy("Paused: {done} of {total}.")
    ),
    Action.RESUME: Button(
        actions.resume, gettext_lazy("Resumed."), gettext_lazy("Resumed: {done} of {total}.")
    ),
    Action.CANCEL: Button(
        actions.cancel,
        gettext_lazy("It is being cancelled."),
        gettext_lazy("Being cancelled: {done} of {total}."),
    ),
    CANCEL_WITHOUT_UNDO: Button(
        partial(actions.cancel, undo=False),
        gettext_lazy("It is being cancelled, and nothing further is undone."),
        gettext_lazy("Being cancelled: {done} of {total}."),
    ),
    Action.RERUN: Button(
        rerun.rerun,
        gettext_lazy("This is the second run."),
        gettext_lazy("Run again: {done} of {total}."),
    ),
}


def button_for(action: str) -> Button:
    """Return the button that posts this action. Raises BadRequest."""
    if action not in BUTTONS:
        refusal = gettext("The action must be one of: {actions}.")
        raise BadRequest(refusal.format(actions=phrases.listed(f"`{name}`" for name in BUTTONS)))
    return BUTTONS[action]


@staff_page("POST")
def act(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Do what the pressed button says, and go to the page of the task that has the work now."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    button = button_for(request.POST.get("action", ""))
    try:
        current = button.perform(caller, task.pk, request.POST.get("reason", ""))
    except (ValidationError, Conflict) as error:
        page = reverse("task", args=[task.pk])
        problem = phrases.sentences(NOTHING_DONE, explain(error))
        return unsent_forms.send_back(request, problem, page)
    consequence = _describe_cancel(current) if request.POST["action"] == Action.CANCEL else ""
    messages.success(request, phrases.sentences(button.message, consequence))
    return redirect("task", current.pk)


def _describe_cancel(task: Task) -> str:
    """Say what the cancel leaves. The task may have got further since its dialog was drawn."""
    preview = consequences.preview_cancel([task])
    sentences = []
    for calls, template in (
        (preview.staying, gettext("This stays in effect: {calls}.")),
        (preview.uncertain, gettext("This is not known yet: {calls}.")),
    ):
        names = [call.summary for call in calls[:MAX_CALLS_NAMED]]
        if len(calls) > MAX_CALLS_NAMED:
            names.append(gettext("and {count:,} more").format(count=len(calls) - MAX_CALLS_NAMED))
        if names:
            sentences.append(template.format(calls=phrases.clauses(names)))
    if task.continues_id:
        sentences.append(translated(ReportLine.EARLIER_TASKS_REMAIN()))
    return phrases.sentences(*sentences)
