from contextlib import suppress

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.exceptions import Conflict
from agentops.guards import change_requests, limits
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import dry_run, lint, versions
from agentops.guards.policy.parser import parse
from agentops.guards.policy.schema import Policy
from approvals import kinds, requests

VERSIONS_SHOWN = 50


@staff_page("GET")
def policy(request: HttpRequest, caller: Caller, number: int | None = None) -> HttpResponse:
    in_force = versions.current()
    source = in_force.source if number is None else _source(number)
    reading = parse(source)
    context = {
        "number": in_force.number if number is None else number,
        "in_force": in_force.number,
        "source": source,
        "diff": versions.diff(_source(number - 1), source) if number else None,
        "warnings": lint.warnings(reading),
        "proposed": requests.pending_changes(kinds.POLICY_CHANGE).order_by("created_at"),
        "history": PolicyVersion.objects.defer("source").order_by("-number")[:VERSIONS_SHOWN],
    }
    return render(request, "controls/policy.html", context | _tables(reading.policy))


@staff_page("GET", "POST", needs=Permission.PROPOSE)
def edit(request: HttpRequest, caller: Caller) -> HttpResponse:
    in_force, form = versions.current(), request.POST
    source = versions.normalize_source(form.get("source", in_force.source))
    context: dict[str, object] = {"source": source, "replaces": in_force.number}
    replaces, status = in_force.number, 200
    with suppress(ValueError):
        context["replaces"] = replaces = int(form.get("replaces", ""))
    try:
        if form.get("action") == "propose":
            if asked := change_requests.propose_policy(
                caller, source, form.get("reason", ""), replaces=replaces
            ):
                return redirect("approval", asked.pk)
            messages.success(request, "The new policy is in force.")
            return redirect("policy")
        if form:
            context["preview"] = dry_run.preview(in_force, source)
    except ValidationError as error:
        context["errors"], status = error.messages, 422
    except Conflict as error:
        # The text stays, beside how it differs from what is now in force.
        preview = dry_run.preview(in_force, source)
        context |= {"errors": [str(error)], "preview": preview, "replaces": in_force.number}
        status = 409
    return render(request, "controls/policy_edit.html", context, status=status)


def _source(number: int) -> str:
    return get_object_or_404(PolicyVersion, pk=number).source if number else versions.DEFAULT_SOURCE


def _tables(policy: Policy) -> dict[str, object]:
    breakers = policy.breakers
    own = [("tool", name) for name in breakers.tools]
    own += [("workflow", name) for name in breakers.workflows]
    return {
        "policy": policy,
        "rules": [(rule, dry_run.describe_terms(rule.terms)) for rule in policy.rules],
        "limits": [(limit, limits.describe_limit(limit)) for limit in policy.limits],
        "thresholds": [("All", breakers), *((f"{s} {n}", breakers.of(s, n)) for s, n in own)],
    }
