"""The buttons on a task's page."""

from collections.abc import Callable
from functools import partial
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from agentops.accounts.callers import Caller, Permission
from agentops.console.access import staff_page
from agentops.tasks import rerun, visible, wishes
from agentops.tasks.models import Ending, Task
from approvals.decisions import Conflict

ACTIONS: dict[str, tuple[Callable[[Caller, UUID, str], Task | None], str]] = {
    "pause": (wishes.pause, "Paused."),
    "resume": (wishes.resume, "Resumed."),
    "cancel": (wishes.cancel, "Cancelled. What it has done will be undone."),
    "abandon": (partial(wishes.cancel, undo=False), "Cancelled. Nothing further is undone."),
    "rerun": (rerun.rerun, "This is the second run."),
}


def legal_actions(caller: Caller, task: Task) -> list[str]:
    operates = caller.may(Permission.OPERATE)
    if task.is_final:
        return ["rerun"] if operates and not rerun.why_not(task) else []
    legal = {
        "pause": operates and not (task.pause or task.ending),
        "resume": operates and task.pause,
        "cancel": task.ending != Ending.CANCEL and wishes.may_cancel(caller, task),
    }
    return [action for action, is_legal in legal.items() if is_legal]


@staff_page("POST")
def act(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    task = get_object_or_404(visible.tasks(caller), pk=id)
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
