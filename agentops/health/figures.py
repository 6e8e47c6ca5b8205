"""The health figures. docs/health.md defines each in words."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from django.db import transaction
from django.db.models import Count, DateTimeField, F, Func, Q, QuerySet, Sum, Value

from agentops.health.latency import Percentile
from agentops.sdk.durations import format_duration
from agentops.tasks.models import SUMMED, State, Task, Trait
from approvals.models import Approval, Status
from audit import query_planner

# Periods are counted from here, so that a chart's bars stay in place.
ORIGIN = datetime(2000, 1, 1, tzinfo=UTC)
HELP = {Trait.RETRIED, Trait.FELL_BACK, Trait.RESCUED, Trait.RECOVERED}


@dataclass(frozen=True)
class TaskGroup:
    """The tasks that ended alike in one period."""

    period: datetime
    state: str
    traits: Collection[str]
    tasks: int
    queue_delay: timedelta
    recoveries: int
    recovery_time: timedelta
    compensations: int
    failed_compensations: int

    @property
    def counted(self) -> int:
        """A task that people called off is neither a success nor a failure."""
        is_called_off = self.state == State.CANCELLED or Trait.DECLINED in self.traits
        return self.tasks * (Trait.RESCUED in self.traits or not is_called_off)

    @property
    def completed(self) -> int:
        return self.tasks * (self.state == State.COMPLETED)


@dataclass(frozen=True)
class Figure:
    name: str
    label: str
    unit: Literal["ratio", "seconds", "tasks"]
    # It is healthy over, under or at this.
    side: Literal[">", "<", "="]
    bound: float
    # A group's part of the numerator and of the denominator.
    parts: Callable[[TaskGroup], tuple[float, float]]
    # The task list's filter for the tasks behind it.
    tasks: str

    def read(self, groups: Collection[TaskGroup], more: tuple[int, int] = (0, 0)) -> "Reading":
        parts = [*map(self.parts, groups), more]
        part, whole = sum(each[0] for each in parts), sum(each[1] for each in parts)
        value = None if not whole else part if self.unit == "tasks" else part / whole
        return Reading(self, value, int(whole))

    def shown(self, value: float) -> str:
        if self.unit == "ratio":
            percent = 100 * value
            # One failure in ten thousand is not 100%, and just under a target is not the target.
            for mark in (0, self.bound, 1):
                if value != mark and round(percent, 1) == round(100 * mark, 1):
                    percent = 100 * mark + (0.1 if value > mark else -0.1)
            return f"{round(percent, 1):g}%"
        return (
            format_duration(timedelta(seconds=value)) if self.unit == "seconds" else f"{value:,.0f}"
        )

    @property
    def target(self) -> str:
        return f"{self.side} {self.shown(self.bound)}".removeprefix("= ")


@dataclass(frozen=True)
class Reading:
    figure: Figure
    # None if there is nothing to go by.
    value: float | None
    among: int

    def __str__(self) -> str:
        return "no data" if self.value is None else self.figure.shown(self.value)

    @property
    def is_healthy(self) -> bool | None:
        if (value := self.value) is None:
            return None
        bound = self.figure.bound
        return {">": value > bound, "<": value < bound, "=": value == bound}[self.figure.side]


def _with(trait: Trait) -> Callable[[TaskGroup], tuple[float, float]]:
    return lambda group: (group.counted * (trait in group.traits), group.counted)


def _after_retry(group: TaskGroup) -> tuple[float, float]:
    return (group.completed, group.counted) if Trait.RETRIED in group.traits else (0, 0)


SUCCESS = Figure(
    "task_success",
    "Task success",
    "ratio",
    ">",
    0.95,
    lambda group: (group.completed, group.counted),
    "outcome=unsuccessful",
)
RESCUES = Figure(
    "rescued", "Rescued by a person", "ratio", "<", 0.05, _with(Trait.RESCUED), "outcome=rescued"
)
UNRESTORED = Figure(
    "unrestored",
    "Checkpoints not restored",
    "tasks",
    "=",
    0,
    lambda group: (group.tasks * (Trait.UNRESTORED in group.traits), group.tasks),
    "outcome=unrestored",
)
COMPENSATION = Figure(
    "compensation_success",
    "Compensation success",
    "ratio",
    ">",
    0.99,
    lambda group: (group.compensations - group.failed_compensations, group.compensations),
    "outcome=compensated",
)
FIGURES = [
    SUCCESS,
    Figure(
        "first_try_success",
        "First-try success",
        "ratio",
        ">",
        0.85,
        lambda group: (group.completed * HELP.isdisjoint(group.traits), group.counted),
        "outcome=troubled",
    ),
    Figure(
        "success_after_retry",
        "Success after retry",
        "ratio",
        ">",
        0.7,
        _after_retry,
        "outcome=retried",
    ),
    Figure(
        "fell_back", "Fell back", "ratio", "<", 0.1, _with(Trait.FELL_BACK), "outcome=fell_back"
    ),
    RESCUES,
    Figure(
        "mean_recovery",
        "Mean automatic recovery",
        "seconds",
        "<",
        30,
        lambda group: (group.recovery_time.total_seconds(), group.recoveries),
        "outcome=recovered",
    ),
    UNRESTORED,
    COMPENSATION,
]
IS_COUNTED = Q(traits__contains=[Trait.RESCUED]) | ~(
    Q(state=State.CANCELLED) | Q(traits__contains=[Trait.DECLINED])
)
IS_UNSUCCESSFUL = IS_COUNTED & Q(finished_at__isnull=False) & ~Q(state=State.COMPLETED)
# By the name that a link gives: its label, and the tasks.
OUTCOMES = {
    "unsuccessful": ("Did not succeed", IS_UNSUCCESSFUL),
    "troubled": ("Not at the first try", IS_UNSUCCESSFUL | Q(traits__overlap=sorted(HELP))),
    **{trait.value: (trait.label, Q(traits__contains=[trait])) for trait in Trait},
}


def finished_task_groups(since: datetime, period: timedelta, workflow: str = "") -> list[TaskGroup]:
    """Of the tasks that have ended since then."""
    tasks = Task.objects.filter(workflow=workflow) if workflow else Task.objects.all()
    start = Func(
        Value(period),
        F("finished_at"),
        Value(ORIGIN),
        function="date_bin",
        output_field=DateTimeField(),
    )
    ended = tasks.filter(finished_at__gte=since).annotate(period=start)
    rows: Any = ended.values_list("period", "state", "traits").annotate(tasks=Count("*"))
    # The planner expects a period for each task, and would sort them all on disk.
    # It also underrates the cost of these wide rows, and would pass over `task_by_end`.
    with transaction.atomic(), query_planner.avoid("sort", "seqscan", "bitmapscan"):
        return [TaskGroup(*row) for row in rows.annotate(*(Sum(name) for name in SUMMED))]


def readings(ended: list[TaskGroup], workflow: str = "") -> list[Reading]:
    """A task that is stuck counts before it ends, or the figures would look well in an incident."""
    tasks = troubled_open_tasks().filter(workflow=workflow) if workflow else troubled_open_tasks()
    stuck = tasks.aggregate(**{t.value: Count("pk", filter=Q(traits__contains=[t])) for t in Trait})
    more = {
        RESCUES: (stuck[Trait.RESCUED],) * 2,
        UNRESTORED: (stuck[Trait.UNRESTORED],) * 2,
        COMPENSATION: (0, stuck[Trait.COMPENSATED]),
    }
    return [figure.read(ended, more.get(figure, (0, 0))) for figure in FIGURES]


def troubled_open_tasks() -> QuerySet[Task]:
    """The open tasks that have needed a person or their code."""
    return Task.objects.filter(Q(finished_at=None) & ~Q(traits=[]))


def queue_delay(ended: list[TaskGroup]) -> timedelta | None:
    tasks = sum(group.tasks for group in ended)
    return sum((group.queue_delay for group in ended), timedelta()) / tasks if tasks else None


def approval_wait(since: datetime, workflow: str = "") -> dict[str, Any]:
    """The `count` of calls that people have decided, and the `median` and `p95` of their waits."""
    decided = Approval.objects.filter(kind="call", closed_at__gte=since, is_automatic=False)
    decided = decided.filter(status__in=[Status.APPROVED, Status.REJECTED, Status.SENT_BACK])
    if workflow:
        decided = decided.filter(task__in=Task.objects.filter(workflow=workflow).values("pk"))
    wait = F("closed_at") - F("created_at")
    return decided.aggregate(
        count=Count("pk"), median=Percentile(wait, share=0.5), p95=Percentile(wait, share=0.95)
    )
