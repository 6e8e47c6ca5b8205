"""What a tool may declare, and the mistakes that are refused as its module is imported."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from string import Formatter
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    get_args,
    overload,
)

from agentops.sdk import callables, registration, registry
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, require_known
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.signature import Signature
from agentops.sdk.values import UNTYPED, Codec, Json
from agentops.sdk.values.tags import untagged

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])

MAX_SUMMARY_CHARS = 500
VOLATILE = ("timestamp", "nonce", "trace_id")
_money = Codec(Money)


class Tool(Generic[P, R]):
    """A function that touches the world. Calling it in a workflow makes a step."""

    # Its arguments choose the task's later calls, so whoever edits them is a maker of those.
    steers = False
    # It is part of an agent, so no plan or model may call it.
    is_built_in = False

    def __init__(self, fn: Callable[P, Any], **options: Unpack[Options]) -> None:
        self.fn = fn
        self.options = options
        self.name = callables.name_of(_not_a_tool(fn), options.get("name"))
        self.signature = Signature(self.name, fn)
        self.__doc__ = self.signature.fn.__doc__
        self.effect = options.get("effect", "once")
        self.category = options.get("category", "external_action")
        self.amount = options.get("amount")
        self.irreversible = options.get("irreversible", False)
        self.sensitive = options.get("sensitive", False)
        self.timeout = seconds(options.get("timeout", 30), f"{self.name}: timeout")
        self.retry = options.get("retry")
        self.settle = seconds(options.get("settle", 30), f"{self.name}: settle")
        self.key_ttl = seconds(options.get("key_ttl", 24 * 3600), f"{self.name}: key_ttl")
        self.loop_allowed = options.get("loop_allowed", False)
        self.loop_threshold = options.get("loop_threshold", 3)
        self.volatile = _names(options.get("volatile", VOLATILE))
        self.summary = options.get("summary")
        self.redact = _names(options.get("redact", ()))
        self.unique = options.get("unique")
        self.last_good = seconds(options.get("last_good", 0), f"{self.name}: last_good")
        self.fallbacks = self._fallbacks(options.get("fallback", ()))
        self.hooks: dict[str, Signature] = {}
        self.compensation: Tool[..., Any] | None = None
        self.compensates: Tool[..., Any] | None = None
        validate(self)
        for fallback in self.fallbacks:
            fallback.signature.takes_stored = True

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        run = active_run.get(None)
        if run is None:
            raise RuntimeError(
                f"{self.name} is a tool, so only a workflow's own thread may call it. "
                "Its .fn is the plain function."
            )
        result: R = run.call(self, self.signature.bind(args, kwargs))
        return result

    def __set_name__(self, owner: type, name: str) -> None:
        # Python passes no object to a tool, so a method's arguments would shift by one.
        if callables.is_method_of(owner, self.fn):
            setattr(owner, name, callables.NotAMethod(self))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def check(self, fn: Hook) -> Hook:
        """A precondition, run before review and each attempt. It raises, or returns False."""
        return self._hook("check", fn)

    def verify(self, fn: Hook) -> Hook:
        """Returns the result if the call happened; raises NotDone if it did not and cannot."""
        return self._hook("verify", fn)

    def refresh(self, fn: Hook) -> Hook:
        """Renews the tool's credentials after they were refused."""
        return self._hook("refresh", fn)

    def compensate(self, fn: Callable[..., Any]) -> Tool[..., Any]:
        """Undoes a call. It takes the call's result first, and then any of its arguments."""
        name = f"{self.name}.undo"
        shared = {k: v for k, v in self.options.items() if k in OF_A_COMPENSATION}
        undo: Tool[..., Any] = Tool(fn, name=name, **cast(Any, shared))
        result = validate_compensation(self, undo.signature)

        def as_in_the_call(parameter: str) -> Codec:
            own = {**self.signature.codecs, result: self.signature.codecs["return"]}
            return own[parameter] if parameter in own.keys() - {"return"} else UNTYPED

        undo.signature = Signature(name, fn, unannotated=as_in_the_call)
        undo.signature.takes_stored = True
        registration.register(registry.tools, undo)
        self.compensation, undo.compensates = undo, self
        return undo

    @cached_property
    def redacted_names(self) -> frozenset[str]:
        """`redact`, with the other names under which its models' fields may appear."""
        if not self.redact:
            return self.redact
        fields = (
            names for codec in self.signature.codecs.values() for names in codec.field_names()
        )
        return self.redact.union(*(names for names in fields if names & self.redact))

    def amount_of(self, input: Mapping[str, Json]) -> Money | None:
        """The money that a call moves, if the tool declares any."""
        if self.amount is None:
            return None
        values = self.signature.decode(input)
        amount = values[self.amount] if isinstance(self.amount, str) else self.amount(**values)
        money: Money = _money.decode(amount)
        return money

    def sentence(self, input: Mapping[str, Json]) -> str:
        """What a reviewer reads first. The exact arguments are always shown beside it."""
        plain = untagged(input).items()
        shown = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in plain)
        text = f"{self.name}({', '.join(shown)})"
        if self.summary:
            # A template such as "{payee.name}" may not fit one call; the plain form always does.
            with suppress(Exception):
                text = self.summary.format_map(self.signature.decode(input))
        return text if len(text) <= MAX_SUMMARY_CHARS else text[: MAX_SUMMARY_CHARS - 1] + "…"

    def _hook(self, kind: str, fn: Hook) -> Hook:
        hook = Signature(f"{self.name}.{kind}", _not_a_tool(fn))
        validate_hook(self, kind, hook)
        self.hooks[kind] = hook
        return fn

    def _fallbacks(self, given: Any) -> list[Tool[..., Any]]:
        """Each is followed by its own."""
        listed = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(each, Tool) for each in listed):
            raise DefinitionError(f"{self.name}: fallback must be a list of tools; got {given!r}.")
        return list(dict.fromkeys(tool for each in listed for tool in (each, *each.fallbacks)))


