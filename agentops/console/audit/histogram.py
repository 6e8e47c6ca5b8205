"""Lays out the histogram of a search. Each bar leads to the search of its own period.

Periods follow the calendar of the current zone, so that a day's bar has just what that date finds.
Positions and sizes are percent of the chart.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from django.utils import dateformat, timezone
from django.utils.functional import Promise
from django.utils.translation import gettext, pgettext, pgettext_lazy

from agentops.console.audit.search_box import SearchBox
from agentops.console.charts import (
    BAR_WIDTH_SHARE,
    MIN_BAR_PERCENT,
    TIME_LABELS,
    Tick,
    count_axis,
    round_up,
)
from audit.now import now

MAX_BARS = 60
# A search of one moment still gets a chart that looks like one.
MIN_BARS = 12
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
# A range that begins or ends further than this from its matches is cut to them.
MAX_EMPTY_SPAN = 366 * DAY
# Like every edge, it is a local time with no zone. It is a Monday, so that weeks begin on one.
ORIGIN = datetime.fromisoformat("2001-01-01")


class Period(NamedTuple):
    name: Promise
    # For months and years this is their shortest.
    length: timedelta
    months: int = 0


PERIODS = [
    Period(pgettext_lazy("one bar", "minute"), MINUTE),
    Period(pgettext_lazy("one bar", "5 minutes"), 5 * MINUTE),
    Period(pgettext_lazy("one bar", "15 minutes"), 15 * MINUTE),
    Period(pgettext_lazy("one bar", "30 minutes"), 30 * MINUTE),
    Period(pgettext_lazy("one bar", "hour"), HOUR),
    Period(pgettext_lazy("one bar", "3 hours"), 3 * HOUR),
    Period(pgettext_lazy("one bar", "6 hours"), 6 * HOUR),
    Period(pgettext_lazy("one bar", "12 hours"), 12 * HOUR),
    Period(pgettext_lazy("one bar", "day"), DAY),
    Period(pgettext_lazy("one bar", "week"), 7 * DAY),
    Period(pgettext_lazy("one bar", "month"), 28 * DAY, months=1),
    Period(pgettext_lazy("one bar", "year"), 365 * DAY, months=12),
]


@dataclass(frozen=True)
class HistogramBar:
    x: float
    y: float
    width: float
    height: float
    # The width of its whole column, any part of which can be clicked.
    column_width: float
    label: str
    link: str


@dataclass(frozen=True)
class Histogram:
    period: str
    bars: list[HistogramBar]
    count_axis: list[Tick]
    time_axis: list[Tick]


def draw(
    box: SearchBox, times: Sequence[float], since: datetime | None, until: datetime | None
) -> Histogram:
    """Return the histogram of these sorted Unix times, for a search with this range."""
    oldest, newest = (datetime.fromtimestamp(each, UTC) for each in (times[0], times[-1]))
    start = since if since and oldest - since < MAX_EMPTY_SPAN else oldest
    end = max(min(until, now()), newest) if until and until - newest < MAX_EMPTY_SPAN else newest
    start = min(start, end - (MIN_BARS - 1) * MINUTE)
    period = next((each for each in PERIODS if (end - start) / each.length < MAX_BARS), PERIODS[-1])
    edges = _edges(timezone.make_naive(start), timezone.make_naive(end), period)
    places = [bisect_left(times, timezone.make_aware(edge).timestamp()) for edge in edges]
    counts = [after - before for before, after in pairwise(places)]
    ceiling, width = round_up(max(counts)), 100 / len(counts)

    bars = []
    for number, (count, (first, beyond)) in enumerate(zip(counts, pairwise(edges), strict=True)):
        if count:
            height = max(100 * count / ceiling, MIN_BAR_PERCENT)
            label = gettext("{count} in the {period} from {start}").format(
                count=f"{count:,}", period=period.name, start=_label(first, period)
            )
            link = _link(box, first, beyond, period, since, until)
            sizes = (number * width, 100 - height, BAR_WIDTH_SHARE * width, height, width)
            x, y, bar_width, height, column = (round(size, 2) for size in sizes)
            bars.append(HistogramBar(x, y, bar_width, height, column, label, link))
    labelled = range(0, len(counts), math.ceil(len(counts) / TIME_LABELS))
    return Histogram(
        str(period.name),
        bars,
        count_axis=count_axis(ceiling),
        time_axis=[Tick(round(n * width, 2), _label(edges[n], period)) for n in labelled],
    )


def _edges(start: datetime, end: datetime, period: Period) -> list[datetime]:
    """Return the start of each period from the one with `start` to the one after `end`."""
    if not period.months:
        # An hour's change of the clocks can put the end before the start.
        first, last = sorted((each - ORIGIN) // period.length for each in (start, end))
        return [ORIGIN + number * period.length for number in range(first, last + 2)]
    first, last = ((12 * each.year + each.month - 1) // period.months for each in (start, end))
    months = (number * period.months for number in range(first, last + 2))
    return [ORIGIN.replace(year=month // 12, month=month % 12 + 1) for month in months]


def _link(
    box: SearchBox,
    first: datetime,
    beyond: datetime,
    period: Period,
    since: datetime | None,
    until: datetime | None,
) -> str:
    """Return the link to a period. An end of the search's own range that lies inside it stays."""
    is_in_days = period.length >= DAY
    last = beyond - (DAY if is_in_days else MINUTE)
    bounds = {
        name: moment.date().isoformat() if is_in_days else moment.isoformat(timespec="minutes")
        for name, moment in (("since", first), ("until", last))
    }
    if since and since > timezone.make_aware(first):
        del bounds["since"]
    if until and until < timezone.make_aware(beyond):
        del bounds["until"]
    return box.link(**bounds)


def _label(start: datetime, period: Period) -> str:
    if period.months > 1:
        pattern = pgettext("a date format", "Y")
    elif period.months:
        pattern = pgettext("a date format", "M Y")
    elif period.length >= DAY:
        pattern = pgettext("a date format", "M d, Y")
    else:
        pattern = pgettext("a date format", "M d H:i")
    return dateformat.format(start, pattern)
