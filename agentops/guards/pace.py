"""Throttles a workflow that calls far faster than it ever has. Admission counts nothing for it."""

from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Count, Max, Min, Q
from django.db.models.functions import TruncMinute

from agentops.guards import breakers
from agentops.guards.models import Cause, Hold, Pace, Scope
from agentops.guards.policy import versions
from agentops.guards.policy.document import Thresholds
from agentops.tasks import jobs
from agentops.tasks.models import Attempt, WaitingFor
from audit.now import now

WATCH_SECONDS = 3
MINUTE, WEEK = timedelta(minutes=1), timedelta(days=7)
# A day more than is compared, so that a full week of history can be told from less.
KEPT = WEEK + timedelta(days=1)


def watch() -> None:
    moment, thresholds = now(), versions.current().policy.breakers
    busy = _count(moment)
    throttled = set(breakers.opened().filter(cause=Cause.PACE).values_list("name", flat=True))

    def judge(workflow: str) -> None:
        _judge(workflow, thresholds.of(Scope.WORKFLOW, workflow), moment, workflow in throttled)

    jobs.handle_each({f"the workflow {name}": partial(judge, name) for name in busy | throttled})


def prune() -> None:
    Pace.objects.filter(minute__lt=now() - KEPT).delete()


def _count(moment: datetime) -> set[str]:
    # Early in a minute, the one before it is counted to its end.
    since = (moment - timedelta(seconds=3 * WATCH_SECONDS)).replace(second=0, microsecond=0)
    started = Attempt.objects.filter(started_at__gte=since).order_by()
    rows = started.values_list("step__task__workflow", TruncMinute("started_at"))
    paces = [Pace(workflow=w, minute=m, calls=n) for w, m, n in sorted(rows.annotate(Count("pk")))]
    Pace.objects.bulk_create(
        paces, update_conflicts=True, unique_fields=["workflow", "minute"], update_fields=["calls"]
    )
    return {pace.workflow for pace in paces}


@transaction.atomic
def _judge(workflow: str, thresholds: Thresholds, moment: datetime, is_throttled: bool) -> None:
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
    breaker = breakers.lock(Scope.WORKFLOW, workflow, Cause.PACE)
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
        breakers.open_breaker(breaker, reason, gap=MINUTE / ceiling)
    elif not ceiling or not (is_racing or held.exists()):
        breakers.close(breaker, "Its pace is no longer unusual.")
