"""The parts of a policy that apply to some teams, for people who do not oversee them all."""

from collections.abc import Callable, Collection
from typing import Any

import yaml

from agentops.accounts.teams import Teams
from agentops.guards.policy import parser
from audit.text import folded
from audit.visibility import Visibility

HEADING = "# These are only the parts of the policy that apply to your teams.\n"

# A part of the document as it was written: mappings, lists and text.
Given = Any
IsVisible = Callable[[str], bool]


def for_teams(source: str, teams: Teams, visible: Visibility) -> str:
    """Return a policy's text without what concerns only teams that cannot be seen.

    The text may be that of an earlier version. `teams` are today's, and say who owns what.
    """
    if visible.is_all:
        return source
    tests: dict[str, IsVisible] = {
        "tool": lambda name: teams.of_tool(name) in visible,
        "workflow": lambda name: teams.of_workflow(name) in visible,
    }
    given = _plain(parser.load(source)[0])
    if rules := given.get("rules"):
        given["rules"] = [rule for rule in rules if _narrow(rule["match"], tests)]
    if limits := given.get("limits"):
        given["limits"] = [limit for limit in limits if _narrow(limit, tests)]
    _keep_keys(given, "tools", tests["tool"])
    _keep_keys(given, "teams", lambda name: folded(name) in visible)
    for scope, is_visible in tests.items():
        _keep_keys(given.get("breakers") or {}, f"{scope}s", is_visible)
    # An excerpt is written anew, which also leaves out the comments.
    return HEADING + yaml.safe_dump(given, sort_keys=False, allow_unicode=True)


def visible_patterns(patterns: Collection[str], is_visible: IsVisible) -> list[str]:
    """Return those of the names and patterns that do not lie wholly within a hidden team."""
    return [pattern for pattern in patterns if pattern == "*" or is_visible(pattern)]


def _narrow(part: dict[str, Given], tests: dict[str, IsVisible]) -> bool:
    """Remove the hidden tools and workflows that a part names. Returns whether it still applies."""
    for key in tests.keys() & part.keys():
        named = part[key] if isinstance(part[key], list) else [part[key]]
        part[key] = visible_patterns(named, tests[key])
    return all(part[key] for key in tests.keys() & part.keys())


def _keep_keys(part: dict[str, Given], key: str, is_visible: IsVisible) -> None:
    if part.get(key):
        part[key] = {name: value for name, value in part[key].items() if is_visible(name)}


def _plain(value: Given) -> Given:
    """Return the value with plain `str` for its texts, which is all that YAML can write."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else str(value)
