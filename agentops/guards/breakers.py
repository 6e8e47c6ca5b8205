"""Opens and closes breakers. An open breaker holds the attempts of a tool, workflow or team.

There are four causes, and this module has a part for each:

1. By hand: an operator trips a breaker. An operator can also reset one, whatever opened it.
   This is the only cause for a team's breaker, which people know as stopping the team.
2. An unusual amount: the workflow is held until people have decided that call.
3. Failures in a row: after a cool-down one attempt may pass as a probe, and its answer decides
   whether the breaker closes.
4. Pace: a workflow that calls far faster than it ever has is throttled. The clock counts the
   attempts, so that this costs admission nothing.

`agentops_admit` enforces the breakers and chooses the probes. `held_tasks` wakes what they held.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Min, Q, QuerySet
from django.db.models.functions import TruncMinute
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.accounts.teams import Teams
from agentops.exceptions import Conflict, NotFound
from agentops.guards import admission_lock
from agentops.guards.declared_tools import coding_kind
from agentops.guards.models import Breaker, Cause, Hold, Pace, Scope, scope_name
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Thresholds
from agentops.guards.wording import BreakerReason
from agentops.sdk import registry
from agentops.sdk.name_patterns import as_regex
from agentops.sdk.retry import Fault
from agentops.sdk.tools import Tool
from agentops.tasks import audit_events, jobs
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import Attempt, State, Step, Task, Trait, WaitingFor
from approvals.models import Approval, Status
from audit import messages, phrases, trail
from audit.actors import SYSTEM, Actor
from audit.messages import translated
from audit.now import Now, now
from audit.visibility import NO_TEAM, Visibility, team_field

WATCH_PACE_SECONDS = 3
# Early in a minute, the one before it is counted to its end.
PACE_OVERLAP_SECONDS = 3 * WATCH_PACE_SECONDS
HAS_PACE_TO_WATCH = Condition(
    f"""(SELECT max(started_at) FROM tasks_attempt)
        >= date_trunc('minute', agentops_now() - interval '{PACE_OVERLAP_SECONDS} seconds')
    OR EXISTS (SELECT FROM guards_breaker WHERE cause = '{Cause.PACE}' AND opened_at IS NOT NULL)"""
)
MINUTE, WEEK = timedelta(minutes=1), timedelta(days=7)
# A day more than is compared, so that a full week of history can be told from less.
PACE_KEPT_FOR = WEEK + timedelta(days=1)


def name_for_tool(tool: Tool[..., Any]) -> str:
    """Return the name of the breaker that covers the tool."""
    # A compensation goes to the same service as its tool.
    return tool.breaker_name or (tool.compensates or tool).name


def declared_names(scope: str) -> list[str]:
    """Return the names of the tools, workflows or teams that can have a breaker."""
    if scope == Scope.TEAM:
        return list(versions.current().policy.teams)
    if scope == Scope.WORKFLOW:
        return sorted(registry.workflows)
    declared = [name for name in versions.current().policy.tools if not as_regex((name,))]
    counted = Breaker.objects.filter(scope=scope, failures__gt=0).values_list("name", flat=True)
    return sorted({*map(name_for_tool, registry.tools.values()), *declared, *counted})


def owner_of(teams: Teams, scope: str, name: str) -> str:
    """Return the team that owns this breaker. One with no team is shared by everyone."""
    if scope == Scope.TEAM:
        return name
    return teams.of_tool(name) if scope == Scope.TOOL else teams.of_workflow(name)


def open_breakers() -> QuerySet[Breaker]:
    """Return the rows that are open, which includes those that throttle."""
    return Breaker.objects.exclude(opened_at=None)


def open_for(visible: Visibility) -> list[Breaker]:
    """Return the open rows that these teams may know of."""
    rows, teams = open_breakers().filter(visible.condition()), versions.current().policy.all_teams
    return [row for row in rows if owner_of(teams, row.scope, row.name) in visible]


def is_open(tool: Tool[..., Any]) -> bool:
    """Whether the tool's own breaker is open, for any cause."""
    return open_breakers().filter(scope=Scope.TOOL, name=name_for_tool(tool)).exists()


def latest_trip(causes: Iterable[Breaker]) -> str | None:
    """Return a text that identifies one breaker's latest opening, or None if it is closed."""
    openings = [breaker.opened_at for breaker in causes if breaker.opened_at]
    return f"{max(openings).timestamp():.6f}" if openings else None


