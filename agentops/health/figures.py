"""Works out the health figures, such as task success. docs/reference/monitoring.md defines each.

1. `finished_task_groups` groups and counts the tasks that have ended, mostly from `task_totals`.
2. Each `Figure` says what one group adds to its numerator and to its denominator.
3. `readings` sums those up, together with the open tasks that are already in trouble.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict

from django.db import transaction
from django.db.models import Aggregate, Count, DateTimeField, F, Func, Q, QuerySet, Sum, Value
from django.utils.functional import Promise
from django.utils.translation import gettext, gettext_lazy

from agentops.health import task_totals
from agentops.health.latency import Percentile
from agentops.health.models import TaskTotal, TaskTotalChange
from agentops.health.wording import FigureName
from agentops.tasks.models import IS_OPEN_OR_UNUSUAL, SUMMED, State, Task, Trait
from approvals.kinds import Kind
from approvals.models import Approval, Status
from audit import phrases, query_planner
from audit.messages import Message
from audit.visibility import Visibility

# Periods are counted from here, so that a chart's bars stay in place.
ORIGIN = datetime(2000, 1, 1, tzinfo=UTC)
# A task with one of these did not succeed at the first try.
NEEDED_HELP = {Trait.RETRIED, Trait.FELL_BACK, Trait.RESCUED, Trait.RECOVERED}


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

    def __add__(self, other: "TaskGroup") -> "TaskGroup":
        sums = {name: getattr(self, name) + getattr(other, name) for name in task_totals.SUM_FIELDS}
        return replace(self, **sums)

    @property
    def counted(self) -> int:
        """How many of the tasks count as a success or a failure. `IS_COUNTED` is the same in SQL.

        A task that people called off is neither, unless it had needed their help.
        """
        is_called_off = self.state == State.CANCELLED or Trait.DECLINED in self.traits
        return self.tasks if Trait.RESCUED in self.traits or not is_called_off else 0

    @property
    def completed(self) -> int:
        return self.tasks if self.state == State.COMPLETED else 0


@dataclass(frozen=True)
class TaskOutcome:
    """The tasks behind a figure. `condition` lists them and `has` counts them, so the two agree."""

    label: str | Promise
    condition: Q
    has: Callable[[TaskGroup], bool]

    def among(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        """Return those of the tasks that have this outcome."""
        # Every outcome implies the second condition, but the database needs it to find its index.
        return tasks.filter(self.condition, IS_OPEN_OR_UNUSUAL)


@dataclass(frozen=True)
class Figure:
    """The definition of one health figure, with its target."""

    name: str
    label: Message
    unit: Literal["ratio", "seconds", "tasks"]
    # It is healthy if it is over, under or at its bound.
    side: Literal[">", "<", "="]
    bound: float
    # A group's part of the numerator and of the denominator.
    fraction: Callable[[TaskGroup], tuple[float, float]]
    # The tasks behind it, as a key of OUTCOMES.
    outcome: str

    def read(self, groups: Collection[TaskGroup], extra: tuple[int, int] = (0, 0)) -> "Reading":
        """Return the figure for these groups. `extra` adds to the numerator and the denominator."""
        fractions = [*map(self.fraction, groups), extra]
        numerator = sum(part for part, _ in fractions)
        denominator = sum(whole for _, whole in fractions)
        listed = sum(group.tasks for group in groups if OUTCOMES[self.outcome].has(group))
        if not denominator:
            return Reading(self, None, 0, listed)
        value = numerator if self.unit == "tasks" else numerator / denominator
        return Reading(self, value, int(denominator), listed + extra[1])

    def shown(self, value: float) -> str:
        """Return a value of this figure as text, in its unit."""
        if self.unit == "ratio":
            percent = 100 * value
            # One failure in ten thousand is not 100%, and just under a target is not the target.
            for exact in (0, self.bound, 1):
                if value != exact and round(percent, 1) == round(100 * exact, 1):
                    percent = 100 * exact + (0.1 if value > exact else -0.1)
            return f"{round(percent, 1):g}%"
        if self.unit == "seconds":
            return phrases.duration(timedelta(seconds=value))
        return f"{value:,.0f}"

    @property
    def target(self) -> str:
        return f"{self.side} {self.shown(self.bound)}".removeprefix("= ")


@dataclass(frozen=True)
class Reading:
    """The value of a figure for some tasks."""

    figure: Figure
    # None if there is nothing to go by.
    value: float | None
    # Its denominator: how many tasks, recoveries or compensations it is based on.
    among: int
    # How many tasks the task list has under its figure's `outcome`.
    listed: int

    def __str__(self) -> str:
        return gettext("no data") if self.value is None else self.figure.shown(self.value)

    @property
    def is_healthy(self) -> bool | None:
        if (value := self.value) is None:
            return None
        bound = self.figure.bound
        return {">": value > bound, "<": value < bound, "=": value == bound}[self.figure.side]


def _share_with(trait: Trait) -> Callable[[TaskGroup], tuple[float, float]]:
    return lambda group: (group.counted if trait in group.traits else 0, group.counted)


def _first_try_success(group: TaskGroup) -> tuple[float, float]:
    return (group.completed if NEEDED_HELP.isdisjoint(group.traits) else 0, group.counted)


def _success_after_retry(group: TaskGroup) -> tuple[float, float]:
    return (group.completed, group.counted) if Trait.RETRIED in group.traits else (0, 0)


SUCCESS = Figure(
    name="task_success",
    label=FigureName.FIGURE_SUCCESS(),
    unit="ratio",
    side=">",
    bound=0.95,
    fraction=lambda group: (group.completed, group.counted),
    outcome="unsuccessful",
)
RESCUES = Figure(
    name="rescued",
    label=FigureName.FIGURE_RESCUES(),
    unit="ratio",
    side="<",
    bound=0.05,
    fraction=_share_with(Trait.RESCUED),
    outcome="rescued",
)
UNRESTORED = Figure(
    name="unrestored",
    label=FigureName.FIGURE_UNRESTORED(),
    unit="tasks",
    side="=",
    bound=0,
    fraction=lambda group: (group.tasks if Trait.UNRESTORED in group.traits else 0, group.tasks),
    outcome="unrestored",
)
COMPENSATION = Figure(
    name="compensation_success",
    label=FigureName.FIGURE_COMPENSATION(),
    unit="ratio",
    side=">",
    bound=0.99,
    fraction=lambda group: (group.compensations - group.failed_compensations, group.compensations),
    outcome="compensated",
)
FIGURES = [
    SUCCESS,
    Figure(
        name="first_try_success",
        label=FigureName.FIGURE_FIRST_TRY(),
        unit="ratio",
        side=">",
        bound=0.85,
        fraction=_first_try_success,
        outcome="troubled",
    ),
    Figure(
        name="success_after_retry",
        label=FigureName.FIGURE_AFTER_RETRY(),
        unit="ratio",
        side=">",
        bound=0.7,
        fraction=_success_after_retry,
        outcome="retried",
    ),
    Figure(
        name="fell_back",
        label=FigureName.FIGURE_FELL_BACK(),
        unit="ratio",
        side="<",
        bound=0.1,
        fraction=_share_with(Trait.FELL_BACK),
        outcome="fell_back",
    ),
    RESCUES,
    Figure(
        name="mean_recovery",
        label=FigureName.FIGURE_RECOVERY(),
        unit="seconds",
        side="<",
        bound=30,
        fraction=lambda group: (group.recovery_time.total_seconds(), group.recoveries),
        outcome="recovered",
    ),
    UNRESTORED,
    COMPENSATION,
]
IS_COUNTED = Q(traits__contains=[Trait.RESCUED]) | ~(
    Q(state=State.CANCELLED) | Q(traits__contains=[Trait.DECLINED])
)
IS_REAL = ~Q(traits__contains=[Trait.DRY_RUN])
HAS_COUNTED = IS_REAL & IS_COUNTED & Q(finished_at__isnull=False)


def _with_trait(trait: Trait) -> TaskOutcome:
    return TaskOutcome(
        trait.label, Q(traits__contains=[trait]), lambda group: trait in group.traits
    )


def _counted_with_trait(trait: Trait) -> TaskOutcome:
    return TaskOutcome(
        trait.label,
        HAS_COUNTED & Q(traits__contains=[trait]),
        lambda group: bool(group.counted) and trait in group.traits,
    )


# The values of the task list's `outcome` filter.
OUTCOMES = {
    "unsuccessful": TaskOutcome(
        gettext_lazy("Did not succeed"),
        HAS_COUNTED & ~Q(state=State.COMPLETED),
        lambda group: group.counted > group.completed,
    ),
    "troubled": TaskOutcome(
        gettext_lazy("Not at the first try"),
        HAS_COUNTED & (~Q(state=State.COMPLETED) | Q(traits__overlap=sorted(NEEDED_HELP))),
        lambda group: group.counted > _first_try_success(group)[0],
    ),
    **{trait.value: _with_trait(trait) for trait in Trait},
    **{trait.value: _counted_with_trait(trait) for trait in (Trait.RETRIED, Trait.FELL_BACK)},
}


def selection(teams: Visibility, workflow: str = "") -> Q:
    """Return the condition for these teams' tasks: all of them, or those of one workflow."""
    return teams.condition() & (Q(workflow=workflow) if workflow else Q())


