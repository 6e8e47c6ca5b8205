import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from string import Formatter
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from agentops.sdk import registry
from agentops.sdk.context import active_run
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, suggest
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.signature import Signature
from agentops.sdk.values import Codec, Json

P = ParamSpec("P")
R = TypeVar("R")

Effect = Literal["read", "idempotent", "once"]
Category = Literal["external_action", "data_write", "user_output", "internal"]

MAX_SUMMARY_CHARS = 500
_money = Codec(Money)


class Options(TypedDict, total=False):
    name: str
    effect: Effect
    category: Category
    amount: str | Callable[..., Money]
    irreversible: bool
    sensitive: bool
    timeout: Duration
    retry: Retry
    settle: Duration
    key_ttl: Duration
    loop_allowed: bool
    summary: str
    redact: Iterable[str]


class Tool(Generic[P, R]):
    """A function that touches the world. Calling it in a workflow makes a step."""

    def __init__(self, fn: Callable[P, Any], **options: Unpack[Options]) -> None:
        self.fn = fn
        self.__doc__ = fn.__doc__
        self.name = options.get("name", fn.__name__)
        self.signature = Signature(self.name, fn)
        self.effect = options.get("effect", "once")
        self.category = options.get("category", "external_action")
        self.amount = options.get("amount")
        self.irreversible = options.get("irreversible", False)
        self.sensitive = options.get("sensitive", False)
        self.timeout = seconds(options.get("timeout", 30), f"{self.name}: timeout")
        self.retry = options.get("retry", Retry())
        self.settle = seconds(options.get("settle", 30), f"{self.name}: settle")
        self.key_ttl = seconds(options.get("key_ttl", 24 * 3600), f"{self.name}: key_ttl")
        self.loop_allowed = options.get("loop_allowed", False)
        self.summary = options.get("summary")
        redact = options.get("redact", ())
        self.redact = frozenset([redact] if isinstance(redact, str) else redact)
        self._check(options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        run = active_run.get(None)
        if run is None:
            raise RuntimeError(
                f"{self.name} is a tool, so only a workflow's own thread may call it. "
                "Its .fn is the plain function."
            )
        result: R = run.call(self, self.signature.bind(args, kwargs))
        return result

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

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
        shown = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in input.items())
        text = f"{self.name}({', '.join(shown)})"
        if self.summary:
            # A template such as "{payee.name}" may not fit one call; the plain form always does.
            with suppress(Exception):
                text = self.summary.format_map(self.signature.decode(input))
        return text if len(text) <= MAX_SUMMARY_CHARS else text[: MAX_SUMMARY_CHARS - 1] + "…"

    def _check(self, options: Options) -> None:
        for option in options:
            self._expect("option", option, Options.__annotations__)
        self._expect("effect", self.effect, get_args(Effect))
        self._expect("category", self.category, get_args(Category))
        if self.effect == "read" and options.get("category", "internal") != "internal":
            raise DefinitionError(
                f"{self.name}: a {self.category} tool has an effect, so it cannot be a read. "
                "To have a read reviewed, mark it sensitive."
            )
        if not self.timeout:
            raise DefinitionError(f"{self.name}: timeout must be more than zero.")
        if not isinstance(self.retry, Retry):
            raise DefinitionError(f"{self.name}: retry must be a Retry; got {self.retry!r}.")
        if inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn):
            raise DefinitionError(f"{self.name}: a tool returns one result, so it cannot yield.")
        if self.signature.rest:
            return
        if isinstance(self.amount, str):
            self._expect("amount argument", self.amount, self.signature.parameters)
        for _, field, _, _ in Formatter().parse(self.summary or ""):
            if field is not None:
                argument = re.split(r"[.\[]", field)[0]
                self._expect("summary argument", argument, self.signature.parameters)

    def _expect(self, what: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise DefinitionError(
                f"{self.name}: unknown {what} {name!r}. {suggest(str(name), known)}"
            )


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
