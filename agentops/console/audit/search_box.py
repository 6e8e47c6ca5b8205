"""The search as the audit pages keep it: one text, which every list, preset and bar writes into.

So the address of a search is its text and, if that has times, their zone. Times are absolute, and a
shared address gives the same rows to everyone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta, tzinfo
from urllib.parse import urlencode

from django.core.exceptions import BadRequest
from django.http import QueryDict
from django.utils import timezone
from django.utils.translation import gettext

from audit.now import now
from audit.query import FILTERS, Query, SearchForm, terms
from audit.visibility import Visibility

# The fields of the two pickers, and the qualifiers that they replace.
PICKERS = {"from": "since", "to": "until"}
DAY = timedelta(days=1)


@dataclass(frozen=True)
class Preset:
    label: str
    link: str
    is_chosen: bool


@dataclass(frozen=True)
class SearchBox:
    text: str
    # The zone that the address has given, or else the viewer's.
    zone: tzinfo

    @classmethod
    def read(cls, params: QueryDict) -> "SearchBox":
        """Read an address. Its filters and its pickers are moved into the text.

        Raises BadRequest for an unknown zone.
        """
        text = params.get("q", "").strip()
        for name in (*FILTERS, "since", "until"):
            if value := params.get(name, "").strip():
                text = f"{text} {terms.qualified(name, value)}".strip()
        if picked := {
            name: params.get(field) for field, name in PICKERS.items() if params.get(field)
        }:
            text = terms.with_qualifiers(text, **picked)
        zone_form = SearchForm({"zone": params.get("zone") if _has_times(text) else None})
        if not zone_form.is_valid():
            raise BadRequest(
                gettext("The address names a time zone that this server does not know.")
            )
        return cls(text, zone_form.cleaned_data["zone"] or timezone.get_current_timezone())

    def query(self, teams: Visibility) -> Query:
        """Return the parsed search. Raises ValidationError."""
        return SearchForm({"q": self.text, "zone": str(self.zone)}).query(teams)

    @property
    def address(self) -> str:
        """The query string of this search."""
        return self.link()

    def link(self, **qualifiers: str | None) -> str:
        """Return the query string of this search with other qualifiers. None removes one."""
        text = terms.with_qualifiers(self.text, **qualifiers)
        return "?" + urlencode({"q": text} | ({"zone": str(self.zone)} if _has_times(text) else {}))

    def presets(self) -> list[Preset]:
        """Return the ranges that can be chosen with one click, in the current zone."""
        chosen = terms.parse(self.text).qualifiers
        current = (chosen.get("since", [None]), chosen.get("until", [None]))
        return [
            Preset(label, self.link(since=since, until=until), current == ([since], [until]))
            for label, since, until in _ranges()
        ]


def _has_times(text: str) -> bool:
    return bool(terms.names_in(text) & {"since", "until"})


def _ranges() -> Iterator[tuple[str, str | None, str | None]]:
    today = timezone.localdate(now())
    end_of_last_month = today.replace(day=1) - DAY
    ranges: dict[str, tuple[date, date]] = {
        gettext("Today"): (today, today),
        gettext("Yesterday"): (today - DAY, today - DAY),
        gettext("Last 7 days"): (today - 6 * DAY, today),
        gettext("Last 30 days"): (today - 29 * DAY, today),
        gettext("Last month"): (end_of_last_month.replace(day=1), end_of_last_month),
        gettext("This year"): (today.replace(month=1, day=1), today),
    }
    yield gettext("All time"), None, None
    for label, (first, last) in ranges.items():
        yield label, first.isoformat(), last.isoformat()
