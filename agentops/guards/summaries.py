"""Breakers and limits as operators see them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from django.db.models import Count, Exists, OuterRef
from django.db.models.fields.json import KeyTextTransform

from agentops.guards import breakers, limits
from agentops.guards.limits import EXACT, LimitCheck
from agentops.guards.models import Breaker, Cause, Hold, Scope, Use
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Limit
from agentops.tasks.models import LARGE_FIELDS, Step, StepStatus, Task, WaitingFor
from audit.now import Now

MAX_HELD_SHOWN = 50
WORST_FIRST = ["open", "half_open", "throttled", "closed"]


@dataclass(frozen=True)
class BreakerSummary:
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
    """For a limit by something, the figures are those of its busiest value."""

    name: str
    tools: list[str]
    allows: str
    by: str
    over: str
    currency: str | None
    used: Decimal | None
    remaining: Decimal
    latest_task: UUID | None
    waiting: int


@dataclass(frozen=True)
class ReleasePreview:
    """What releasing the kill switch would start."""

    by_workflow: list[tuple[str, int]]
    # Those of approved calls and of retries. A call that needs nobody has no step until it starts.
    totals: list[str]
    tasks: list[Task]
    queued: int

    @property
    def count(self) -> int:
        return sum(count for _, count in self.by_workflow)


def preview_release() -> ReleasePreview:
    held = Task.objects.filter(waiting_for=WaitingFor.KILL_SWITCH)
    totals: dict[str, Decimal] = defaultdict(Decimal)
    next_steps = Step.objects.filter(task__in=held, status=StepStatus.PENDING)
    for amount in next_steps.values_list("amount", flat=True):
        # A redacted one is text.
        if isinstance(amount, dict):
            totals[amount["currency"]] = EXACT.add(
                totals[amount["currency"]], Decimal(amount["amount"])
            )
    has_step = Exists(Step.objects.filter(task=OuterRef("pk"), status=StepStatus.PENDING))
    listed = (
        held.defer(*LARGE_FIELDS)
        .select_related("submitted_by")
        .order_by(has_step.desc(), "created_at")
    )
    return ReleasePreview(
        list(held.values_list("workflow").annotate(tasks=Count("pk")).order_by("-tasks")),
        [limits.format_quantity(total, currency) for currency, total in sorted(totals.items())],
        list(listed[:MAX_HELD_SHOWN]),
        Task.objects.filter(wake_at__lte=Now()).exclude(waiting_for=WaitingFor.KILL_SWITCH).count(),
    )


def breaker_summaries() -> list[BreakerSummary]:
    rows: dict[tuple[str, str], list[Breaker]] = defaultdict(list)
    for breaker in Breaker.objects.order_by("pk"):
        rows[breaker.scope, breaker.name].append(breaker)
    declared = {(scope, name) for scope in Scope.values for name in breakers.declared_names(scope)}
    shown = declared | {key for key, own in rows.items() if any(each.opened_at for each in own)}
    waiting = _waiting(WaitingFor.BREAKER, "breaker_id")
    found = [_of_breaker(*key, rows[key], waiting) for key in sorted(shown)]
    return sorted(found, key=lambda each: WORST_FIRST.index(each.state))


def limit_summaries() -> list[LimitSummary]:
    waiting = _waiting(WaitingFor.LIMIT, "limit")
    declared = versions.current().policy.limits
    return [each for limit in declared for each in _of_limit(limit, waiting.get(limit.name, 0))]


def _of_breaker(
    scope: str, name: str, own: list[Breaker], waiting: dict[object, int]
) -> BreakerSummary:
    counting = next((each for each in own if each.cause == Cause.FAILURES), Breaker())
    return BreakerSummary(
        scope,
        name,
        min((each.state for each in own), key=WORST_FIRST.index, default="closed"),
        [each.reason for each in own if each.opened_at],
        counting.failures,
        counting.last_error or None,
        counting.next_at if counting.state == "open" else None,
        sum(waiting.get(each.pk, 0) for each in own),
        breakers.latest_trip(own),
    )


def _of_limit(limit: Limit, waiting: int) -> Iterator[LimitSummary]:
    for currency in [each.currency for each in limit.amount] or [""]:
        demand, latest = LimitCheck(limit, {}, currency, None), None
        if demand.is_cumulative and limit.by != "all":
            demand, latest = _busiest(demand)
        used = demand.used(Use.objects.all())
        remaining = max(EXACT.subtract(demand.ceiling or Decimal(0), used), Decimal(0))
        yield LimitSummary(
            name=limit.name,
            tools=list(limit.tool),
            allows=limits.describe_limit(limit),
            by=limit.by,
            over=limit.over,
            currency=currency or None,
            used=limits.normalize_quantity(used) if demand.is_cumulative else None,
            remaining=limits.normalize_quantity(remaining),
            latest_task=latest,
            waiting=waiting,
        )


def _busiest(overall: LimitCheck) -> tuple[LimitCheck, UUID | None]:
    """Only a digest of the value is kept, so a task has to stand for it."""
    key, uses = f"~{overall.limit.by}", overall.counted(Use.objects.all())
    marked = uses.filter(marks__has_key=key).annotate(mark=KeyTextTransform(key, "marks"))
    top = marked.values("mark").annotate(total=overall.total()).order_by("-total").first()
    demand = LimitCheck(overall.limit, {key: top["mark"] if top else ""}, overall.currency, None)
    return demand, demand.counted(uses).order_by("-at").values_list("task", flat=True).first()


def _waiting(waiting_for: WaitingFor, by: str) -> dict[object, int]:
    held = Hold.objects.filter(task__waiting_for=waiting_for)
    return dict(held.values_list(by).annotate(Count("pk")))