def _lock(scope: str, name: str, cause: Cause) -> Breaker:
    """Lock the breaker's row for this cause and return it. A missing row is created."""
    return Breaker.objects.select_for_update().get_or_create(scope=scope, name=name, cause=cause)[0]


def _open(
    breaker: Breaker, reason: str, *, gap: timedelta | None = None, actor: Actor = SYSTEM
) -> None:
    """Open a locked breaker. With a `gap`, it lets one attempt pass after each such gap."""
    breaker.opened_at, breaker.reason, breaker.gap = now(), reason, gap
    breaker.next_at = now() + gap if gap else None
    breaker.probe = None
    breaker.save()
    _record("breaker.opened", breaker, reason, actor)


def _close(breaker: Breaker, reason: str, actor: Actor = SYSTEM) -> None:
    """Close a locked breaker, and start its count of failures afresh."""
    breaker.opened_at = breaker.next_at = breaker.probe = None
    breaker.failures, breaker.reason = 0, ""
    breaker.save()
    _record("breaker.closed", breaker, reason, actor)


def _record(action: str, breaker: Breaker, reason: str, actor: Actor) -> None:
    body: dict[str, object] = {"scope": breaker.scope, "name": breaker.name}
    body |= {"cause": breaker.cause, **messages.sentence_fields("reason", reason)}
    owner = owner_of(versions.current().policy.all_teams, breaker.scope, breaker.name)
    body |= team_field(breaker.team or owner)
    trail.append(action, actor, body, tool=breaker.name if breaker.scope == Scope.TOOL else "")


# 1. By hand


@transaction.atomic
def trip(caller: Caller, scope: str, name: str, reason: str) -> None:
    """Open a breaker by hand. Once this returns, it admits no attempt until it is reset."""
    reason = _check_request(caller, scope, name, reason)
    done = BreakerReason.TEAM_STOPPED if scope == Scope.TEAM else BreakerReason.BREAKER_TRIPPED
    admission_lock.acquire()
    breaker = _lock(scope, name, Cause.HAND)
    _open(breaker, done(person=caller.actor.name, reason=reason), actor=caller.actor)


@transaction.atomic
def reset(caller: Caller, scope: str, name: str, reason: str, *, trip: str | None = None) -> None:
    """Close a breaker, whatever opened it. Raises Conflict if `trip` is not its latest opening."""
    reason = _check_request(caller, scope, name, reason)
    done = BreakerReason.TEAM_RESUMED if scope == Scope.TEAM else BreakerReason.BREAKER_RESET
    own = open_breakers().filter(caller.own_teams.condition(), scope=scope, name=name)
    causes = list(own.order_by("pk").select_for_update())
    if causes and trip is not None and trip != latest_trip(causes):
        changed = gettext("The breaker has changed meanwhile, and stays open.")
        raise Conflict(phrases.sentences(changed, *(translated(each.reason) for each in causes)))
    for breaker in causes:
        _close(breaker, done(person=caller.actor.name, reason=reason), caller.actor)
        if breaker.cause == Cause.PACE:
            # Otherwise the same figures would throttle it again at once.
            recent = Pace.objects.filter(workflow=name, minute__gt=Now() - timedelta(minutes=2))
            recent.update(is_accepted=True)


def _check_request(caller: Caller, scope: str, name: str, reason: str) -> str:
    """Check an operator's request to trip or reset a breaker, and return its cleaned reason."""
    caller.require(Permission.OPERATE)
    if scope not in Scope.values:
        raise NotFound(f"A breaker is a tool's, a workflow's or a team's; got {scope[:50]!r}.")
    # One may still be open on something that a deploy has removed.
    still_open = open_breakers().filter(scope=scope).values_list("name", flat=True)
    teams, own_teams = caller.teams, caller.own_teams
    names = {*declared_names(scope), *still_open}
    known = {each for each in names if owner_of(teams, scope, each) in own_teams}
    if name not in known:
        hint = translated(phrases.suggestion(name[:100], known))
        refusal = gettext("There is no {scope} {name}. {hint}")
        raise NotFound(refusal.format(scope=scope_name(scope), name=repr(name[:100]), hint=hint))
    return clean_reason(reason)


# 2. An unusual amount


