from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.console.pagination import paginate
from agentops.exceptions import Conflict
from agentops.guards import breakers, change_requests, kill_switch, summaries
from agentops.notify.models import Channel, Notice
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.selectors import attempts_in_flight

BREAKER_ACTIONS = {"trip": "tripped", "reset": "reset"}


@staff_page("GET")
def controls(request: HttpRequest, caller: Caller) -> HttpResponse:
    every = summaries.breaker_summaries()
    context = {
        "in_flight": attempts_in_flight(),
        "held_count": Task.objects.filter(waiting_for=WaitingFor.KILL_SWITCH).count(),
        "refusal": Permission.SWITCH.refusal,
        "breakers": sorted(every, key=lambda each: (each.scope, each.name)),
        "troubled": [each for each in every if each.state != "closed" or each.failures],
        "limits": summaries.limit_summaries(),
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


@staff_page("GET", "POST", needs=Permission.SWITCH)
def release(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = request.POST
    if request.method == "GET":
        return render(request, "controls/release.html", {"release": summaries.preview_release()})
    try:
        if asked := change_requests.request_release(
            caller, form.get("reason", ""), trip=form.get("trip", "")
        ):
            return redirect("approval", asked.pk)
    except ValidationError as error:
        messages.error(request, f"Not released. {error.message}")
    except Conflict as error:
        messages.error(request, f"Not released. {error}")
    else:
        messages.success(request, "Released. Held tasks will go on.")
    return redirect("controls")


@staff_page("POST")
def breaker(request: HttpRequest, caller: Caller) -> HttpResponse:
    if (chosen := request.POST.get("action", "")) not in BREAKER_ACTIONS:
        raise BadRequest("A breaker can be tripped or reset.")
    done, reason = BREAKER_ACTIONS[chosen], request.POST.get("reason", "")
    scope, _, name = request.POST.get("breaker", "").partition(" ")
    try:
        if chosen == "trip":
            breakers.trip(caller, scope, name, reason)
        else:
            breakers.reset(caller, scope, name, reason, trip=request.POST.get("trip"))
    except Conflict as error:
        messages.error(request, f"Nothing was done. {error}")
    except ValidationError as error:
        messages.error(request, f"Nothing was done. {error.message}")
    else:
        messages.success(request, f"The breaker of the {scope} {name} is {done}.")
    return redirect("controls")


@staff_page("GET")
def notifications(request: HttpRequest, caller: Caller) -> HttpResponse:
    notices = Notice.objects.exclude(error="") if "failed" in request.GET else Notice.objects.all()
    context = {
        "channels": Channel.objects.order_by("name"),
        "page": paginate(request, notices, "-created_at"),
    }
    return render(request, "controls/notifications.html", context)
