"""The pages for reading the policy, and for proposing a new one."""

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext, gettext_lazy, pgettext, pgettext_lazy

from agentops.accounts.available_checkers import describe_shortage
from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import Role
from agentops.console import unsent_forms
from agentops.console.decorators import staff_page
from agentops.exceptions import Conflict
from agentops.guards import change_requests, limits
from agentops.guards.models import PolicyVersion, scope_name
from agentops.guards.policy import excerpts, lint, previews, versions
from agentops.guards.policy.parser import parse
from agentops.guards.policy.schema import Declaration, Policy, Rule
from approvals import kinds, requests
from approvals.terms import Terms
from audit import phrases
from audit.visibility import ALL_TEAMS, NO_TEAM

VERSIONS_SHOWN = 50
# The policy's words for what a tool does. In English they are shown as the policy spells them.
EFFECT_NAMES = {
    "read": pgettext_lazy("effect of a tool", "read"),
    "idempotent": pgettext_lazy("effect of a tool", "idempotent"),
    "once": pgettext_lazy("effect of a tool", "once"),
    "external_action": pgettext_lazy("effect of a tool", "external_action"),
    "data_write": pgettext_lazy("effect of a tool", "data_write"),
    "user_output": pgettext_lazy("effect of a tool", "user_output"),
    "internal": pgettext_lazy("effect of a tool", "internal"),
}


@staff_page("GET")
def policy(request: HttpRequest, caller: Caller, number: int | None = None) -> HttpResponse:
    """Show a version of the policy, by default the one in force, as far as it is the caller's."""
    in_force, visible = versions.current(), caller.visible_teams

    def source_of(number: int | None) -> str:
        whole = in_force.source if number is None else _source_of_version(number)
        return excerpts.for_teams(whole, caller.teams, visible)

    source = source_of(number)
    parsed = parse(source)
    proposed = requests.pending_changes(kinds.POLICY_CHANGE).filter(visible.condition())
    context = {
        "number": in_force.number if number is None else number,
        "in_force": in_force.number,
        "source": source,
        "diff": versions.diff(source_of(number - 1), source) if number else None,
        "warnings": lint.warnings(parsed) if visible.is_all else [],
        "proposed": proposed.order_by("created_at"),
        "may_propose": caller.may(Permission.PROPOSE) and caller.own_teams.is_all,
        "history": PolicyVersion.objects.defer("source").order_by("-number")[:VERSIONS_SHOWN],
    }
    return render(request, "controls/policy.html", context | _table_context(parsed.policy))


@staff_page("GET", "POST", needs=Permission.PROPOSE, not_done=gettext_lazy("Nothing was proposed."))
def edit(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show the policy's editor. A post previews the edited text, or proposes it."""
    change_requests.require_may_propose(caller)
    in_force = versions.current()
    posted = unsent_forms.typed(request)
    source = versions.normalize_source(posted.get("source", in_force.source))
    try:
        # The version that was in force when the editor was opened.
        replaces = int(posted.get("replaces", ""))
    except ValueError:
        replaces = in_force.number
    context: dict[str, object] = {
        "source": source,
        "replaces": replaces,
        "shortage": _shortage_of_checkers(caller),
    }
    status = 200
    try:
        if request.POST.get("action") == "propose":
            return _propose(request, caller, source, replaces)
        if posted:
            context["preview"] = previews.preview(in_force, source)
    except ValidationError as error:
        context["errors"] = error.messages
        status = 422
    except Conflict as error:
        # The edited text is kept, beside how it differs from the policy that is now in force.
        preview = previews.preview(in_force, source)
        context |= {"errors": [str(error)], "preview": preview, "replaces": in_force.number}
        status = 409
    return render(request, "controls/policy_edit.html", context, status=status)


def _propose(request: HttpRequest, caller: Caller, source: str, replaces: int) -> HttpResponse:
    reason = request.POST.get("reason", "")
    approval = change_requests.propose_policy(caller, source, reason, replaces=replaces)
    if approval:
        return redirect("approval", approval.pk)
    messages.success(request, gettext("The new policy is in force."))
    return redirect("policy")


def _shortage_of_checkers(caller: Caller) -> str | None:
    """Return why nobody could approve the caller's proposal, or None if someone could."""
    if settings.AGENTOPS_SINGLE_PERSON:
        return None
    team = ALL_TEAMS if caller.teams else NO_TEAM
    return describe_shortage(Role.OPERATOR, Terms().seats(), [caller.checker.id], team)


def _source_of_version(number: int) -> str:
    # Version 0 is the default policy, which has no row.
    return get_object_or_404(PolicyVersion, pk=number).source if number else versions.DEFAULT_SOURCE


def _table_context(policy: Policy) -> dict[str, object]:
    """Return the rows of the page's tables of rules, limits and breakers."""
    breakers = policy.breakers
    thresholds = [(pgettext("breakers", "All"), breakers)] + [
        (f"{scope_name(scope)} {name}", breakers.of(scope, name))
        for scope, names in (("tool", breakers.tools), ("workflow", breakers.workflows))
        for name in names
    ]
    return {
        "policy": policy,
        "rules": [
            (rule, _categories_of(rule), previews.describe_terms(rule.terms))
            for rule in policy.rules
        ],
        "tools": [(name, tool, _describe_effect(tool)) for name, tool in policy.tools.items()],
        "limits": [(limit, limits.describe_limit(limit)) for limit in policy.limits],
        "thresholds": thresholds,
    }


def _categories_of(rule: Rule) -> str:
    return phrases.either(EFFECT_NAMES[category] for category in rule.match.category)


def _describe_effect(tool: Declaration) -> str:
    names = [tool.effect] if tool.effect == "read" else [tool.effect, tool.category]
    parts = [phrases.listed(EFFECT_NAMES[name] for name in names)]
    if tool.irreversible:
        parts.append(pgettext("effect of a tool", "irreversible"))
    if tool.sensitive:
        parts.append(pgettext("effect of a tool", "sensitive"))
    return phrases.clauses(parts)