def finished_task_groups(since: datetime, period: timedelta, selected: Q) -> list[TaskGroup]:
    """Return the selected tasks that have ended since then, grouped by period, state and traits."""
    selected &= IS_REAL
    tasks = Task.objects.filter(selected, finished_at__gte=since)
    if period % task_totals.HOUR:
        return _groups_of_tasks(tasks, period)
    # The range begins within an hour, of which no total can give a part.
    first_hour = task_totals.next_hour(since)
    totals, changes = (
        _sums(model.objects.filter(selected, hour__gte=first_hour), "hour", period, Sum("tasks"))
        for model in (TaskTotal, TaskTotalChange)
    )
    # One statement reads both, or the clock could move a change from one to the other in between.
    kept = [TaskGroup(*row) for row in totals.union(changes, all=True)]
    return _merged([*_groups_of_tasks(tasks.filter(finished_at__lt=first_hour), period), *kept])


def _groups_of_tasks(tasks: QuerySet[Task], period: timedelta) -> list[TaskGroup]:
    # The planner expects a period for each task, and would sort them all on disk.
    # It also underrates the cost of these wide rows, and would pass over `task_by_end`.
    with transaction.atomic(), query_planner.avoid("sort", "seqscan", "bitmapscan"):
        return [TaskGroup(*row) for row in _sums(tasks, "finished_at", period, Count("*"))]


