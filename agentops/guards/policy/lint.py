"""Warns of what a policy may say but is probably a slip, such as a tool that no app has."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentops.guards.declared_amounts import UnreadableAmount, decimals_of
from agentops.guards.policy.conditions import VARIABLES
from agentops.guards.policy.parser import ParsedPolicy
from agentops.guards.policy.schema import Limit, Policy, Rule
from agentops.guards.wording import PolicyWarning
from agentops.sdk import registry
from agentops.sdk.mcp_config import server_of
from agentops.sdk.name_patterns import matches
from agentops.sdk.tools import Tool
from agentops.sdk.yaml_reader import Place
from audit import phrases
from audit.messages import Joint, joined
from audit.visibility import ALL_TEAMS, NO_TEAM

# Each finding is a place in the document, and the warning about it.
Findings = Iterator[tuple[Place, str]]


def warnings(parsed: ParsedPolicy) -> list[str]:
    """Return the warnings about a policy, each with its line."""
    policy = parsed.policy
    found: list[tuple[Place, str]] = []
    if len(parsed.lines.numbers) <= 1:
        found.append(((), PolicyWarning.POLICY_IS_BLANK()))
    for index, rule in enumerate(policy.rules):
        found += [
            (("rules", index, "match", *place), text) for place, text in _check_rule(policy, rule)
        ]
    for index, limit in enumerate(policy.limits):
        found += [(("limits", index, *place), text) for place, text in _check_limit(policy, limit)]
    for scope, names in (("tool", policy.breakers.tools), ("workflow", policy.breakers.workflows)):
        for name in names:
            findings = _check_patterns(policy, scope, (name,))
            found += [(("breakers", f"{scope}s", name), text) for _, text in findings]
    for name in policy.tools.keys() & registry.tools.keys():
        found.append((("tools", name), PolicyWarning.DECLARED_BY_AN_APP(name=name)))
    found += _check_minor_units(policy)
    found += _check_teams(policy)
    found += _check_stages(policy)
    return [
        PolicyWarning.ON_POLICY_LINE(line=parsed.lines.line_of(place), remark=remark)
        for place, remark in found
    ]


def _check_minor_units(policy: Policy) -> Findings:
    for name, declaration in policy.tools.items():
        if declaration.cents and not declaration.currency.startswith("args."):
            try:
                decimals_of(declaration.currency, declaration)
            except UnreadableAmount as why:
                remark = PolicyWarning.AMOUNTS_ARE_UNKNOWN(name=name, cause=why.args[0])
                yield ("tools", name, "cents"), remark


def _check_teams(policy: Policy) -> Findings:
    if policy.teams and not policy.oversee:
        yield ("teams",), PolicyWarning.NOBODY_OVERSEES()
    if policy.oversee and not policy.teams:
        yield ("oversee",), PolicyWarning.NO_TEAMS_TO_OVERSEE()
    for name, team in policy.teams.items():
        for scope, patterns in (("workflow", team.workflows), ("tool", team.tools)):
            place = ("teams", name, f"{scope}s")
            yield from ((place, text) for _, text in _check_patterns(policy, scope, patterns))
        for _, text in _check_fallbacks(team.tools):
            yield ("teams", name, "tools"), text
        for workflow in registry.workflows.keys() - registry.declared_workflows().keys():
            if workflow in team.workflows:
                remark = PolicyWarning.TEAM_COMES_FROM_TOOLS(name=workflow)
                yield ("teams", name, "workflows"), remark
    teams = policy.all_teams
    for scope, owner in (("workflow", teams.of_workflow), ("tool", teams.of_tool)):
        for name in _known_names(scope):
            if owner(name) == ALL_TEAMS:
                yield ("teams",), PolicyWarning.FITS_SEVERAL_TEAMS(name=name)


def _check_stages(policy: Policy) -> Findings:
    """Find the stages whose group is outside a team whose requests would wait for it."""
    for index, rule in enumerate(policy.rules):
        teams = _teams_under(policy, rule) if rule.stages else []
        for number, stage in enumerate(rule.stages):
            sees = policy.all_teams.seen_by([stage.group])
            blind = [team for team in teams if team not in sees]
            if stage.group and blind:
                remark = PolicyWarning.GROUP_IS_OUTSIDE_TEAM(
                    group=stage.group, teams=joined(blind, Joint.EITHER_OF_TWO)
                )
                yield ("rules", index, "stages", number), remark


def _teams_under(policy: Policy, rule: Rule) -> list[str]:
    """Return the teams whose calls the rule may match."""
    teams, found = policy.all_teams, set(policy.teams)
    for scope, patterns, owner in (
        ("tool", rule.match.tool, teams.of_tool),
        ("workflow", rule.match.workflow, teams.of_workflow),
    ):
        names = [name for name in _known_names(scope) if matches(patterns, name)]
        owners = set(map(owner, [*names, *patterns]))
        # Any team can use what no team owns.
        found &= found if NO_TEAM in owners else owners
    return sorted(found)


def _check_rule(policy: Policy, rule: Rule) -> Findings:
    match = rule.match
    yield from _check_patterns(policy, "tool", match.tool)
    yield from _check_patterns(policy, "workflow", match.workflow)
    yield from _check_argument("first_seen", match.first_seen, match.tool)
    if match.amount_over or match.amount_at_most:
        yield from _check_amounts(policy, match.tool)
    if rule.then != "allow" and not match.command:
        yield from _check_fallbacks(match.tool)
    if match.command and not _has_shell(policy, match.tool):
        yield ("command",), PolicyWarning.RULE_HAS_NO_SHELL()
    if match.when is None:
        return
    if re.search(r"(?<!double\()\bargs\.\w+\.amount\b", match.when.source):
        yield ("when",), PolicyWarning.ARGUMENT_AMOUNT_IS_TEXT()
    reads_command = re.search(r"\bargs\.command\.", match.when.source)
    if (
        rule.then == "allow"
        and reads_command
        and not match.command
        and _has_shell(policy, match.tool)
    ):
        yield ("when",), PolicyWarning.TESTS_COMMAND_TEXT()
    for name in sorted(match.when.names - set(VARIABLES)):
        hint = phrases.suggestion(name, VARIABLES)
        yield ("when",), PolicyWarning.POLICY_LACKS_VARIABLE(name=repr(name), hint=hint)


def _has_shell(policy: Policy, patterns: tuple[str, ...]) -> bool:
    shells = [name for name, tool in policy.tools.items() if tool.coding_agent == "shell"]
    return any(
        matches(patterns, name) or any(matches((name,), each) for each in patterns)
        for name in shells
    )


def _check_limit(policy: Policy, limit: Limit) -> Findings:
    yield from _check_patterns(policy, "tool", limit.tool)
    yield from _check_argument("by", limit.by, limit.tool)
    if limit.amount:
        yield from _check_amounts(policy, limit.tool)
        yield from _check_fallbacks(limit.tool)


def _check_patterns(policy: Policy, scope: str, patterns: tuple[str, ...]) -> Findings:
    known = [*_known_names(scope), *(policy.tools if scope == "tool" else ())]
    lacks = (
        PolicyWarning.POLICY_LACKS_TOOL if scope == "tool" else PolicyWarning.POLICY_LACKS_WORKFLOW
    )
    for index, pattern in enumerate(patterns):
        is_elsewhere = policy.declaration_of(pattern) or server_of(pattern) in registry.upstreams
        if pattern == "*" or (scope == "tool" and is_elsewhere):
            continue
        if not any(matches((pattern,), name) for name in known):
            yield (scope, index), lacks(name=repr(pattern), hint=phrases.suggestion(pattern, known))


def _check_argument(key: str, path: str, patterns: tuple[str, ...]) -> Findings:
    if not path.startswith("args."):
        return
    name = path.split(".")[1]
    for tool in _matching_tools(patterns):
        if not tool.signature.takes(name):
            hint = phrases.suggestion(name, tool.signature.parameters)
            remark = PolicyWarning.TOOL_LACKS_ARGUMENT(
                name=tool.name, parameter=repr(name), hint=hint
            )
            yield (key,), remark


def _check_amounts(policy: Policy, patterns: tuple[str, ...]) -> Findings:
    for name in patterns:
        if (tool := registry.tools.get(name) or policy.tools.get(name)) and not tool.amount:
            yield ("tool",), PolicyWarning.TOOL_DECLARES_NO_AMOUNT(name=name)


def _check_fallbacks(patterns: tuple[str, ...]) -> Findings:
    for tool in _matching_tools(patterns):
        for fallback in tool.fallbacks:
            if not matches(patterns, fallback.name):
                remark = PolicyWarning.FALLBACK_NOT_COVERED(name=tool.name, other=fallback.name)
                yield ("tool",), remark


def _matching_tools(patterns: tuple[str, ...]) -> list[Tool[..., Any]]:
    return [registry.tools[name] for name in _known_names("tool") if matches(patterns, name)]


def _known_names(scope: str) -> Iterable[str]:
    if scope == "workflow":
        return registry.workflows
    # No rule or limit applies to a compensation.
    return [name for name, tool in registry.tools.items() if not tool.compensates]
