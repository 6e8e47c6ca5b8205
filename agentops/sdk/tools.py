import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import (
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from agentops.sdk import callables, registry, tool_options
from agentops.sdk.context import active_run
from agentops.sdk.durations import seconds
from agentops.sdk.errors import DefinitionError
from agentops.sdk.money import Money
from agentops.sdk.signature import Signature
from agentops.sdk.tags import untagged
from agentops.sdk.tool_options import Options
from agentops.sdk.values import UNTYPED, Codec, Json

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
        tool_options.validate(self)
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

    def compensate(self, fn: Callable[..., Any]) -> "Tool[..., Any]":
        """Undoes a call. It takes the call's result first, and then any of its arguments."""
        name = f"{self.name}.undo"
        shared = {k: v for k, v in self.options.items() if k in tool_options.OF_A_COMPENSATION}
        undo: Tool[..., Any] = Tool(fn, name=name, **cast(Any, shared))
        result = tool_options.validate_compensation(self, undo.signature)

        def as_in_the_call(parameter: str) -> Codec:
            own = {**self.signature.codecs, result: self.signature.codecs["return"]}
            return own[parameter] if parameter in own.keys() - {"return"} else UNTYPED

        undo.signature = Signature(name, fn, unannotated=as_in_the_call)
        undo.signature.takes_stored = True
        registry.register(registry.tools, undo)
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
        tool_options.validate_hook(self, kind, hook)
        self.hooks[kind] = hook
        return fn

    def _fallbacks(self, given: Any) -> "list[Tool[..., Any]]":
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
        registry.register(registry.tools, declared)
        return declared

    return declare if fn is None else declare(fn)