def open_for_unusual_amount(task: Task, approval: Approval, figures: str) -> None:
    """Hold the task's workflow until this approval is decided. `figures` says how unusual it is."""
    breaker, is_new = Breaker.objects.get_or_create(
        scope=Scope.WORKFLOW,
        name=task.workflow,
        cause=Cause.AMOUNT,
        approval=approval,
        team=task.team,
    )
    # One that an operator has reset stays closed.
    if is_new:
        _open(breaker, BreakerReason.HELD_FOR_AMOUNT(figures=figures))


def close_for_usual_amount(approval: Approval) -> None:
    """Close any breaker that was opened for this approval, whose amount has since been edited."""
    _close_and_delete(Breaker.objects.filter(approval=approval), BreakerReason.AMOUNT_IS_USUAL())


@transaction.atomic
def close_for_decided_amounts() -> None:
    """Close the breakers whose unusual amounts have been decided."""
    for_review = Breaker.objects.filter(cause=Cause.AMOUNT)
    _close_and_delete(
        for_review.exclude(approval__status=Status.PENDING), BreakerReason.AMOUNT_IS_DECIDED()
    )


def _close_and_delete(breakers: QuerySet[Breaker], reason: str) -> None:
    for breaker in breakers.order_by("pk").select_for_update(of=["self"]):
        if breaker.opened_at:
            _close(breaker, reason)
        breaker.delete()


# 3. Failures in a row


class Health(Enum):
    """What the result of an attempt or task says about its tool or workflow."""

    WORKS = auto()
    FAILS = auto()
    # A business refusal leaves the count of failures as it is, but shows that a probe got through.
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
    """Count the step's latest attempt for its tool's breaker.

    `has_failures` says that the breaker has already counted a failure. If it has not, a success
    changes nothing and costs no query.
    """
    health = HEALTH_BY_FAULT.get(None if step.succeeded else step.faults[-1], Health.FAILS)
    # A dry run may close a breaker as its probe, but must not open one that holds real work.
    # Nor must one developer's failed or declined calls hold everyone's coding agents.
    if (task.is_dry_run or coding_kind(tool)) and health != Health.WORKS:
        return
    if has_failures or health == Health.FAILS:
        _count_result(Scope.TOOL, name_for_tool(tool), task, health, step.error)


def count_task(task: Task) -> None:
    """Count a task that has ended for its workflow's breaker."""
    # Plans share only their workflow's name, and one user's must not hold another's.
    if task.workflow in registry.workflows and registry.workflows[task.workflow].is_built_in:
        return
    # A line that fails must not hold the others. Its tool's breaker still counts it.
    # Nor must a dry run hold real work.
    if task.line_number or task.is_dry_run:
        return
    if task.continued_as_id:
        # Its work may yet fail, so the count of failures stays. As a probe, it has got through.
        health = Health.DECLINES
    elif task.state == State.COMPLETED:
        health = Health.WORKS
    elif task.state == State.CANCELLED:
        health = Health.UNCLEAR
    else:
        # That people or the policy turned a task down says nothing against its workflow.
        health = Health.DECLINES if Trait.DECLINED in task.traits else Health.FAILS
    watched = Breaker.objects.filter(scope=Scope.WORKFLOW, name=task.workflow, failures__gt=0)
    if health == Health.FAILS or watched.exists():
        _count_result(Scope.WORKFLOW, task.workflow, task, health, task.error)


@transaction.atomic
def _count_result(scope: Scope, name: str, task: Task, health: Health, error: str) -> None:
    """Add one result to the breaker's failures in a row, and open or close it if that is due."""
    breaker = _lock(scope, name, Cause.FAILURES)
    if breaker.opened_at and breaker.probe != task.pk:
        # It began before the breaker opened, so it says nothing of how things are now.
        return
    policy = versions.current().policy
    thresholds = policy.breakers.of(scope, name)
    if health == Health.FAILS:
        breaker.failures += 1
        # Everyone who shares the breaker reads this, and an error may quote the call.
        if task.team in (NO_TEAM, owner_of(policy.all_teams, scope, name)):
            breaker.last_error = _without_secrets(task, error)
        else:
            breaker.last_error = BreakerReason.PRIVATE_ERROR()
    if breaker.opened_at and health in (Health.WORKS, Health.DECLINES):
        _close(breaker, BreakerReason.PROBE_GOT_THROUGH())
    elif breaker.opened_at:
        breaker.next_at, breaker.probe = now() + thresholds.cool_down, None
        breaker.save()
        body = {"scope": scope.value, "name": name, "error": error}
        audit_events.record(task, "breaker.probe_failed", body)
    elif health == Health.FAILS and thresholds.failures and breaker.failures >= thresholds.failures:
        is_tool = scope == Scope.TOOL
        wording = BreakerReason.ATTEMPTS_IN_A_ROW if is_tool else BreakerReason.TASKS_IN_A_ROW
        reason = wording(count=breaker.failures, last_error=breaker.last_error)
        _open(breaker, reason, gap=thresholds.cool_down)
    else:
        breaker.failures = 0 if health == Health.WORKS else breaker.failures
        breaker.save()


