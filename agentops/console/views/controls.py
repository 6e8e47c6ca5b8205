from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.console.access import staff_page
from agentops.guards import kill_switch
from agentops.tasks.in_flight import in_flight
from agentops.tasks.models import Task, WaitingFor
from approvals.decisions import Conflict


@staff_page("GET")
def controls(request: HttpRequest, caller: Caller) -> HttpResponse:
    context = {
        "in_flight": in_flight(),
        "held_count": Task.objects.filter(waiting_for=WaitingFor.KILL_SWITCH).count(),
        "refusal": Permission.SWITCH.refusal,
    }
    return render(request, "controls/index.html", context)


@staff_page("POST")
def trip(request: HttpRequest, caller: Caller) -> HttpResponse:
    try:
        attempts = kill_switch.trip(caller, request.POST.get("reason", ""))
    except ValidationError as error:
        messages.error(request, f"Not halted. {error.message}")
    else:
        messages.success(request, f"Halted. Attempts already in flight: {len(attempts)}.")
    return redirect("controls")


@staff_page("POST")
def release(request: HttpRequest, caller: Caller) -> HttpResponse:
    try:
        kill_switch.release(
            caller, request.POST.get("reason", ""), trip=request.POST.get("trip", "")
        )
    except ValidationError as error:
        messages.error(request, f"Not released. {error.message}")
    except Conflict as error:
        messages.error(request, f"Not released. {error}")
    else:
        messages.success(request, "Released. Held tasks will go on.")
    return redirect("controls")
