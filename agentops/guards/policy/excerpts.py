"""The parts of a policy that apply to some teams, for people who do not oversee them all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import yaml
from django.utils.translation import gettext

from agentops.accounts.teams import Teams
from agentops.guards.policy import parser
from agentops.sdk import registry
from agentops.sdk.name_patterns import matches
from audit.text import folded
from audit.visibility import Visibility

# A part of the document as it was written: mappings, lists and text.
Given = Any
IsVisible = Callable[[str], bool]


def for_teams(source: str, teams: Teams, visible: Visibility) -> str:
    """Return a policy's text without what concerns only teams that cannot be seen.

    The text may be that of an earlier version. `teams` are today's, and say who owns what.
    """
    if visible.is_all:
        return source
    tests = {scope: partial(is_visible, teams, visible, scope) for scope in ("tool", "workflow")}
    hidden_teams = [name for name in teams.by_name if name not in visible]
    given = _plain(parser.load(source)[0])
    if rules := given.get("rules"):
        given["rules"] = [
            rule
            for rule in rules
            if _narrow(rule["match"], tests)
            and not _names_any(rule["match"].get("when", ""), hidden_teams)
        ]
    if limits := given.get("limits"):
        given["limits"] = [limit for limit in limits if _narrow(limit, tests)]
    _keep_keys(given, "tools", tests["tool"])
    _keep_keys(given, "teams", lambda name: folded(name) in visible)
    for scope, test in tests.items():
        _keep_keys(given.get("breakers") or {}, f"{scope}s", test)
    # An excerpt is written anew, which also leaves out the comments.
    heading = gettext("These are only the parts of the policy that apply to your teams.")
    return f"# {heading}\n{yaml.safe_dump(given, sort_keys=False, allow_unicode=True)}"


def is_visible(teams: Teams, visible: Visibility, scope: str, pattern: str) -> bool:
    """Whether a name or a pattern covers any tool or workflow that these teams can use."""
    owner = teams.of_tool if scope == "tool" else teams.of_workflow
    known = registry.tools if scope == "tool" else registry.workflows
    covered = [name for name in known if matches((pattern,), name)] or [pattern]
    return pattern == "*" or any(owner(name) in visible for name in covered)


def _names_any(condition: str, teams: list[str]) -> bool:
    return any(f"{quote}{name}{quote}" in condition for name in teams for quote in "\"'")


def _narrow(part: dict[str, Given], tests: Mapping[str, IsVisible]) -> bool:
    """Remove the hidden tools and workflows that a part names. Returns whether it still applies."""
    for key in tests.keys() & part.keys():
        named = part[key] if isinstance(part[key], list) else [part[key]]
        part[key] = list(filter(tests[key], named))
    return all(part[key] for key in tests.keys() & part.keys())


def _keep_keys(part: dict[str, Given], key: str, test: IsVisible) -> None:
    if part.get(key):
        part[key] = {name: value for name, value in part[key].items() if test(name)}


def _plain(value: Given) -> Given:
    """Return the value with plain `str` for its texts, which is all that YAML can write."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else str(value)