def _not_a_tool(fn: Hook) -> Hook:
    if isinstance(fn, Tool):
        raise DefinitionError(f"{fn.name} is already a tool. Its .fn is the plain function.")
    return fn


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


class Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Awaitable[R]]) -> Tool[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R]) -> Tool[P, R]: ...


@overload
def tool(fn: Callable[P, Awaitable[R]], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(fn: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Decorator: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Declare a tool. With no options it runs at most once, after a person approves it."""

    def declare(fn: Callable[..., Any]) -> Tool[..., Any]:
        declared: Tool[..., Any] = Tool(fn, **options)
        registration.register(registry.tools, declared)
        return declared

    return declare if fn is None else declare(fn)


if TYPE_CHECKING:
    pass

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
    fallback: Sequence[Tool[..., Any]]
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


def validate(tool: Tool[..., Any]) -> None:
    for option in tool.options:
        require_known(tool.name, "option", option, Options.__annotations__)
    require_known(tool.name, "effect", tool.effect, get_args(Effect))
    require_known(tool.name, "category", tool.category, get_args(Category))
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


def validate_hook(tool: Tool[..., Any], kind: str, hook: Signature) -> None:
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


def validate_compensation(tool: Tool[..., Any], undo: Signature) -> str:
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


def _mistake(tool: Tool[..., Any]) -> str | None:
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


def _arguments_named(tool: Tool[..., Any]) -> Iterable[tuple[str, str]]:
    if isinstance(tool.amount, str):
        yield "amount argument", tool.amount
    if tool.unique is not None:
        yield "unique argument", str(tool.unique)
    for _, field, _, _ in Formatter().parse(tool.summary or ""):
        if field is not None:
            yield "summary argument", re.split(r"[.\[]", field)[0]


def _expect_argument(tool: Tool[..., Any], owner: str, what: str, argument: str) -> None:
    if not tool.signature.rest:
        require_known(owner, what, argument, tool.signature.parameters)


active_run: ContextVar[Any] = ContextVar("active_run")
