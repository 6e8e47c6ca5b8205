"""The pages on which an admin manages users, with their roles, groups and tokens."""

from collections import defaultdict
from typing import Any

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext, gettext_lazy, pgettext

from agentops.accounts import deputies, tokens, users
from agentops.accounts.callers import Caller, Permission, manages
from agentops.accounts.models import Role, User
from agentops.console.decorators import staff_page
from agentops.console.forms import TokenForm, UserForm, require_valid
from agentops.exceptions import explain
from agentops.guards.policy import excerpts, versions
from agentops.guards.policy.parser import parse
from agentops.sdk.values import digest
from audit import phrases
from audit.now import now

STALE_PAGE = gettext_lazy(
    "Nothing was done, because the user or their tokens have changed. This is how they stand."
)
ROLE_DESCRIPTIONS = {
    Role.AGENT: gettext_lazy("starts tasks and reads its own, with a token"),
    Role.REVIEWER: gettext_lazy("decides calls and answers questions"),
    Role.OPERATOR: gettext_lazy("holds the kill switch, rescues tasks, and agrees to changes"),
    Role.AUDITOR: gettext_lazy("searches the audit trail"),
    Role.ADMIN: gettext_lazy("manages people, and holds the kill switch"),
}
# The buttons on a user's page that change one thing, by the value that each posts as `action`.
BUTTON_CHANGES: dict[str, dict[str, Any]] = {
    "deactivate": {"active": False},
    "activate": {"active": True},
    "reset": {"reset_sign_in": True},
}
# A longer number would not fit the database's column.
MAX_ID_DIGITS = 18


@staff_page("GET", "POST", needs=Permission.MANAGE)
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the users and the groups, or add the posted user."""
    posted = request.POST
    problem = ""
    if request.method == "POST":
        try:
            added = users.add(caller, posted.get("name", ""), **require_valid(UserForm(posted)))
        except ValidationError as error:
            problem = explain(error)
        else:
            messages.success(request, gettext("{user} is added.").format(user=added))
            return redirect("person", added.pk)
    everyone = list(_people().order_by("-is_active", "username"))
    people = [user for user in everyone if manages(caller, user)]
    context = {
        "people": [(user, _ways_to_sign_in(user)) for user in people],
        "hidden_count": len(everyone) - len(people),
        "groups": _groups(caller, people),
        "roles": ROLE_DESCRIPTIONS,
        "checked": posted.getlist("roles"),
        "typed_groups": posted.get("groups", ""),
        "problem": problem,
    }
    return render(request, "accounts/people.html", context, status=422 if problem else 200)


@staff_page("GET", "POST", needs=Permission.MANAGE)
def person(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Show a user, change them, or create or revoke one of their tokens."""
    user = get_object_or_404(_people(), pk=id)
    if not manages(caller, user):
        raise Http404("There is no such user.")
    posted = request.POST
    action = posted.get("action")
    checked_roles, typed_groups = user.roles, ", ".join(user.groups)
    problem = secret = ""
    if action in ("save", "token") and posted.get("shown") != _access_digest(user):
        # Saving an old page would bring a lost role back, and a reload would make a second token.
        problem = str(STALE_PAGE)
    elif request.method == "POST":
        try:
            if action == "token":
                # This does not redirect, because the secret can be shown only in this response.
                secret = tokens.create(caller, user, **require_valid(TokenForm(posted)))
            else:
                messages.success(request, _apply_change(request, caller, user))
                return redirect("person", id)
        except ValidationError as error:
            problem = explain(error)
            if action == "save":
                checked_roles, typed_groups = posted.getlist("roles"), posted.get("groups", "")
    context = {
        "person": user,
        "ways_to_sign_in": _ways_to_sign_in(user),
        "roles": ROLE_DESCRIPTIONS,
        "checked": checked_roles,
        "typed_groups": typed_groups,
        "tokens": user.tokens.order_by("-pk"),
        "shown": _access_digest(user),
        "now": now(),
        "default_days": tokens.DEFAULT_DAYS,
        "secret": secret,
        "member_of": caller.teams.of_member(user.groups),
        "oversees": caller.teams.is_overseer(user.groups),
        "delegation": deputies.not_over().filter(user=user).first(),
        "problem": problem,
    }
    return render(request, "accounts/person.html", context, status=422 if problem else 200)


def _apply_change(request: HttpRequest, caller: Caller, user: User) -> str:
    """Revoke a token or change the user, as was posted, and return the message to show."""
    posted = request.POST
    token_id = posted.get("revoke", "")
    if token_id.isdecimal():
        count = tokens.revoke(caller, user, int(token_id[:MAX_ID_DIGITS]))
        return gettext("Tokens revoked: {count}.").format(count=count)
    action = posted.get("action", "")
    changes = BUTTON_CHANGES.get(action) or require_valid(UserForm(posted))
    loses_access = action == "deactivate" or Role.ADMIN not in changes.get("roles", user.roles)
    # This way there is always an admin left, and a mistake cannot lock everyone out.
    if user == caller.user and loses_access:
        raise ValidationError(gettext("You cannot take your own access away. Another admin can."))
    changed = users.change(caller, user.username, **changes)
    if user == caller.user:
        update_session_auth_hash(request, changed)
    return gettext("{user} is changed, with effect from now.").format(user=user)


def _access_digest(user: User) -> str:
    """Return a digest that changes when the user's roles or groups do, or a token is added."""
    return digest([user.roles, user.groups, user.tokens.count()])


def _people() -> QuerySet[User]:
    return User.objects.exclude(username=users.SERVICE_NAME).annotate(
        has_totp=Exists(Authenticator.objects.filter(user=OuterRef("pk"))),
        is_linked=Exists(SocialAccount.objects.filter(user=OuterRef("pk"))),
    )


def _ways_to_sign_in(user: Any) -> str:
    """Say how a user from `_people` signs in."""
    ways = []
    if user.has_usable_password() and user.has_totp:
        ways.append(gettext("password and TOTP"))
    elif user.has_usable_password():
        ways.append(pgettext("a way to sign in", "password"))
    if user.is_linked:
        ways.append(gettext("single sign-on"))
    return phrases.listed(ways) or gettext("no password")


def _groups(caller: Caller, people: list[User]) -> list[dict[str, object]]:
    """Return each group's active members, its teams, and the policy's rules that name it."""
    teams, own_teams = caller.teams, caller.own_teams
    members, rules = defaultdict(list), defaultdict(list)
    for user in people:
        if user.is_active:
            for group in user.groups:
                members[group].append(user)
    in_force = versions.current()
    policy = in_force.policy
    if not own_teams.is_all:
        policy = parse(excerpts.for_teams(in_force.source, teams, own_teams)).policy
    for rule in policy.rules:
        for group in {stage.group for stage in rule.stages if stage.group}:
            rules[group].append(rule.name)
    of_teams = {group for team in policy.teams.values() for group in team.groups}
    every_team = pgettext("teams", "all")
    return [
        {
            "name": name,
            "members": members[name],
            "rules": rules[name],
            "teams": [every_team] if name in teams.oversee else teams.of_member([name]),
        }
        for name in sorted({*members, *rules, *of_teams, *teams.oversee})
        if own_teams.covers(teams.seen_by([name]))
    ]
