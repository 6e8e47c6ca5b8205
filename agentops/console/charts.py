"""Lays out the bars of the overview's charts. Positions and sizes are percent of the chart."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from agentops.health.figures import ORIGIN, Figure, TaskGroup

# The tasks that ended in each period, by the period's start, oldest first.
Periods = dict[datetime, list[TaskGroup]]

# By colour, in the order in which they are stacked from the bottom of a bar.
OUTCOME_LABELS = {
    "ok": "Completed",
    "neutral": "Declined or cancelled",
    "danger": "Did not succeed",
}
BAR_WIDTH_SHARE = 0.8
TALLEST_STACK_PERCENT = 96
# One failure among thousands has to show.
MIN_OUTCOME_PERCENT = 2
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
class OutcomeChart:
    """How the tasks of each period ended, as stacked bars."""

    bars: list[Bar]
    # How many tasks the fullest period has.
    tallest: int
    # Each outcome's colour, label and number of tasks.
    legend: list[tuple[str, str, int]]
    since: datetime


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


def outcome_chart(periods: Periods) -> OutcomeChart:
    """Stack the tasks of each period by their outcome."""
    counts_by_period = {start: _count_outcomes(groups) for start, groups in periods.items()}
    tallest = max(counts.total() for counts in counts_by_period.values())
    bars = []
    for index, (start, counts) in enumerate(counts_by_period.items()):
        top = 100.0
        for colour, outcome in OUTCOME_LABELS.items():
            if not counts[colour]:
                continue
            height = max(TALLEST_STACK_PERCENT * counts[colour] / tallest, MIN_OUTCOME_PERCENT)
            top -= height
            label = f"{outcome}: {counts[colour]:,}"
            bars.append(_bar(index, len(periods), top, height, colour, start, label))
    totals = sum(counts_by_period.values(), Counter[str]())
    legend = [(colour, outcome, totals[colour]) for colour, outcome in OUTCOME_LABELS.items()]
    return OutcomeChart(bars, tallest, legend, since=next(iter(periods)))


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
