"""The catalogue: the workflows, schedules and tools that the apps declare."""

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext

from agentops.accounts.callers import Caller
from agentops.console.decorators import staff_page
from agentops.health import latency
from agentops.tasks import schedules, selectors
from agentops.tasks.submit import startable_workflows
from audit.visibility import public_name


@staff_page("GET")
def catalogue(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the workflows, the schedules and the tools of the caller's teams."""
    teams, startable = caller.listed_teams, startable_workflows(caller)
    # The template gets no workflow itself, because it would try to call it.
    workflows = [
        {
            "name": name,
            "parameters": list(workflow.signature.parameters),
            "description": workflow.description,
            "team": public_name(caller.teams.of_workflow(name)),
            "is_internal": workflow.internal,
            "can_be_started": name in startable,
        }
        for name, workflow in selectors.visible_workflows(caller, teams).items()
    ]
    context = {
        "workflows": workflows,
        "schedules": schedules.summaries(teams),
        "tools": latency.tool_latencies(teams),
    }
    return render(request, "catalogue/index.html", context)


@staff_page("POST")
def schedule(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    """Pause or resume a workflow's schedule."""
    action = request.POST.get("action")
    if action not in ("pause", "resume"):
        raise BadRequest(gettext("A schedule can be paused or resumed."))
    schedules.set_paused(caller, name, action == "pause")
    if action == "pause":
        done = gettext("The schedule of {name} is paused.")
    else:
        done = gettext("The schedule of {name} is resumed.")
    messages.success(request, done.format(name=name))
    return redirect("catalogue")