def _without_secrets(task: Task, error: str) -> str:
    def mask(text: str) -> str:
        return str(audit_events.redacted(task, {"error": text})["error"])

    # A secret may span two values of a message, so one that has been masked is kept as plain text.
    masked = mask(error)
    return messages.cleaned(error, mask) if masked == error else masked


# 4. Pace


def watch_pace() -> None:
    """Throttle the workflows that are far too fast, and free those that no longer are."""
    moment, thresholds = now(), versions.current().policy.breakers
    busy = _count_pace(moment)
    throttled = set(open_breakers().filter(cause=Cause.PACE).values_list("name", flat=True))

    def judge(workflow: str) -> None:
        _judge_pace(
            workflow, thresholds.of(Scope.WORKFLOW, workflow), moment, workflow in throttled
        )

    jobs.handle_each({f"the workflow {name}": partial(judge, name) for name in busy | throttled})


def prune_pace() -> None:
    """Delete the counts that are too old to be compared."""
    Pace.objects.filter(minute__lt=now() - PACE_KEPT_FOR).delete()


def _count_pace(moment: datetime) -> set[str]:
    """Store each workflow's attempts in the current minute. Returns the workflows that had any."""
    since = (moment - timedelta(seconds=PACE_OVERLAP_SECONDS)).replace(second=0, microsecond=0)
    # A batch is far faster than its workflow usually is, but people have approved each line.
    counted = {"step__task__line_number": None, "step__task__dry_run_of": None}
    started = Attempt.objects.filter(started_at__gte=since, **counted).order_by()
    rows = started.values_list("step__task__workflow", TruncMinute("started_at"))
    paces = [
        Pace(workflow=workflow, minute=minute, calls=calls)
        for workflow, minute, calls in sorted(rows.annotate(Count("pk")))
    ]
    Pace.objects.bulk_create(
        paces, update_conflicts=True, unique_fields=["workflow", "minute"], update_fields=["calls"]
    )
    return {pace.workflow for pace in paces}


@transaction.atomic
def _judge_pace(
    workflow: str, thresholds: Thresholds, moment: datetime, is_throttled: bool
) -> None:
    """Compare a workflow's last two minutes with its past week, and open or close its throttle."""
    minutes = Pace.objects.filter(workflow=workflow)
    is_recent = Q(minute__gt=moment - 2 * MINUTE)
    is_usual = Q(minute__gt=moment - WEEK) & (
        ~is_recent & Q(is_accepted=None) | Q(is_accepted=True)
    )
    found = minutes.aggregate(
        first=Min("minute", default=moment),
        recent=Max("calls", filter=is_recent, default=0),
        busiest=Max("calls", filter=is_usual, default=0),
    )
    has_history = found["first"] <= moment - thresholds.pace_history
    # Zero means that there is no ceiling.
    ceiling = found["busiest"] * (thresholds.pace_factor or 0) if has_history else 0
    is_too_fast = 0 < ceiling < found["recent"]
    if not (is_too_fast or is_throttled):
        return
    jobs.limit_lock_waits()
    breaker = _lock(Scope.WORKFLOW, workflow, Cause.PACE)
    if is_throttled and not breaker.opened_at:
        # An operator has just reset it.
        return
    # Otherwise each throttled minute would raise the next one's ceiling.
    minutes.filter(is_recent, is_accepted=None).update(is_accepted=False)
    held = Hold.objects.filter(breaker_id=breaker.pk, task__waiting_for=WaitingFor.BREAKER)
    if not breaker.opened_at:
        reason = BreakerReason.PACE_IS_UNUSUAL(
            recent=f"{found['recent']:,}",
            busiest=f"{found['busiest']:,}",
            ceiling=f"{ceiling:,.0f}",
        )
        _open(breaker, reason, gap=MINUTE / ceiling)
    elif not ceiling or not (is_too_fast or held.exists()):
        _close(breaker, BreakerReason.PACE_IS_USUAL())
