from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller
from agentops.console.access import staff_page
from agentops.console.views.inbox import with_makers
from agentops.console.views.tasks import state_counts
from agentops.guards import breakers
from agentops.tasks import visible
from agentops.tasks.models import BULKY, WaitingFor
from approvals.models import Status

ROWS = 8


@staff_page("GET")
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    tasks = visible.tasks(caller).defer(*BULKY)
    pending = visible.approvals(caller).filter(status=Status.PENDING).order_by("deadline")
    context = {
        "rows": with_makers(list(pending[:ROWS])),
        "need_code": tasks.filter(waiting_for=WaitingFor.CODE).order_by("created_at")[:ROWS],
        "paused": tasks.filter(waiting_for=WaitingFor.PAUSE).order_by("created_at")[:ROWS],
        "open_breakers": breakers.opened().order_by("opened_at"),
        "latest": tasks.order_by("-created_at")[:ROWS],
        "states": state_counts(tasks),
    }
    return render(request, "console/overview.html", context)
