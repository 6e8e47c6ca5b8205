"""The buttons on a task's page."""

from collections.abc import Callable
from functools import partial
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from agentops.accounts.callers import Caller
from agentops.console.decorators import staff_page
from agentops.exceptions import Conflict
from agentops.tasks import actions, rerun, selectors
from agentops.tasks.models import Task

ACTIONS: dict[str, tuple[Callable[[Caller, UUID, str], Task | None], str]] = {
    "pause": (actions.pause, "Paused."),
    "resume": (actions.resume, "Resumed."),
    "cancel": (actions.cancel, "Cancelled. What it has done will be undone."),
    "abandon": (partial(actions.cancel, undo=False), "Cancelled. Nothing further is undone."),
    "rerun": (rerun.rerun, "This is the second run."),
}


@staff_page("POST")
def act(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    if (name := request.POST.get("action", "")) not in ACTIONS:
        raise BadRequest(f"The action must be one of: {', '.join(ACTIONS)}.")
    action, confirmation = ACTIONS[name]
    try:
        task = action(caller, task.pk, request.POST.get("reason", "")) or task
    except ValidationError as error:
        messages.error(request, f"Nothing was done. {error.message}")
    except Conflict as error:
        messages.error(request, f"Nothing was done. {error}")
    else:
        messages.success(request, confirmation)
    return redirect("task", task.pk)
