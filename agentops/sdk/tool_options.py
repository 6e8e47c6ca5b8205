"""What a tool may declare, and the mistakes that are refused as its module is imported."""

import re
from collections.abc import Callable, Iterable, Sequence
from string import Formatter
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from agentops.sdk import callables
from agentops.sdk.durations import Duration
from agentops.sdk.errors import DefinitionError, expect
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.signature import Signature

if TYPE_CHECKING:
    from agentops.sdk.tools import Tool

Effect = Literal["read", "idempotent", "once"]
Category = Literal["external_action", "data_write", "user_output", "internal"]

MAX_LOOP_THRESHOLD = 1000
# What a compensation takes over from its tool.
OF_A_COMPENSATION = {"effect", "category", "timeout", "retry", "settle", "key_ttl", "redact"}


class Options(TypedDict, total=False):
    name: str
    effect: Effect
    category: Category
    amount: str | Callable[..., Money]
    irreversible: bool
    sensitive: bool | str
    timeout: Duration
    retry: Retry
    fallback: "Sequence[Tool[..., Any]]"
    last_good: Duration
    settle: Duration
    key_ttl: Duration
    unique: str
    loop_allowed: bool
    loop_threshold: int
    volatile: Iterable[str]
    summary: str
    redact: Iterable[str]
    mcp: bool


def validate(tool: "Tool[..., Any]") -> None:
    for option in tool.options:
        expect(tool.name, "option", option, Options.__annotations__)
    expect(tool.name, "effect", tool.effect, get_args(Effect))
    expect(tool.name, "category", tool.category, get_args(Category))
    if mistake := _mistake(tool):
        raise DefinitionError(f"{tool.name}: {mistake}")
    for what, argument in _arguments_named(tool):
        _expect_argument(tool, tool.name, what, argument)
    for fallback in tool.fallbacks:
        owner = f"{tool.name}: its fallback {fallback.name}"
        for argument in tool.signature.parameters:
            if not fallback.signature.takes(argument):
                raise DefinitionError(f"{owner} has to take its argument {argument!r} too.")
        for argument in fallback.signature.required:
            _expect_argument(tool, owner, "argument", argument)


def validate_hook(tool: "Tool[..., Any]", kind: str, hook: Signature) -> None:
    if kind == "verify" and tool.effect == "read":
        raise DefinitionError(f"{tool.name} is a read, so it has no outcome to verify.")
    if callables.yields(hook.fn):
        raise DefinitionError(f"{hook.owner} gives one answer, so it cannot yield.")
    if kind in tool.hooks:
        raise DefinitionError(f"{tool.name} already has a {kind}.")
    if kind == "refresh" and hook.required:
        raise DefinitionError(f"{hook.owner} takes no arguments.")
    for argument in hook.required:
        _expect_argument(tool, hook.owner, "argument", argument)


def validate_compensation(tool: "Tool[..., Any]", undo: Signature) -> str:
    """Returns the name under which it takes the result."""
    if tool.effect == "read" or tool.irreversible:
        what = "irreversible" if tool.irreversible else "a read"
        raise DefinitionError(f"{tool.name} is {what}, so it cannot have a compensation.")
    result = next(iter(undo.parameters), None)
    if result is None or result in tool.signature.parameters:
        raise DefinitionError(
            f"{undo.owner}: the first parameter takes the result of {tool.name}, "
            "and needs a name that none of its arguments has."
        )
    for argument in set(undo.required) - {result}:
        _expect_argument(tool, undo.owner, "argument", argument)
    return result


def _mistake(tool: "Tool[..., Any]") -> str | None:
    is_read = tool.effect == "read"
    if is_read and tool.options.get("category", "internal") != "internal":
        return (
            f"a {tool.category} tool has an effect, so it cannot be a read. "
            "To have a read reviewed, mark it sensitive."
        )
    if is_read and tool.unique:
        return "unique is for tools with an effect."
    if not is_read and tool.last_good:
        return "last_good is for reads; an old result is no stand-in for an effect."
    if not tool.timeout:
        return "timeout must be more than zero."
    if not isinstance(tool.retry, Retry | None):
        return f"retry must be a Retry; got {tool.retry!r}."
    if tool.loop_threshold not in range(3, MAX_LOOP_THRESHOLD + 1):
        return f"loop_threshold must be 3 to {MAX_LOOP_THRESHOLD}; got {tool.loop_threshold!r}."
    if callables.yields(tool.fn):
        return "a tool returns one result, so it cannot yield."
    return None


def _arguments_named(tool: "Tool[..., Any]") -> Iterable[tuple[str, str]]:
    if isinstance(tool.amount, str):
        yield "amount argument", tool.amount
    if tool.unique is not None:
        yield "unique argument", str(tool.unique)
    for _, field, _, _ in Formatter().parse(tool.summary or ""):
        if field is not None:
            yield "summary argument", re.split(r"[.\[]", field)[0]


def _expect_argument(tool: "Tool[..., Any]", owner: str, what: str, argument: str) -> None:
    if not tool.signature.rest:
        expect(owner, what, argument, tool.signature.parameters)
