"""Lays out the overview's charts. The audit's histogram has the same axes and bars.

Positions and sizes are percent of the chart.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import dateformat, timezone
from django.utils.translation import gettext, gettext_lazy, pgettext, pgettext_lazy

from agentops.health.figures import ORIGIN, Figure, TaskGroup
from audit import phrases

# The tasks that ended in each period, by the period's start, oldest first.
Periods = dict[datetime, list[TaskGroup]]

# By colour, in the order in which they are stacked from the bottom of a bar.
OUTCOME_LABELS = {
    "ok": pgettext_lazy("badge", "Completed"),
    "neutral": gettext_lazy("Declined or cancelled"),
    "danger": gettext_lazy("Did not succeed"),
}
BAR_WIDTH_SHARE = 0.8
MAX_BARS = 31
PERIODS = [
    *(timedelta(seconds=seconds) for seconds in (2, 5, 15, 30)),
    *(timedelta(minutes=minutes) for minutes in (1, 2, 5, 15, 30)),
    *(timedelta(hours=hours) for hours in (1, 3, 6, 12, 24)),
]
MIN_SPAN = timedelta(minutes=1)
TIME_LABELS = 4
# One failure among thousands has to show.
MIN_BAR_PERCENT = 2
MIN_TREND_PERCENT = 8


@dataclass(frozen=True)
class Bar:
    """One rectangle of an SVG chart."""

    x: float
    y: float
    width: float
    height: float
    # A CSS class, such as "ok" or "danger".
    colour: str
    period_start: datetime
    label: str


@dataclass(frozen=True)
class Column:
    """The whole height of one period, which shows its values while the mouse is over it."""

    x: float
    width: float
    values: str


@dataclass(frozen=True)
class Tick:
    """A label on an axis."""

    position: float
    label: str


@dataclass(frozen=True)
class OutcomeChart:
    """How the tasks of each period ended, as stacked bars."""

    bars: list[Bar]
    columns: list[Column]
    count_axis: list[Tick]
    time_axis: list[Tick]
    # Each outcome's colour, label and number of tasks.
    legend: list[tuple[str, str, int]]


def period_for(span: timedelta) -> timedelta:
    """Return how much time one bar covers in a chart of this span."""
    return next((period for period in PERIODS if span / period < MAX_BARS), PERIODS[-1])


def by_period(
    groups: list[TaskGroup], since: datetime, until: datetime, period: timedelta
) -> Periods:
    """Sort groups of tasks into periods. A period without any tasks is there too."""
    first, last = (since - ORIGIN) // period, (until - ORIGIN) // period
    periods: Periods = defaultdict(list)
    for number in range(first, last + 1):
        periods[ORIGIN + number * period] = []
    for group in groups:
        periods[group.period].append(group)
    return periods


def outcome_chart(periods: Periods, period: timedelta) -> OutcomeChart:
    """Stack the tasks of each period by their outcome."""
    counts_by_period = {start: _count_outcomes(groups) for start, groups in periods.items()}
    ceiling = round_up(max(counts.total() for counts in counts_by_period.values()))
    bars, columns, time_axis = [], [], []
    width = 100 / len(periods)
    labels = {colour: str(label) for colour, label in OUTCOME_LABELS.items()}
    for index, (start, counts) in enumerate(counts_by_period.items()):
        top = 100.0
        for colour, outcome in labels.items():
            if not counts[colour]:
                continue
            height = max(100 * counts[colour] / ceiling, MIN_BAR_PERCENT)
            top -= height
            label = gettext("{outcome}: {count}").format(
                outcome=outcome, count=f"{counts[colour]:,}"
            )
            bars.append(_bar(index, len(periods), top, height, colour, start, label))
        when = _time_label(start, period)
        values = [
            f"{label} {counts[colour]:,}" for colour, label in labels.items() if counts[colour]
        ]
        ended = phrases.listed(values) or gettext("no task ended")
        text = gettext("From {start}: {counts}").format(start=when, counts=ended)
        columns.append(Column(round(index * width, 2), round(width, 2), text))
        if index % math.ceil(len(periods) / TIME_LABELS) == 0:
            time_axis.append(Tick(round(index * width, 2), when))
    totals = sum(counts_by_period.values(), Counter[str]())
    legend = [(colour, outcome, totals[colour]) for colour, outcome in labels.items()]
    return OutcomeChart(bars, columns, count_axis(ceiling), time_axis, legend)


def trend_bars(figure: Figure, periods: Periods) -> list[Bar]:
    """Return a bar for the figure's value in each period that has any data."""
    readings = {start: figure.read(groups) for start, groups in periods.items()}
    highest = max(figure.bound, *(reading.value or 0 for reading in readings.values())) or 1
    bars = []
    for index, (start, reading) in enumerate(readings.items()):
        if reading.value is None:
            continue
        height = max(100 * reading.value / highest, MIN_TREND_PERCENT)
        colour = "ok" if reading.is_healthy else "danger"
        bars.append(_bar(index, len(periods), 100 - height, height, colour, start, str(reading)))
    return bars


def round_up(count: int) -> int:
    """Return the top of an axis: a round number whose half is a whole one too."""
    power = 10 ** max(len(str(count)) - 1, 0)
    return int(next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= max(count, 2)))


def count_axis(ceiling: int) -> list[Tick]:
    """Return the labels at the bottom, the middle and the top of an axis from zero to `ceiling`."""
    return [Tick(100 - 50 * half, f"{ceiling * half // 2:,}") for half in range(3)]


def _time_label(moment: datetime, period: timedelta) -> str:
    local = timezone.localtime(moment)
    if period >= timedelta(days=1):
        return dateformat.format(local, pgettext("a date format", "M d"))
    if period >= timedelta(hours=3):
        return dateformat.format(local, pgettext("a date format", "M d H:i"))
    return f"{local:%H:%M:%S}" if period < timedelta(minutes=1) else f"{local:%H:%M}"


def _count_outcomes(groups: list[TaskGroup]) -> Counter[str]:
    counts = Counter[str]()
    for group in groups:
        if group.completed:
            counts["ok"] += group.tasks
        elif group.counted:
            counts["danger"] += group.tasks
        else:
            counts["neutral"] += group.tasks
    return counts


def _bar(
    index: int, columns: int, top: float, height: float, colour: str, start: datetime, label: str
) -> Bar:
    column_width = 100 / columns
    return Bar(
        x=round(index * column_width, 2),
        y=round(top, 2),
        width=round(BAR_WIDTH_SHARE * column_width, 2),
        height=round(height, 2),
        colour=colour,
        period_start=start,
        label=label,
    )
