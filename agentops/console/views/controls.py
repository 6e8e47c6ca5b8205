"""The controls: the kill switch, the breakers, the limits, and the notifications sent."""

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy, ngettext

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import Role
from agentops.accounts.users import users_with_role
from agentops.console import unsent_forms
from agentops.console.decorators import NOTHING_DONE, staff_page
from agentops.console.pagination import paginate
from agentops.exceptions import Conflict, explain
from agentops.guards import breakers, change_requests, kill_switch, summaries
from agentops.guards.models import Scope, scope_name
from agentops.notify import channels
from agentops.notify.models import Channel, Notice
from agentops.tasks import consequences
from agentops.tasks.selectors import attempts_in_flight
from audit import phrases

NOT_HALTED = gettext_lazy("Not halted.")
NOT_RELEASED = gettext_lazy("Not released.")
BREAKER_MESSAGES = {
    "trip": gettext_lazy("The breaker of the {scope} {name} is tripped."),
    "reset": gettext_lazy("The breaker of the {scope} {name} is reset."),
}
TEAM_MESSAGES = {
    "trip": gettext_lazy("The team {name} is stopped. Nothing new of its work is sent."),
    "reset": gettext_lazy("The team {name} is resumed. Its stop no longer holds any task."),
}


@staff_page("GET")
def controls(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show the state of the kill switch, the breakers and the limits."""
    # The switcher narrows nothing here. Whoever stops things needs all that they may see.
    teams = caller.visible_teams
    all_breakers = summaries.breaker_summaries(teams)
    not_of_teams = [summary for summary in all_breakers if summary.scope != Scope.TEAM]
    release = consequences.preview_release(teams) if kill_switch.current() else None
    context = {
        "release": release,
        "may_have_happened": None if release else consequences.calls_that_may_have_happened(teams),
        "in_flight": attempts_in_flight(teams),
        "refusal": Permission.SWITCH.refusal,
        "team_breakers": [summary for summary in all_breakers if summary.scope == Scope.TEAM],
        # A deputy sees the absent person's teams, but does not operate them.
        "operable": caller.own_teams if caller.may(Permission.OPERATE) else (),
        "breakers": sorted(not_of_teams, key=lambda summary: (summary.scope, summary.name)),
        "troubled": [
            summary for summary in not_of_teams if summary.state != "closed" or summary.failures
        ],
        "limits": summaries.limit_summaries(teams),
    }
    return render(request, "controls/index.html", context)


@staff_page("POST", not_done=NOT_HALTED)
def trip(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Trip the kill switch."""
    try:
        attempts = kill_switch.trip(caller, request.POST.get("reason", ""))
    except ValidationError as error:
        problem = phrases.sentences(NOT_HALTED, explain(error))
        return unsent_forms.send_back(request, problem, reverse("controls"))
    message = gettext("Halted. Nothing new will be sent.")
    if sent := sum(attempt.step.effect != "read" for attempt in attempts):
        on_the_way = ngettext(
            "{count} call was already on the way.", "{count} calls were already on the way.", sent
        )
        message = phrases.sentences(message, on_the_way.format(count=f"{sent:,}"))
    messages.success(request, message)
    return redirect("controls")


@staff_page("GET", "POST", needs=Permission.SWITCH, not_done=NOT_RELEASED)
def release(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show what a release of the kill switch would start, or ask for the release."""
    if request.method == "GET":
        others = users_with_role(Role.OPERATOR, but=[caller.checker.id])
        halt = kill_switch.current()
        context = {
            "refusal": halt and change_requests.why_not_release(caller, halt),
            "release": consequences.preview_release(caller.visible_teams),
            "needs_second": others.exists() and not settings.AGENTOPS_SINGLE_PERSON,
        }
        return render(request, "controls/release.html", context)
    posted = request.POST
    try:
        approval = change_requests.request_release(
            caller, posted.get("reason", ""), trip=posted.get("trip", "")
        )
    except (ValidationError, Conflict) as error:
        problem = phrases.sentences(NOT_RELEASED, explain(error))
        return unsent_forms.send_back(request, problem, request.path)
    if approval:
        messages.warning(request, gettext("Not released yet. A second operator has to agree."))
        return redirect("approval", approval.pk)
    messages.success(request, gettext("Released. Held tasks will go on."))
    return redirect("controls")


@staff_page("POST")
def breaker(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Trip or reset a breaker. For a team's, that stops or resumes the team."""
    action = request.POST.get("action", "")
    if action not in BREAKER_MESSAGES:
        raise BadRequest(gettext("A breaker can be tripped or reset."))
    reason = request.POST.get("reason", "")
    scope, _, name = request.POST.get("breaker", "").partition(" ")
    try:
        if action == "trip":
            breakers.trip(caller, scope, name, reason)
        else:
            breakers.reset(caller, scope, name, reason, trip=request.POST.get("trip"))
    except (ValidationError, Conflict) as error:
        problem = phrases.sentences(NOTHING_DONE, explain(error))
        return unsent_forms.send_back(request, problem, reverse("controls"))
    done = TEAM_MESSAGES[action] if scope == Scope.TEAM else BREAKER_MESSAGES[action]
    messages.success(request, done.format(scope=scope_name(scope), name=name))
    return redirect("controls")


@staff_page("GET")
def notifications(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the channels, and the notices that were sent to them."""
    visible = caller.visible_teams
    known = [
        channel
        for channel in Channel.objects.order_by("name")
        if channels.owner_of(channel, caller.teams) in visible
    ]
    notices = Notice.objects.filter(visible.condition(), channel__in=known)
    notices = notices.exclude(error="") if "failed" in request.GET else notices
    languages = dict(settings.LANGUAGES)
    context = {
        "channels": [(each, each.hears(caller.teams), languages[each.language]) for each in known],
        "unheard": [name for name in channels.unheard_teams(caller.teams) if name in visible],
        "page": paginate(request, notices, "-created_at"),
    }
    return render(request, "controls/notifications.html", context)
