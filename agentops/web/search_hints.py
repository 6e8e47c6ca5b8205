"""Suggests the nearest valid value, when a search of the trail has found nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from django.utils.translation import gettext_lazy

from agentops.accounts import teams
from agentops.accounts.models import User
from agentops.sdk import registry
from agentops.web import event_sentences
from audit.actors import SERVER, SYSTEM
from audit.models import Action
from audit.query import Query
from audit.query.terms import qualified
from audit.text import folded
from audit.visibility import Visibility

MAX_SUGGESTIONS = 3
# The names of tools and workflows that this process does not have are taken from these.
RECENT_ACTIONS = 5000
PROBLEMS = {
    "action": gettext_lazy("No kind of event is known as “{value}”."),
    "tool": gettext_lazy("No tool is known as “{value}”."),
    "workflow": gettext_lazy("No workflow is known as “{value}”."),
    "team": gettext_lazy("No team is known as “{value}”."),
    **dict.fromkeys(
        ("actor", "approver", "person"), gettext_lazy("No user is known as “{value}”.")
    ),
}


@dataclass(frozen=True)
class Hint:
    """A qualifier whose value is not known, with the values that may have been meant."""

    name: str
    value: str
    nearest: list[str]

    @property
    def problem(self) -> str:
        return PROBLEMS[self.name].format(value=self.value)

    def __str__(self) -> str:
        """For the API and the command. A page links each suggestion."""
        suggestions = " or ".join(qualified(self.name, value) for value in self.nearest)
        return f"{self.problem} Try {suggestions}" if suggestions else self.problem


def for_query(query: Query) -> list[Hint]:
    """Return a hint for each value in the query that names nothing known."""
    return [
        hint
        for name, values in query.qualifiers
        if name in PROBLEMS
        for hint in _hints(name, values, query.teams)
    ]


def _hints(name: str, values: list[str], visible: Visibility) -> Iterator[Hint]:
    known = {folded(each): each for each in sorted(_known_values(name, visible))}
    for value in values:
        if (typed := folded(value)) not in known:
            containing = sorted((each for each in known if typed in each), key=len)
            nearest = containing or get_close_matches(typed, known, MAX_SUGGESTIONS)
            yield Hint(name, value, [known[each] for each in nearest[:MAX_SUGGESTIONS]])


def _known_values(name: str, visible: Visibility) -> set[str]:
    recent = Action.objects.filter(visible.condition()).order_by("-at")[:RECENT_ACTIONS]
    all_teams = teams.current()
    match name:
        case "action":
            names = event_sentences.known_names()
            return {*names, *(each.partition(".")[0] for each in names)}
        case "tool":
            used = recent.values_list("tools", flat=True)
            declared = (tool for tool in registry.tools if all_teams.of_tool(tool) in visible)
            return {*declared, *(tool for tools in used for tool in tools)}
        case "workflow":
            declared = (
                each for each in registry.workflows if all_teams.of_workflow(each) in visible
            )
            return {*declared, *recent.values_list("workflow", flat=True)} - {""}
        case "team":
            return {team for team in all_teams.by_name if team in visible}
    return {*User.objects.values_list("username", flat=True), SYSTEM.name, SERVER.name}
