"""Stores the choice that is made in the header's team switcher."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from agentops.accounts.callers import Caller
from agentops.console import unsent_forms
from agentops.console.decorators import CHOSEN_TEAM_KEY, staff_page


@staff_page("POST")
def switch(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Narrow this session's lists to one team, or widen them to all of the caller's again."""
    team = request.POST.get("team", "")
    if team and not (team in caller.teams.by_name and team in caller.visible_teams):
        raise Http404("There is no such team.")
    request.session[CHOSEN_TEAM_KEY] = team
    # Without its query, whose cursor or filters may belong to the other team's list.
    return redirect((unsent_forms.page_of_form(request) or "/").partition("?")[0])
