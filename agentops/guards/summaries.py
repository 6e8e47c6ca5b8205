"""Breakers and limits as operators see them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from django.db.models import Count, QuerySet
from django.db.models.fields.json import KeyTextTransform

from agentops.accounts import teams
from agentops.guards import breakers, limits
from agentops.guards.call_facts import CallFacts
from agentops.guards.limits import EXACT, LimitCheck
from agentops.guards.models import Breaker, Cause, Hold, Scope, Use
from agentops.guards.policy import versions
from agentops.guards.policy.excerpts import is_visible
from agentops.guards.policy.schema import Limit
from agentops.tasks.models import WaitingFor
from audit.visibility import Visibility

WORST_FIRST = ["open", "half_open", "throttled", "closed"]


@dataclass(frozen=True)
class BreakerSummary:
    """The breaker of one tool, workflow or team, with all its causes taken together."""

    scope: str
    name: str
    state: str
    reasons: list[str]
    failures: int
    last_error: str | None
    next_probe_at: datetime | None
    waiting: int
    # Names its latest opening, for a reset that must not close a later one.
    trip: str | None


@dataclass(frozen=True)
class LimitSummary:
    """One limit in one currency. If it has a `by`, the figures are those of its busiest value."""

    name: str
    tools: list[str]
    allows: str
    by: str
    over: str
    currency: str | None
    # What the teams that the reader may see have used.
    used: Decimal | None
    # None if other teams have used some of it too, because the difference would show how much.
    remaining: Decimal | None
    latest_task: UUID | None
    waiting: int


def breaker_summaries(visible: Visibility) -> list[BreakerSummary]:
    """Return these teams' breakers, and the shared ones, with the open ones first."""
    rows: dict[tuple[str, str], list[Breaker]] = defaultdict(list)
    for breaker in Breaker.objects.filter(visible.condition()).order_by("pk"):
        rows[breaker.scope, breaker.name].append(breaker)
    declared = {(scope, name) for scope in Scope.values for name in breakers.declared_names(scope)}
    opened = {key for key, causes in rows.items() if any(row.opened_at for row in causes)}
    all_teams = teams.current()
    shown = [key for key in declared | opened if breakers.owner_of(all_teams, *key) in visible]
    waiting = _count_waiting(WaitingFor.BREAKER, "breaker_id", visible)
    found = [_summarize_breaker(*key, rows[key], waiting) for key in sorted(shown)]
    return sorted(found, key=lambda summary: WORST_FIRST.index(summary.state))


def limit_summaries(visible: Visibility) -> list[LimitSummary]:
    """Return a summary of each limit that these teams' calls come under, for each currency."""
    waiting, policy = _count_waiting(WaitingFor.LIMIT, "limit", visible), versions.current().policy
    summaries: list[LimitSummary] = []
    for limit in policy.limits:
        tools = [each for each in limit.tool if is_visible(policy.all_teams, visible, "tool", each)]
        if tools:
            summaries += _summarize_limit(limit, tools, waiting.get(limit.name, 0), visible)
    return summaries


def _summarize_breaker(
    scope: str, name: str, causes: list[Breaker], waiting: dict[object, int]
) -> BreakerSummary:
    for_failures = next((row for row in causes if row.cause == Cause.FAILURES), Breaker())
    return BreakerSummary(
        scope,
        name,
        min((row.state for row in causes), key=WORST_FIRST.index, default="closed"),
        [row.reason for row in causes if row.opened_at],
        for_failures.failures,
        for_failures.last_error or None,
        for_failures.next_at if for_failures.state == "open" else None,
        sum(waiting.get(row.pk, 0) for row in causes),
        breakers.latest_trip(causes),
    )


def _summarize_limit(
    limit: Limit, tools: list[str], waiting: int, visible: Visibility
) -> Iterator[LimitSummary]:
    uses = Use.objects.filter(visible.condition())
    for currency in [money.currency for money in limit.amount] or [""]:
        check, latest = LimitCheck(limit, {}, currency, None), None
        if check.is_cumulative and limit.by != "all":
            check, latest = _busiest(check, uses)
        use = check.used_by_teams(visible)
        remaining = max(EXACT.subtract(check.ceiling or Decimal(0), use.used), Decimal(0))
        yield LimitSummary(
            name=limit.name,
            tools=tools,
            allows=limits.describe_limit(limit),
            by=limit.by,
            over=limit.over,
            currency=currency or None,
            used=limits.normalize_quantity(use.used) if check.is_cumulative else None,
            remaining=None if use.is_shared else limits.normalize_quantity(remaining),
            latest_task=latest,
            waiting=waiting,
        )


def _busiest(overall: LimitCheck, uses: QuerySet[Use]) -> tuple[LimitCheck, UUID | None]:
    """Return the check for the value that has used the most, and that value's latest task.

    Only a digest of the value is kept, so the task is how a person finds out which it is.
    """
    key, uses = CallFacts.loose_mark_name(overall.limit.by), overall.counted(uses)
    marked = uses.filter(marks__has_key=key).annotate(mark=KeyTextTransform(key, "marks"))
    top = marked.values("mark").annotate(total=overall.total()).order_by("-total").first()
    check = LimitCheck(overall.limit, {key: top["mark"] if top else ""}, overall.currency, None)
    return check, check.counted(uses).order_by("-at").values_list("task", flat=True).first()


def _count_waiting(waiting_for: WaitingFor, by: str, visible: Visibility) -> dict[object, int]:
    held = Hold.objects.filter(visible.condition("task__team"), task__waiting_for=waiting_for)
    return dict(held.values_list(by).annotate(Count("pk")))
