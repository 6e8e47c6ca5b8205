"""What is allowed in a policy, but looks like a slip when set beside the apps."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentops.guards.declared_amounts import UnreadableAmount, decimals_of
from agentops.guards.policy.conditions import VARIABLES
from agentops.guards.policy.fields import matches
from agentops.guards.policy.parser import ParsedPolicy
from agentops.guards.policy.schema import Limit, Policy, Rule
from agentops.sdk import registry
from agentops.sdk.errors import suggest
from agentops.sdk.mcp_config import server_of
from agentops.sdk.tools import Tool
from agentops.sdk.yaml_reader import Place

Findings = Iterator[tuple[Place, str]]


def warnings(reading: ParsedPolicy) -> list[str]:
    policy, found = reading.policy, list[tuple[Place, str]]()
    if len(reading.lines.numbers) <= 1:
        found.append(((), "it says nothing, so only the defaults apply."))
    for n, rule in enumerate(policy.rules):
        found += [(("rules", n, "match", *place), text) for place, text in _of_rule(policy, rule)]
    for n, limit in enumerate(policy.limits):
        found += [(("limits", n, *place), text) for place, text in _of_limit(policy, limit)]
    for scope, names in (("tool", policy.breakers.tools), ("workflow", policy.breakers.workflows)):
        for name in names:
            doubts = _of_patterns(policy, scope, (name,))
            found += [(("breakers", f"{scope}s", name), text) for _, text in doubts]
    for name in policy.tools.keys() & registry.tools.keys():
        found.append((("tools", name), f"an app declares {name}, so this is not used."))
    found += _of_minor_units(policy)
    return [reading.lines.at(place, text) for place, text in found]


def _of_minor_units(policy: Policy) -> Findings:
    for name, declaration in policy.tools.items():
        if declaration.cents and not declaration.currency.startswith("args."):
            try:
                decimals_of(declaration.currency, declaration)
            except UnreadableAmount as why:
                yield ("tools", name, "cents"), f"every amount of {name} is unknown: {why}."


def _of_rule(policy: Policy, rule: Rule) -> Findings:
    match = rule.match
    yield from _of_patterns(policy, "tool", match.tool)
    yield from _of_patterns(policy, "workflow", match.workflow)
    yield from _of_argument("first_seen", match.first_seen, match.tool)
    if match.amount_over or match.amount_at_most:
        yield from _of_amounts(policy, match.tool)
    if rule.then != "allow":
        yield from _of_fallbacks(match.tool)
    if match.when and re.search(r"(?<!double\()\bargs\.\w+\.amount\b", match.when.source):
        yield ("when",), "an amount in the arguments is text. The variable `amount` is a number."
    for name in sorted(match.when.names - set(VARIABLES)) if match.when else ():
        yield ("when",), f"there is no variable {name!r}. {suggest(name, VARIABLES)}"


def _of_limit(policy: Policy, limit: Limit) -> Findings:
    yield from _of_patterns(policy, "tool", limit.tool)
    yield from _of_argument("by", limit.by, limit.tool)
    if limit.amount:
        yield from _of_amounts(policy, limit.tool)
        yield from _of_fallbacks(limit.tool)


def _of_patterns(policy: Policy, scope: str, patterns: tuple[str, ...]) -> Findings:
    known = [*_known(scope), *(policy.tools if scope == "tool" else ())]
    for n, pattern in enumerate(patterns):
        is_elsewhere = policy.declaration_of(pattern) or server_of(pattern) in registry.upstreams
        if pattern == "*" or (scope == "tool" and is_elsewhere):
            continue
        if not any(matches((pattern,), name) for name in known):
            yield (scope, n), f"there is no {scope} {pattern!r}. {suggest(pattern, known)}"


def _of_argument(key: str, path: str, patterns: tuple[str, ...]) -> Findings:
    for tool in _tools(patterns) if path.startswith("args.") else ():
        if not tool.signature.takes(name := path.split(".")[1]):
            hint = suggest(name, tool.signature.parameters)
            yield (key,), f"{tool.name} has no argument {name!r}. {hint}"


def _of_amounts(policy: Policy, patterns: tuple[str, ...]) -> Findings:
    for name in patterns:
        if (tool := registry.tools.get(name) or policy.tools.get(name)) and not tool.amount:
            yield ("tool",), f"{name} declares no amount, so this never applies to it."


def _of_fallbacks(patterns: tuple[str, ...]) -> Findings:
    for tool in _tools(patterns):
        for fallback in tool.fallbacks:
            if not matches(patterns, fallback.name):
                yield ("tool",), f"this covers {tool.name}, but not its fallback {fallback.name}."


def _tools(patterns: tuple[str, ...]) -> list[Tool[..., Any]]:
    return [registry.tools[name] for name in _known("tool") if matches(patterns, name)]


def _known(scope: str) -> Iterable[str]:
    if scope == "workflow":
        return registry.workflows
    # No rule or limit applies to a compensation.
    return [name for name, tool in registry.tools.items() if not tool.compensates]