def _sums(rows: QuerySet[Any], time_field: str, period: timedelta, count: Aggregate) -> Any:
    """Return a query for the fields of a `TaskGroup`, in their order."""
    start = Func(
        Value(period),
        F(time_field),
        Value(ORIGIN),
        function="date_bin",
        output_field=DateTimeField(),
    )
    groups = rows.annotate(period=start).values_list("period", "state", "traits")
    return groups.annotate(count=count).annotate(*(Sum(name) for name in SUMMED))


def _merged(groups: list[TaskGroup]) -> list[TaskGroup]:
    """Add up the parts of each group, and leave out a group whose tasks were all taken back."""
    by_key: dict[object, TaskGroup] = {}
    for group in groups:
        key = (group.period, group.state, *group.traits)
        by_key[key] = by_key[key] + group if key in by_key else group
    return [group for group in by_key.values() if group.tasks]


def readings(ended: list[TaskGroup], selected: Q) -> list[Reading]:
    """Return the reading of every figure.

    A task that is stuck counts before it ends, or the figures would look well during an incident.
    """
    tasks = troubled_open_tasks().filter(selected)
    stuck = tasks.aggregate(
        **{trait.value: Count("pk", filter=Q(traits__contains=[trait])) for trait in Trait}
    )
    extra = {
        RESCUES: (stuck[Trait.RESCUED], stuck[Trait.RESCUED]),
        UNRESTORED: (stuck[Trait.UNRESTORED], stuck[Trait.UNRESTORED]),
        COMPENSATION: (0, stuck[Trait.COMPENSATED]),
    }
    return [figure.read(ended, extra.get(figure, (0, 0))) for figure in FIGURES]


def troubled_open_tasks() -> QuerySet[Task]:
    """Return the open tasks that have needed a person, or have waited for their code."""
    return Task.objects.filter(Q(finished_at=None) & ~Q(traits=[]), IS_REAL)


def queue_delay(ended: list[TaskGroup]) -> timedelta | None:
    """Return how long the tasks waited for their first worker, on average."""
    tasks = sum(group.tasks for group in ended)
    return sum((group.queue_delay for group in ended), timedelta()) / tasks if tasks else None


class ApprovalWait(TypedDict):
    """How many calls people have decided, and how long those waited for it."""

    count: int
    median: timedelta | None
    p95: timedelta | None


def approval_wait(since: datetime, teams: Visibility, workflow: str = "") -> ApprovalWait:
    """Return how long the calls that people have decided since then had to wait."""
    decided = Approval.objects.filter(kind=Kind.CALL, closed_at__gte=since, is_automatic=False)
    decided = decided.filter(status__in=[Status.APPROVED, Status.REJECTED, Status.SENT_BACK])
    decided = decided.filter(teams.condition())
    if workflow:
        decided = decided.filter(task__in=Task.objects.filter(workflow=workflow).values("pk"))
    wait = F("closed_at") - F("created_at")
    totals = decided.aggregate(
        count=Count("pk"), median=Percentile(wait, share=0.5), p95=Percentile(wait, share=0.95)
    )
    return ApprovalWait(count=totals["count"], median=totals["median"], p95=totals["p95"])
