"""The controls: the kill switch, the breakers, the limits, and the notifications sent."""

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.console.pagination import paginate
from agentops.exceptions import Conflict, explain
from agentops.guards import breakers, change_requests, kill_switch, summaries
from agentops.notify.models import Channel, Notice
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.selectors import attempts_in_flight

# With the past tense of each.
BREAKER_ACTIONS = {"trip": "tripped", "reset": "reset"}


@staff_page("GET")
def controls(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show the state of the kill switch, the breakers and the limits."""
    all_breakers = summaries.breaker_summaries()
    context = {
        "in_flight": attempts_in_flight(),
        "held_count": Task.objects.filter(waiting_for=WaitingFor.KILL_SWITCH).count(),
        "refusal": Permission.SWITCH.refusal,
        "breakers": sorted(all_breakers, key=lambda summary: (summary.scope, summary.name)),
        "troubled": [
            summary for summary in all_breakers if summary.state != "closed" or summary.failures
        ],
        "limits": summaries.limit_summaries(),
    }
    return render(request, "controls/index.html", context)


@staff_page("POST")
def trip(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Trip the kill switch."""
    try:
        attempts = kill_switch.trip(caller, request.POST.get("reason", ""))
    except ValidationError as error:
        messages.error(request, f"Not halted. {explain(error)}")
    else:
        messages.success(request, f"Halted. Attempts already in flight: {len(attempts)}.")
    return redirect("controls")


@staff_page("GET", "POST", needs=Permission.SWITCH)
def release(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show what a release of the kill switch would start, or ask for the release."""
    if request.method == "GET":
        return render(request, "controls/release.html", {"release": summaries.preview_release()})
    posted = request.POST
    try:
        approval = change_requests.request_release(
            caller, posted.get("reason", ""), trip=posted.get("trip", "")
        )
    except (ValidationError, Conflict) as error:
        messages.error(request, f"Not released. {explain(error)}")
        return redirect("controls")
    if approval:
        return redirect("approval", approval.pk)
    messages.success(request, "Released. Held tasks will go on.")
    return redirect("controls")


@staff_page("POST")
def breaker(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Trip or reset a breaker."""
    action = request.POST.get("action", "")
    if action not in BREAKER_ACTIONS:
        raise BadRequest("A breaker can be tripped or reset.")
    reason = request.POST.get("reason", "")
    scope, _, name = request.POST.get("breaker", "").partition(" ")
    try:
        if action == "trip":
            breakers.trip(caller, scope, name, reason)
        else:
            breakers.reset(caller, scope, name, reason, trip=request.POST.get("trip"))
    except (ValidationError, Conflict) as error:
        messages.error(request, f"Nothing was done. {explain(error)}")
    else:
        done = BREAKER_ACTIONS[action]
        messages.success(request, f"The breaker of the {scope} {name} is {done}.")
    return redirect("controls")


@staff_page("GET")
def notifications(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the channels, and the notices that were sent to them."""
    notices = Notice.objects.exclude(error="") if "failed" in request.GET else Notice.objects.all()
    context = {
        "channels": Channel.objects.order_by("name"),
        "page": paginate(request, notices, "-created_at"),
    }
    return render(request, "controls/notifications.html", context)
