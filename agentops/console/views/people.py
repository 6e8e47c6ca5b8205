"""Users, with their roles, groups and tokens."""

from collections import defaultdict
from typing import Any

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django import forms
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from agentops.accounts import tokens, users
from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import Role, User
from agentops.console.decorators import staff_page
from agentops.exceptions import explain
from agentops.guards.policy import versions
from agentops.sdk.values import digest
from audit.now import now

STALE = "Nothing was done, because the user or their tokens have changed. This is how they stand."
ROLES = {
    Role.AGENT: "starts tasks and reads its own, with a token",
    Role.REVIEWER: "decides calls and answers questions",
    Role.OPERATOR: "holds the kill switch, rescues tasks, and agrees to changes",
    Role.AUDITOR: "searches the audit trail",
    Role.ADMIN: "manages people, and holds the kill switch",
}


class UserForm(forms.Form):
    roles = forms.MultipleChoiceField(
        choices=Role.choices, error_messages={"required": "Give at least one role."}
    )
    groups = forms.CharField(required=False)
    password = forms.CharField(required=False, strip=False, empty_value=None)

    def clean_groups(self) -> list[str]:
        return str(self.cleaned_data["groups"]).split(",")


class TokenForm(forms.Form):
    name = forms.CharField(required=False)
    days = forms.IntegerField(error_messages={"invalid": "Give the days as a whole number."})


@staff_page("GET", "POST", needs=Permission.MANAGE)
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    problem, form = "", request.POST
    if request.method == "POST":
        try:
            added = users.add(caller, form.get("name", ""), **_valid(UserForm(form)))
        except ValidationError as error:
            problem = explain(error)
        else:
            messages.success(request, f"{added} is added.")
            return redirect("person", added.pk)
    everyone = list(_people().order_by("-is_active", "username"))
    context = {"people": everyone, "groups": _groups(everyone), "roles": ROLES, "problem": problem}
    context |= {"checked": form.getlist("roles"), "typed_groups": form.get("groups", "")}
    return render(request, "accounts/people.html", context, status=422 if problem else 200)


@staff_page("GET", "POST", needs=Permission.MANAGE)
def person(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    user, form = get_object_or_404(_people(), pk=id), request.POST
    problem = secret = ""
    is_stale = form.get("action") in ("save", "token") and form.get("shown") != _standing(user)
    try:
        # A save would bring a lost role back, and a reload would make a second token.
        if is_stale:
            raise ValidationError(STALE)
        if form.get("action") == "token":
            secret = tokens.create(caller, user, **_valid(TokenForm(form)))
        elif request.method == "POST":
            messages.success(request, _change(request, caller, user))
            return redirect("person", id)
    except ValidationError as error:
        problem = explain(error)
    is_retyped = problem and not is_stale and form.get("action") == "save"
    context = {
        "person": user,
        "roles": ROLES,
        "checked": form.getlist("roles") if is_retyped else user.roles,
        "typed_groups": form.get("groups", "") if is_retyped else ", ".join(user.groups),
        "tokens": user.tokens.order_by("-pk"),
        "shown": _standing(user),
        "now": now(),
        "default_days": tokens.DEFAULT_DAYS,
        "secret": secret,
        "problem": problem,
    }
    return render(request, "accounts/person.html", context, status=422 if problem else 200)


def _change(request: HttpRequest, caller: Caller, user: User) -> str:
    form, action = request.POST, request.POST.get("action")
    if (id := form.get("revoke", "")).isdecimal():
        return f"Tokens revoked: {tokens.revoke(caller, user, int(id[:18]))}."
    simple = {
        "deactivate": {"active": False},
        "activate": {"active": True},
        "reset": {"reset_sign_in": True},
    }
    changes: dict[str, Any] = simple.get(action or "") or _valid(UserForm(form))
    # So there is always an admin, and a slip locks nobody out.
    if user == caller.user and (
        action == "deactivate" or Role.ADMIN not in changes.get("roles", user.roles)
    ):
        raise ValidationError("You cannot take your own access away. Another admin can.")
    changed = users.change(caller, user.username, **changes)
    if user == caller.user:
        update_session_auth_hash(request, changed)
    return f"{user} is changed, with effect from now."


def _standing(user: User) -> str:
    return digest([user.roles, user.groups, user.tokens.count()])


def _valid(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise ValidationError([str(error) for errors in form.errors.values() for error in errors])
    return form.cleaned_data


def _people() -> QuerySet[User]:
    return User.objects.exclude(username=users.SERVICE_NAME).annotate(
        has_totp=Exists(Authenticator.objects.filter(user=OuterRef("pk"))),
        is_linked=Exists(SocialAccount.objects.filter(user=OuterRef("pk"))),
    )


def _groups(everyone: list[User]) -> list[tuple[str, list[User], list[str]]]:
    """Each with its members, and the rules that wait for it."""
    members, rules = defaultdict(list), defaultdict(list)
    for user in everyone:
        for group in user.groups if user.is_active else ():
            members[group].append(user)
    for rule in versions.current().policy.rules:
        for group in {stage.group for stage in rule.stages} - {""}:
            rules[group].append(rule.name)
    return [(name, members[name], rules[name]) for name in sorted(members.keys() | rules.keys())]
