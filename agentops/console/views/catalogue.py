"""The catalogue: the workflows, schedules and tools that the apps declare."""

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
    workflows = [
        (name, list(workflow.signature.parameters), workflow.description)
        for name, workflow in registry.declared_workflows().items()
    ]
    context = {
        "workflows": workflows,
        "schedules": schedules.summaries(),
        "tools": latency.tool_latencies(),
    }
    return render(request, "catalogue/index.html", context)


@staff_page("POST")
def schedule(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    """Pause or resume a workflow's schedule."""
    action = request.POST.get("action")
    if action not in ("pause", "resume"):
        raise BadRequest("A schedule can be paused or resumed.")
    schedules.set_paused(caller, name, action == "pause")
    messages.success(request, f"The schedule of {name} is {action}d.")
    return redirect("catalogue")
