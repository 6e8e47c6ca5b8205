"""The page on which a reviewer's deputy is named."""

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts import deputies
from agentops.accounts.callers import Caller, Permission, require_manages
from agentops.accounts.models import Role, User
from agentops.accounts.users import users_with_role
from agentops.console.decorators import staff_page
from agentops.console.forms import DeputyForm, require_valid
from agentops.exceptions import NotFound, explain
from audit import phrases

NOT_CHANGED = gettext_lazy("The deputy was not changed.")


@staff_page("GET", "POST", not_done=NOT_CHANGED)
def own_deputy(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show, name or end the caller's own deputy."""
    assert caller.user is not None
    return _deputy_page(request, caller, caller.user)


@staff_page("GET", "POST", needs=Permission.MANAGE, not_done=NOT_CHANGED)
def deputy_of(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Show, name or end someone else's deputy."""
    user = get_object_or_404(User, pk=id)
    require_manages(caller, user)
    return _deputy_page(request, caller, user)


def _deputy_page(request: HttpRequest, caller: Caller, user: User) -> HttpResponse:
    problem = ""
    if request.method == "POST":
        try:
            messages.success(request, _change(request, caller, user))
            return redirect(request.path)
        except (ValidationError, NotFound) as error:
            problem = phrases.sentences(gettext("Nothing was changed."), explain(error))
    delegations = list(deputies.concerning(user.pk))
    context = {
        "person": user,
        "is_own": user == caller.user,
        "is_reviewer": Role.REVIEWER in user.roles,
        "member_of": caller.teams.of_member(user.groups),
        "oversees": caller.teams.is_overseer(user.groups),
        "delegation": next((each for each in delegations if each.user == user), None),
        "stands_in": [each for each in delegations if each.deputy == user],
        "reviewers": users_with_role(Role.REVIEWER, but=[user.pk]).order_by("username"),
        "problem": problem,
    }
    return render(request, "accounts/deputy.html", context, status=422 if problem else 200)


def _change(request: HttpRequest, caller: Caller, user: User) -> str:
    if request.POST.get("action") == "end":
        ended = deputies.end(caller, request.POST.get("absent") or user.username)
        done = gettext("{deputy} is no longer the deputy of {user}.")
        return done.format(deputy=ended.deputy, user=ended.user)
    named = deputies.name(caller, user.username, **require_valid(DeputyForm(request.POST)))
    done = gettext("{deputy} is named as the deputy of {user}.")
    return done.format(deputy=named.deputy, user=user)
