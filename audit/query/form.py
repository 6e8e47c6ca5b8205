"""Reads the parameters of a search or an export, and makes a `Query` of them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext

from audit import typed_dates
from audit.models import READABLE_TIMES
from audit.query import conditions, terms
from audit.query.conditions import Qualifiers
from audit.query.terms import FILTERS
from audit.visibility import EVERYTHING, Visibility

MAX_QUERY_CHARS = 500
MICROSECOND = timedelta(microseconds=1)
# How long a local time lasts, by the way that it ends.
LENGTHS = {
    r"\d{4}-?\d\d?-?\d\d?": timedelta(days=1),
    r"[^:]+:\d\d": timedelta(minutes=1),
    r"[^:]+:\d\d:\d\d": timedelta(seconds=1),
}


@dataclass(frozen=True)
class Query:
    """A parsed search. The time range is apart from `match`, because it also selects archives."""

    # It gives `match`. That reads the database, and a search of actions never needs it.
    event_condition: Callable[[], Q]
    since: datetime | None = None
    until: datetime | None = None
    # As it was asked, for the record of an export.
    given: dict[str, str] = field(default_factory=dict)
    action_match: Q = field(default_factory=Q)
    qualifiers: Qualifiers = field(default_factory=list)
    # The id of a task, or its start, if the query asks for that task and for nothing else.
    only_task: str | None = None
    teams: Visibility = EVERYTHING

    @property
    def match(self) -> Q:
        """The condition for events."""
        return self.event_condition()

    @property
    def in_scope(self) -> Q:
        """The condition for the rows that are searched at all: by their time and their team."""
        earliest, latest = READABLE_TIMES
        in_time = Q(at__gte=self.since or earliest, at__lte=self.until or latest)
        return in_time & self.teams.condition()


class ZoneField(forms.CharField):
    """The name of a time zone, which is cleaned to the zone."""

    def clean(self, value: Any) -> ZoneInfo | None:
        name = super().clean(value)
        try:
            # The + in a name such as Etc/GMT+5 arrives as a space from a URL.
            return ZoneInfo(name.replace(" ", "+")) if name else None
        except (KeyError, ValueError, OSError):
            raise ValidationError(gettext("Expected a time zone such as Europe/Berlin.")) from None


def _optional_text() -> forms.CharField:
    return forms.CharField(required=False, max_length=MAX_QUERY_CHARS)


class SearchForm(forms.Form):
    """The parameters of a search or an export."""

    q = _optional_text()
    since = _optional_text()
    until = _optional_text()
    # That of the times which have no offset. By default it is the current one.
    zone = ZoneField(required=False, max_length=MAX_QUERY_CHARS)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.fields |= {name: _optional_text() for name in FILTERS}

    def query(self, teams: Visibility) -> Query:
        """Return the parsed query, which searches only these teams' rows. Raises ValidationError.

        Every word must match. A qualifier that is given twice matches either value.
        """
        if not self.is_valid():
            raise ValidationError([f"{name}: {errors[0]}" for name, errors in self.errors.items()])
        given = self.cleaned_data
        parsed = terms.parse(given["q"])
        starts = list(self._bounds("since", parsed.qualifiers.pop("since", [])))
        ends = list(self._bounds("until", parsed.qualifiers.pop("until", [])))
        since, until = max(starts, default=None), min(ends, default=None)
        if since and until and since > until:
            raise ValidationError(gettext("The range ends before it starts."))
        qualifiers = [
            *parsed.qualifiers.items(),
            *((name, [given[name]]) for name in FILTERS if given[name]),
        ]
        has_more = bool(parsed.words or parsed.phrases or parsed.comparisons or since or until)
        # The record has the range in UTC, since it does not say in which zone the text was meant.
        recorded = given | {"since": since, "until": until, "zone": None}
        if teams.names is not None:
            # Otherwise an export would pass for one of the whole trail.
            recorded["visible_teams"] = ", ".join(sorted(teams.names)) or "none"
        return Query(
            event_condition=cache(partial(conditions.for_events, parsed, qualifiers)),
            since=since,
            until=until,
            given={name: str(value) for name, value in recorded.items() if value},
            action_match=conditions.for_actions(parsed, qualifiers),
            qualifiers=qualifiers,
            only_task=None if has_more else _only_task(qualifiers),
            teams=teams,
        )

    def _bounds(self, name: str, from_text: list[str]) -> Iterator[datetime]:
        """Yield the times that are given for `since` or `until`, in its field and in the text."""
        zone = self.cleaned_data["zone"] or timezone.get_current_timezone()
        for text in filter(None, [self.cleaned_data[name], *from_text]):
            try:
                moment = _read_time(typed_dates.read(text), zone, is_end=name == "until")
            except typed_dates.UnclearDate as error:
                raise ValidationError(f"{name}: {error}") from None
            if moment is None:
                expected = gettext("Expected a time such as 2026-03-01T09:30:00Z.")
                raise ValidationError(f"{name}: {expected}")
            yield moment


def _read_time(text: str, zone: tzinfo, *, is_end: bool) -> datetime | None:
    """Read a time in ISO 8601 alone, since 03/04/2026 is not the same day everywhere.

    A local time that ends a range includes all of its day, its minute or its second.
    """
    # The + of an offset arrives as a space from a URL that was written by hand.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)
    text = f"{text}T00:00" if (is_date := re.fullmatch(r"\d{4}-\d\d?-\d\d?", text)) else text
    with suppress(ValueError, OverflowError):
        if (moment := parse_datetime(text)) is None:
            return None
        if moment.tzinfo is None:
            if is_end:
                moment += _length_of(is_date[0] if is_date else text) - MICROSECOND
            # An hour that the clocks repeat is covered both times.
            moment = moment.replace(tzinfo=zone, fold=int(is_end))
        return moment.astimezone(UTC)
    return None


def _length_of(local_time: str) -> timedelta:
    lengths = (length for form, length in LENGTHS.items() if re.fullmatch(form, local_time))
    return next(lengths, MICROSECOND)


def _only_task(qualifiers: Qualifiers) -> str | None:
    match qualifiers:
        case [("task", [task])]:
            return task
    return None
