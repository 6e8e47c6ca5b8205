"""Counts the actions that match a search: by person, tool, workflow, kind and outcome, and by time.

The counts are exact, and cover the newest MAX_COUNTED matches. The page says so if there are more.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from agentops.console.audit import histogram
from agentops.console.audit.histogram import Histogram
from agentops.console.audit.search_box import SearchBox
from audit import search
from audit.models import ActionKind, Outcome
from audit.query import Query
from audit.text import folded

MAX_COUNTED = 10_000
MAX_CHOICES = 30
LABELS: dict[str, dict[str, str]] = {
    "outcome": {code: str(label) for code, label in Outcome.choices},
    "kind": {code: str(label) for code, label in ActionKind.choices},
}


@dataclass(frozen=True)
class Choice:
    label: str
    count: int
    # It adds the choice to the search, or takes it out again.
    link: str
    is_chosen: bool


@dataclass(frozen=True)
class Facet:
    """One list of choices, with the most common first."""

    name: str
    choices: list[Choice]
    not_listed: int


@dataclass(frozen=True)
class Counts:
    total: int
    # Whether more actions match than were counted.
    is_cut_short: bool
    facets: list[Facet]
    histogram: Histogram


def count(box: SearchBox, query: Query) -> Counts | None:
    """Count the matching actions. Returns None if there are none."""
    columns = ("at", "outcome", "kind", "people", "tools", "workflow")
    if not (rows := search.newest_action_values(query, MAX_COUNTED + 1, *columns)):
        return None
    is_cut_short = len(rows) > MAX_COUNTED
    times, outcomes, kinds, people, tools, workflows = zip(*rows[:MAX_COUNTED], strict=True)
    values: dict[str, Iterable[str]] = {
        "outcome": outcomes,
        "kind": kinds,
        "person": chain.from_iterable(people),
        "tool": chain.from_iterable(tools),
        "workflow": filter(None, workflows),
    }
    facets = [_facet(box, query, name, Counter(each)) for name, each in values.items()]
    since = None if is_cut_short else query.since
    chart = histogram.draw(box, times[::-1], since, query.until)
    return Counts(len(times), is_cut_short, [each for each in facets if each.choices], chart)


def _facet(box: SearchBox, query: Query, name: str, counts: Counter[str]) -> Facet:
    chosen = {
        folded(value) for each, values in query.qualifiers if each == name for value in values
    }
    choices = []
    # Equal counts go by name, so that the list keeps still as it refreshes.
    for value, number in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CHOICES]:
        is_chosen = folded(value) in chosen
        link = box.link(**{name: None if is_chosen else value})
        choices.append(Choice(LABELS.get(name, {}).get(value, value), number, link, is_chosen))
    return Facet(name, choices, len(counts) - len(choices))
