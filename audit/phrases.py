"""Lengths of time, moments, lists and hints, in the active language.

The functions that return a `Message` are for text that is stored, and is translated when shown.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from difflib import get_close_matches

from django.conf import settings
from django.utils import dateformat, timezone
from django.utils.formats import get_format
from django.utils.translation import get_language

from audit import messages
from audit.messages import Joint, Message, Wording, translated


class Phrase(Wording):
    """Parts of other messages."""

    DAYS = "{number} d"
    HOURS = "{number} h"
    MINUTES = "{number} min"
    SECONDS = "{number} s"
    MILLISECONDS = "{number} ms"

    NEAREST_NAME = "Did you mean {name}?"
    KNOWN_NAMES = "Expected one of: {names}."
    NO_KNOWN_NAMES = "There are none."


DAY, HOUR, MINUTE, SECOND = 86400, 3600, 60, 1
# By their size in seconds.
UNITS = {DAY: Phrase.DAYS, HOUR: Phrase.HOURS, MINUTE: Phrase.MINUTES, SECOND: Phrase.SECONDS}
MAX_NAMES_SUGGESTED = 20


def duration(length: timedelta) -> str:
    """Return a length of time rounded to one unit, such as "2.5 h"."""
    return translated(duration_message(length))


def duration_message(length: timedelta) -> Message:
    """Return what `duration` does, in a form that can be stored."""
    seconds = max(length.total_seconds(), 0)
    for size, unit in UNITS.items():
        if seconds >= size:
            decimals = 1 if seconds < 10 * size else None
            return unit(number=f"{round(seconds / size, decimals):g}")
    return Phrase.MILLISECONDS(number=f"{seconds * 1000:.0f}" if seconds >= 0.001 else "< 1")


def whole_duration(length: timedelta) -> str:
    """Return a length of time rounded down to a whole number of one unit, such as "2 h"."""
    seconds = max(int(length.total_seconds()), 0)
    # Up to two days are given in hours, so that "1 d" never stands for 47 of them.
    units = ((DAY, 2), (HOUR, 1), (MINUTE, 1))
    size = next((size for size, from_count in units if seconds >= size * from_count), SECOND)
    return translated(UNITS[size](number=seconds // size))


def moment(at: datetime, *, with_seconds: bool = False) -> str:
    """Return a date with its time, in the reader's zone."""
    name = "EXACT_DATETIME_FORMAT" if with_seconds else "DATETIME_FORMAT"
    # With no language active, Django would not look at our formats at all.
    pattern = get_format(name, lang=get_language() or settings.LANGUAGE_CODE)
    return dateformat.format(timezone.localtime(at), pattern)


def listed(items: Iterable[object]) -> str:
    """Join names or short phrases, as in "finance, support, legal"."""
    return _separator(Joint.LISTED).join(map(str, items))


def either(items: Iterable[object]) -> str:
    """Join alternatives, as in "5 USD or 4 EUR"."""
    return _separator(Joint.EITHER_OF_TWO).join(map(str, items))


def clauses(items: Iterable[object]) -> str:
    """Join phrases that may have commas of their own, as in "Done: 5 USD; Not sent: 7 USD"."""
    return _separator(Joint.CLAUSES).join(map(str, items))


def sentences(*items: object) -> str:
    """Join whole sentences, and leave out the empty ones."""
    return translated(messages.joined(str(item) for item in items if item))


def suggestion(name: str, known: Iterable[str]) -> Message:
    """Return a hint for a name that is not known.

    It reads as the SDK's `suggest` does. The SDK needs no Django, so neither can import the other.
    """
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return Phrase.NEAREST_NAME(name=repr(nearest[0]))
    if not names:
        return Phrase.NO_KNOWN_NAMES()
    return Phrase.KNOWN_NAMES(names=", ".join(names[:MAX_NAMES_SUGGESTED]))


def _separator(joint: Joint) -> str:
    """Return what a joint puts between two items, in the active language.

    A long list is joined with this, because as one message it would nest too deeply.
    """
    return translated(joint(first="", second=""))
