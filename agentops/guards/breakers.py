"""Opening and closing breakers. `agentops_admit` enforces them, and chooses the probes."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404

from agentops.accounts.callers import Caller, Permission
from agentops.guards import admission
from agentops.guards.models import Breaker, Cause, Pace, Scope
from agentops.guards.policy import versions
from agentops.guards.policy.spelling import as_regex
from agentops.sdk import registry
from agentops.sdk.errors import suggest
from agentops.sdk.tools import Tool
from agentops.tasks.models import Task
from agentops.tasks.reasons import checked_reason, signed
from approvals.decisions import Conflict
from approvals.models import Approval, Status
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.now import Now, now


def name_of(tool: Tool[..., Any]) -> str:
    # A compensation goes to the same service as its tool.
    return (tool.compensates or tool).name


def names(scope: str) -> list[str]:
    if scope == Scope.WORKFLOW:
        return sorted(registry.workflows)
    declared = [name for name in versions.current().policy.tools if not as_regex((name,))]
    counted = Breaker.objects.filter(scope=scope, failures__gt=0).values_list("name", flat=True)
    return sorted({*map(name_of, registry.tools.values()), *declared, *counted})


def opened() -> QuerySet[Breaker]:
    return Breaker.objects.exclude(opened_at=None)


def is_open(tool: Tool[..., Any]) -> bool:
    return opened().filter(scope=Scope.TOOL, name=name_of(tool)).exists()


def latest_trip(causes: Iterable[Breaker]) -> str | None:
    """Name the latest opening among one breaker's rows, or return None if it is closed."""
    openings = [breaker.opened_at for breaker in causes if breaker.opened_at]
    return f"{max(openings).timestamp():.6f}" if openings else None


@transaction.atomic
def trip(caller: Caller, scope: str, name: str, reason: str) -> None:
    """Once this returns no attempt that it covers is admitted, until it is reset."""
    reason = _begin(caller, scope, name, reason)
    admission.shut()
    breaker = lock(scope, name, Cause.HAND)
    open_breaker(breaker, signed("Tripped", caller, reason), actor=caller.actor)


@transaction.atomic
def reset(caller: Caller, scope: str, name: str, reason: str, *, trip: str | None = None) -> None:
    """Close a breaker, whatever opened it. Raises Conflict if `trip` is not its latest opening."""
    reason = _begin(caller, scope, name, reason)
    causes = list(opened().filter(scope=scope, name=name).order_by("pk").select_for_update())
    if causes and trip is not None and trip != latest_trip(causes):
        reasons = " ".join(breaker.reason for breaker in causes)
        raise Conflict(f"The breaker has changed meanwhile, and stays open. {reasons}")
    for breaker in causes:
        close(breaker, signed("Reset", caller, reason), caller.actor)
        if breaker.cause == Cause.PACE:
            # Or the same figures would throttle it again at once.
            lately = Pace.objects.filter(workflow=name, minute__gt=Now() - timedelta(minutes=2))
            lately.update(is_accepted=True)


def hold_for_review(task: Task, approval: Approval, figures: str | None) -> None:
    """Hold the task's workflow for an unusual amount. None if the amount is one no more."""
    if figures:
        breaker, is_new = Breaker.objects.get_or_create(
            scope=Scope.WORKFLOW, name=task.workflow, cause=Cause.AMOUNT, approval=approval
        )
        # One that an operator has reset stays so.
        if is_new:
            open_breaker(breaker, f"{figures} It is held until that call is decided.")
    else:
        _drop(Breaker.objects.filter(approval=approval), "The amount is no longer unusual.")


@transaction.atomic
def end_decided_holds() -> None:
    for_review = Breaker.objects.filter(cause=Cause.AMOUNT)
    _drop(for_review.exclude(approval__status=Status.PENDING), "The unusual call has been decided.")


def lock(scope: str, name: str, cause: Cause) -> Breaker:
    return Breaker.objects.select_for_update().get_or_create(scope=scope, name=name, cause=cause)[0]


def open_breaker(
    breaker: Breaker, reason: str, *, gap: timedelta | None = None, actor: Actor = SYSTEM
) -> None:
    """With a `gap`, one attempt may pass after each."""
    breaker.opened_at, breaker.reason, breaker.gap = now(), reason, gap
    breaker.next_at, breaker.probe = now() + gap if gap else None, None
    breaker.save()
    _record("breaker.opened", breaker, reason, actor)


def close(breaker: Breaker, reason: str, actor: Actor = SYSTEM) -> None:
    breaker.opened_at = breaker.next_at = breaker.probe = None
    breaker.failures, breaker.reason = 0, ""
    breaker.save()
    _record("breaker.closed", breaker, reason, actor)


def _drop(breakers: QuerySet[Breaker], reason: str) -> None:
    for breaker in breakers.order_by("pk").select_for_update(of=["self"]):
        if breaker.opened_at:
            close(breaker, reason)
        breaker.delete()


def _begin(caller: Caller, scope: str, name: str, reason: str) -> str:
    caller.require(Permission.OPERATE)
    if scope not in Scope.values:
        raise Http404(f"A breaker is a tool's or a workflow's; got {scope[:50]!r}.")
    # One may still be open on something that a deploy has removed.
    known = {*names(scope), *opened().filter(scope=scope).values_list("name", flat=True)}
    if name not in known:
        raise Http404(f"There is no {scope} {name[:100]!r}. {suggest(name[:100], known)}")
    return checked_reason(reason)


def _record(action: str, breaker: Breaker, reason: str, actor: Actor) -> None:
    body = {"scope": breaker.scope, "name": breaker.name, "cause": breaker.cause, "reason": reason}
    trail.append(action, actor, body, tool=breaker.name if breaker.scope == Scope.TOOL else "")
