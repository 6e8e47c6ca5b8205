"""Lengths of time, moments and lists, in the active language."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext, gettext_lazy, pgettext

DAY, HOUR, MINUTE, SECOND = 86400, 3600, 60, 1
# By their size in seconds.
UNITS = {
    DAY: gettext_lazy("{number} d"),
    HOUR: gettext_lazy("{number} h"),
    MINUTE: gettext_lazy("{number} min"),
    SECOND: gettext_lazy("{number} s"),
}


def duration(length: timedelta) -> str:
    """Return a length of time rounded to one unit, such as "2.5 h"."""
    seconds = max(length.total_seconds(), 0)
    for size, template in UNITS.items():
        if seconds >= size:
            decimals = 1 if seconds < 10 * size else None
            return template.format(number=f"{round(seconds / size, decimals):g}")
    milliseconds = f"{seconds * 1000:.0f}" if seconds >= 0.001 else "< 1"
    return gettext("{number} ms").format(number=milliseconds)


def whole_duration(length: timedelta) -> str:
    """Return a length of time rounded down to a whole number of one unit, such as "2 h"."""
    seconds = max(int(length.total_seconds()), 0)
    # Up to two days are given in hours, so that "1 d" never stands for 47 of them.
    units = ((DAY, 2), (HOUR, 1), (MINUTE, 1))
    size = next((size for size, from_count in units if seconds >= size * from_count), SECOND)
    return UNITS[size].format(number=seconds // size)


def moment(at: datetime, *, with_seconds: bool = False) -> str:
    """Return a date with its time, in the reader's zone."""
    name = "EXACT_DATETIME_FORMAT" if with_seconds else "DATETIME_FORMAT"
    return date_format(timezone.localtime(at), name)


def listed(items: Iterable[object]) -> str:
    """Join names or short phrases, as in "ana, ben, cy"."""
    return pgettext("between the items of a list", ", ").join(map(str, items))


def clauses(items: Iterable[object]) -> str:
    """Join phrases that may have commas of their own, as in "Done: 5 USD; Not sent: 7 USD"."""
    return pgettext("between clauses", "; ").join(map(str, items))


def sentences(*items: object) -> str:
    """Join whole sentences, and leave out the empty ones."""
    first, *rest = [str(item) for item in items if item] or [""]
    for item in rest:
        first = pgettext("two sentences", "{first} {second}").format(first=first, second=item)
    return first
