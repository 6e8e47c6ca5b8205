"""Opening and closing breakers. `agentops_admit` enforces them, and chooses the probes.

Counts the failures in a row that open a breaker, and hears its probe.

Throttles a workflow that calls far faster than it ever has. Admission counts nothing for it.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Min, Q, QuerySet
from django.db.models.functions import TruncMinute

from agentops.accounts.callers import Caller, Permission, clean_reason, describe_action
from agentops.exceptions import Conflict, NotFound
from agentops.guards import admission_lock
from agentops.guards.models import Breaker, Cause, Hold, Pace, Scope
from agentops.guards.policy import versions
from agentops.guards.policy.fields import as_regex
from agentops.guards.policy.schema import Thresholds
from agentops.sdk import registry
from agentops.sdk.errors import suggest
from agentops.sdk.retry import Fault
from agentops.sdk.tools import Tool
from agentops.tasks import audit_events, jobs
from agentops.tasks.models import Attempt, State, Step, Task, Trait, WaitingFor
from approvals.models import Approval, Status
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.now import Now, now


def name_for_tool(tool: Tool[..., Any]) -> str:
    # A compensation goes to the same service as its tool.
    return (tool.compensates or tool).name


def declared_names(scope: str) -> list[str]:
    if scope == Scope.WORKFLOW:
        return sorted(registry.workflows)
    declared = [name for name in versions.current().policy.tools if not as_regex((name,))]
    counted = Breaker.objects.filter(scope=scope, failures__gt=0).values_list("name", flat=True)
    return sorted({*map(name_for_tool, registry.tools.values()), *declared, *counted})


def open_breakers() -> QuerySet[Breaker]:
    return Breaker.objects.exclude(opened_at=None)


def is_open(tool: Tool[..., Any]) -> bool:
    return open_breakers().filter(scope=Scope.TOOL, name=name_for_tool(tool)).exists()


def latest_trip(causes: Iterable[Breaker]) -> str | None:
    """Name the latest opening among one breaker's rows, or return None if it is closed."""
    openings = [breaker.opened_at for breaker in causes if breaker.opened_at]
    return f"{max(openings).timestamp():.6f}" if openings else None


@transaction.atomic
def trip(caller: Caller, scope: str, name: str, reason: str) -> None:
    """Once this returns no attempt that it covers is admitted, until it is reset."""
    reason = _begin(caller, scope, name, reason)
    admission_lock.acquire()
    breaker = lock(scope, name, Cause.HAND)
    open_breaker(breaker, describe_action("Tripped", caller, reason), actor=caller.actor)


@transaction.atomic
def reset(caller: Caller, scope: str, name: str, reason: str, *, trip: str | None = None) -> None:
    """Close a breaker, whatever opened it. Raises Conflict if `trip` is not its latest opening."""
    reason = _begin(caller, scope, name, reason)
    causes = list(open_breakers().filter(scope=scope, name=name).order_by("pk").select_for_update())
    if causes and trip is not None and trip != latest_trip(causes):
        reasons = " ".join(breaker.reason for breaker in causes)
        raise Conflict(f"The breaker has changed meanwhile, and stays open. {reasons}")
    for breaker in causes:
        close(breaker, describe_action("Reset", caller, reason), caller.actor)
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
        raise NotFound(f"A breaker is a tool's or a workflow's; got {scope[:50]!r}.")
    # One may still be open on something that a deploy has removed.
    known = {
        *declared_names(scope),
        *open_breakers().filter(scope=scope).values_list("name", flat=True),
    }
    if name not in known:
        raise NotFound(f"There is no {scope} {name[:100]!r}. {suggest(name[:100], known)}")
    return clean_reason(reason)


def _record(action: str, breaker: Breaker, reason: str, actor: Actor) -> None:
    body = {"scope": breaker.scope, "name": breaker.name, "cause": breaker.cause, "reason": reason}
    trail.append(action, actor, body, tool=breaker.name if breaker.scope == Scope.TOOL else "")


class Health(Enum):
    WORKS = auto()
    FAILS = auto()
    # A business refusal neither adds to a row nor ends one, but it is an answer to a probe.
    DECLINES = auto()
    UNCLEAR = auto()


HEALTH_BY_FAULT: dict[str | None, Health] = {
    None: Health.WORKS,
    Fault.PERMANENT: Health.DECLINES,
    # The service is up and has named its own wait; or it was the worker that failed.
    Fault.RATE_LIMIT: Health.UNCLEAR,
    Fault.INTERRUPTED: Health.UNCLEAR,
}


def count_attempt(task: Task, tool: Tool[..., Any], step: Step, has_failures: bool) -> None:
    """`has_failures` says that the tool's breaker has counted a failure."""
    sign = HEALTH_BY_FAULT.get(None if step.succeeded else step.faults[-1], Health.FAILS)
    if has_failures or sign == Health.FAILS:
        _count_result(Scope.TOOL, name_for_tool(tool), task, sign, step.error)


