"""The geometry of the overview's charts, in percent."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from agentops.health.figures import ORIGIN, Figure, TaskGroup

Periods = dict[datetime, list[TaskGroup]]
# From the bottom of a bar, by the tone of each.
OUTCOMES = {"ok": "Completed", "neutral": "Declined or cancelled", "danger": "Did not succeed"}
BAR_SHARE = 0.8


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    tone: str
    at: datetime
    label: str


def by_period(
    groups: list[TaskGroup], since: datetime, until: datetime, period: timedelta
) -> Periods:
    first, last = ((moment - ORIGIN) // period for moment in (since, until))
    found: Periods = defaultdict(list, {ORIGIN + n * period: [] for n in range(first, last + 1)})
    for group in groups:
        found[group.period].append(group)
    return found


def outcomes(periods: Periods) -> dict[str, object]:
    counts = {at: _tally(groups) for at, groups in periods.items()}
    tallest, boxes = max(each.total() for each in counts.values()), []
    for place, (at, tally) in enumerate(counts.items()):
        top = 100.0
        for tone in filter(tally.get, OUTCOMES):
            # One failure among thousands has to show.
            height = max(96 * tally[tone] / tallest, 2)
            top -= height
            label = f"{OUTCOMES[tone]}: {tally[tone]:,}"
            boxes.append(_box(place, len(periods), top, height, tone, at, label))
    totals = sum(counts.values(), Counter[str]())
    legend = [(tone, label, totals[tone]) for tone, label in OUTCOMES.items()]
    return {"boxes": boxes, "tallest": tallest, "legend": legend, "since": next(iter(periods))}


def trend(figure: Figure, periods: Periods) -> list[Box]:
    """A period with no data has no bar."""
    readings = {at: figure.read(groups) for at, groups in periods.items()}
    highest = max(figure.bound, *(each.value or 0 for each in readings.values())) or 1
    boxes = []
    for place, (at, reading) in enumerate(readings.items()):
        if reading.value is not None:
            height, tone = (
                max(100 * reading.value / highest, 8),
                "ok" if reading.is_healthy else "danger",
            )
            boxes.append(_box(place, len(periods), 100 - height, height, tone, at, str(reading)))
    return boxes


def _tally(groups: list[TaskGroup]) -> Counter[str]:
    tally = Counter[str]()
    for group in groups:
        tally["ok" if group.completed else "danger" if group.counted else "neutral"] += group.tasks
    return tally


def _box(
    place: int, places: int, y: float, height: float, tone: str, at: datetime, label: str
) -> Box:
    width = 100 / places
    x, y, width, height = (round(n, 2) for n in (place * width, y, BAR_SHARE * width, height))
    return Box(x, y, width, height, tone, at, label)
