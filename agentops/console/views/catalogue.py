from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller
from agentops.console.decorators import staff_page
from agentops.health import latency
from agentops.sdk import registry
from agentops.tasks import schedules


@staff_page("GET")
def catalogue(request: HttpRequest, caller: Caller) -> HttpResponse:
    declared = registry.declared_workflows().items()
    context = {
        "workflows": [(name, list(w.signature.parameters), w.description) for name, w in declared],
        "schedules": schedules.summaries(),
        "tools": latency.tool_latencies(),
    }
    return render(request, "catalogue/index.html", context)


@staff_page("POST")
def schedule(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    if (action := request.POST.get("action")) not in ("pause", "resume"):
        raise BadRequest("A schedule can be paused or resumed.")
    schedules.set_paused(caller, name, action == "pause")
    messages.success(request, f"The schedule of {name} is {action}d.")
    return redirect("catalogue")