def count_task(task: Task) -> None:
    # Plans share only their workflow's name, and one user's must not hold another's.
    if task.workflow in registry.workflows and registry.workflows[task.workflow].is_built_in:
        return
    if task.state == State.COMPLETED:
        sign = Health.WORKS
    elif task.state == State.CANCELLED:
        sign = Health.UNCLEAR
    else:
        # That people or the policy turned a task down says nothing against its workflow.
        sign = Health.DECLINES if Trait.DECLINED in task.traits else Health.FAILS
    watched = Breaker.objects.filter(scope=Scope.WORKFLOW, name=task.workflow, failures__gt=0)
    if sign == Health.FAILS or watched.exists():
        _count_result(Scope.WORKFLOW, task.workflow, task, sign, task.error)


@transaction.atomic
def _count_result(scope: Scope, name: str, task: Task, sign: Health, error: str) -> None:
    breaker = lock(scope, name, Cause.FAILURES)
    if breaker.opened_at and breaker.probe != task.pk:
        # It began before the breaker opened, so it says nothing of how things are now.
        return
    thresholds = versions.current().policy.breakers.of(scope, name)
    if sign == Health.FAILS:
        breaker.failures += 1
        breaker.last_error = audit_events.redacted(task, {"error": error})["error"]
    if breaker.opened_at and sign in (Health.WORKS, Health.DECLINES):
        close(breaker, "Its probe got through.")
    elif breaker.opened_at:
        breaker.next_at, breaker.probe = now() + thresholds.cool_down, None
        breaker.save()
        body = {"scope": scope.value, "name": name, "error": error}
        audit_events.record(task, "breaker.probe_failed", body)
    elif sign == Health.FAILS and thresholds.failures and breaker.failures >= thresholds.failures:
        counted = "attempts" if scope == Scope.TOOL else "tasks"
        reason = f"{breaker.failures} {counted} in a row failed, the last with {breaker.last_error}"
        open_breaker(breaker, reason, gap=thresholds.cool_down)
    else:
        breaker.failures = 0 if sign == Health.WORKS else breaker.failures
        breaker.save()


WATCH_PACE_SECONDS = 3
MINUTE, WEEK = timedelta(minutes=1), timedelta(days=7)
# A day more than is compared, so that a full week of history can be told from less.
PACE_KEPT_FOR = WEEK + timedelta(days=1)


def watch_pace() -> None:
    moment, thresholds = now(), versions.current().policy.breakers
    busy = _count_pace(moment)
    throttled = set(open_breakers().filter(cause=Cause.PACE).values_list("name", flat=True))

    def judge(workflow: str) -> None:
        _judge_pace(
            workflow, thresholds.of(Scope.WORKFLOW, workflow), moment, workflow in throttled
        )

    jobs.handle_each({f"the workflow {name}": partial(judge, name) for name in busy | throttled})


def prune_pace() -> None:
    Pace.objects.filter(minute__lt=now() - PACE_KEPT_FOR).delete()


def _count_pace(moment: datetime) -> set[str]:
    # Early in a minute, the one before it is counted to its end.
    since = (moment - timedelta(seconds=3 * WATCH_PACE_SECONDS)).replace(second=0, microsecond=0)
    started = Attempt.objects.filter(started_at__gte=since).order_by()
    rows = started.values_list("step__task__workflow", TruncMinute("started_at"))
    paces = [Pace(workflow=w, minute=m, calls=n) for w, m, n in sorted(rows.annotate(Count("pk")))]
    Pace.objects.bulk_create(
        paces, update_conflicts=True, unique_fields=["workflow", "minute"], update_fields=["calls"]
    )
    return {pace.workflow for pace in paces}


@transaction.atomic
def _judge_pace(
    workflow: str, thresholds: Thresholds, moment: datetime, is_throttled: bool
) -> None:
    minutes, is_recent = Pace.objects.filter(workflow=workflow), Q(minute__gt=moment - 2 * MINUTE)
    is_usual = Q(minute__gt=moment - WEEK) & (
        ~is_recent & Q(is_accepted=None) | Q(is_accepted=True)
    )
    found = minutes.aggregate(
        first=Min("minute", default=moment),
        lately=Max("calls", filter=is_recent, default=0),
        busiest=Max("calls", filter=is_usual, default=0),
    )
    has_history = found["first"] <= moment - thresholds.pace_history
    ceiling = found["busiest"] * (thresholds.pace_factor or 0) * has_history
    is_racing = 0 < ceiling < found["lately"]
    if not (is_racing or is_throttled):
        return
    jobs.limit_lock_waits()
    breaker = lock(Scope.WORKFLOW, workflow, Cause.PACE)
    if is_throttled and not breaker.opened_at:
        # An operator has just reset it.
        return
    # Or each throttled minute would raise the next one's ceiling.
    minutes.filter(is_recent, is_accepted=None).update(is_accepted=False)
    held = Hold.objects.filter(breaker_id=breaker.pk, task__waiting_for=WaitingFor.BREAKER)
    if not breaker.opened_at:
        reason = (
            f"It made {found['lately']:,} calls in a minute, and its busiest of the past week had "
            f"{found['busiest']:,}. It is held to {ceiling:,.0f} a minute."
        )
        open_breaker(breaker, reason, gap=MINUTE / ceiling)
    elif not ceiling or not (is_racing or held.exists()):
        close(breaker, "Its pace is no longer unusual.")
