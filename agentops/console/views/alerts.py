"""The list of alerts, and acknowledging one."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.console.pagination import paginate
from agentops.health import alerts
from agentops.health.models import Alert


@staff_page("GET")
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the resolved alerts. The open ones are in every page's context already."""
    visible = Alert.objects.filter(caller.visible_teams.condition())
    resolved = paginate(request, visible.exclude(resolved_at=None), "-opened_at")
    return render(request, "controls/alerts.html", {"page": resolved})


@staff_page("POST", needs=Permission.OPERATE)
def acknowledge(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Record that an operator has seen an alert."""
    alert = alerts.acknowledge(caller, id)
    done = gettext("Acknowledged by {person}. It resolves by itself once its cause is gone.")
    messages.success(request, done.format(person=alert.acknowledged_by))
    return redirect("alerts")
