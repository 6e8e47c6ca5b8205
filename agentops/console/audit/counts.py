"""Counts the actions that match a search: by outcome, kind, team, person, tool, workflow and time.

The counts are exact. If there are too many matches, they cover the newest, and the page says so.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from django.db.models import FloatField, Func
from django.utils.translation import pgettext_lazy

from agentops.console.audit import event_facts, histogram
from agentops.console.audit.histogram import Histogram
from agentops.console.audit.search_box import SearchBox
from audit import search
from audit.models import ActionKind, Outcome
from audit.query import Query
from audit.text import folded
from audit.visibility import ALL_TEAMS, NO_TEAM

CHOICES_IN_VIEW, MAX_CHOICES = 6, 30
# Each action's time as a Unix time. Django would take long to make a datetime of each.
SECONDS: Func = Func(
    "at", template="date_part('epoch', %(expressions)s)", output_field=FloatField()
)
TITLES = {
    "outcome": pgettext_lazy("a list of counts", "Outcome"),
    "kind": pgettext_lazy("a list of counts", "Kind"),
    "team": pgettext_lazy("a list of counts", "Team"),
    "person": pgettext_lazy("a list of counts", "Person"),
    "tool": pgettext_lazy("a list of counts", "Tool"),
    "workflow": pgettext_lazy("a list of counts", "Workflow"),
}
LABELS = {
    "outcome": dict(Outcome.choices),
    "kind": dict(ActionKind.choices),
    "person": event_facts.ACTORS,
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
    # These are folded away.
    more_choices: list[Choice]
    not_listed: int

    @property
    def title(self) -> str:
        return str(TITLES[self.name])


@dataclass(frozen=True)
class Counts:
    total: int
    # Whether older actions may match too.
    is_cut_short: bool
    facets: list[Facet]
    histogram: Histogram


def count(box: SearchBox, query: Query) -> Counts | None:
    """Count the matching actions. Returns None if there are none."""
    columns = (SECONDS, "outcome", "kind", "people", "tools", "workflow", "team")
    rows, has_all = search.actions_to_count(query, *columns)
    if not rows:
        return None
    times, outcomes, kinds, people, tools, workflows, teams = zip(*rows, strict=True)
    values: dict[str, Iterable[str]] = {
        "outcome": outcomes,
        "kind": kinds,
        "team": (team for team in teams if team not in (NO_TEAM, ALL_TEAMS)),
        "person": chain.from_iterable(people),
        "tool": chain.from_iterable(tools),
        "workflow": filter(None, workflows),
    }
    facets = [_facet(box, query, name, Counter(each)) for name, each in values.items()]
    since = query.since if has_all else None
    chart = histogram.draw(box, times[::-1], since, query.until)
    return Counts(len(times), not has_all, [each for each in facets if each.choices], chart)


def _facet(box: SearchBox, query: Query, name: str, counts: Counter[str]) -> Facet:
    chosen = {
        folded(value) for each, values in query.qualifiers if each == name for value in values
    }
    choices = []
    # Equal counts go by name, so that the list keeps still as it refreshes.
    for value, number in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CHOICES]:
        is_chosen = folded(value) in chosen
        link = box.link(**{name: None if is_chosen else value})
        label = str(LABELS.get(name, {}).get(value, value))
        choices.append(Choice(label, number, link, is_chosen))
    # A rare outcome is what an auditor looks for.
    in_view = len(choices) if name == "outcome" else CHOICES_IN_VIEW
    return Facet(name, choices[:in_view], choices[in_view:], len(counts) - len(choices))
