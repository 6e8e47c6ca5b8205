"""`@tool`: declares a function that reads or changes the outside world.

A call of a tool starts here. `Tool.__call__` does not run the function. It hands the call to the
workflow's `Run` (run.py), which hands it to the engine.

A mistake in a declaration raises DefinitionError when the app's module is imported. Those checks
are at the end of this file.
"""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import (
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

from agentops.sdk import callables, registration, summaries
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, require_known
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.signature import Signature
from agentops.sdk.values import UNTYPED, Codec, Json
from agentops.sdk.values.tags import untagged

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])
Effect = Literal["read", "idempotent", "once"]
Category = Literal["external_action", "data_write", "user_output", "internal"]

MAX_LOOP_THRESHOLD = 1000
# Arguments that loop detection ignores, because they differ in calls that are otherwise the same.
DEFAULT_VOLATILE = ("timestamp", "nonce", "trace_id")
# The options that a compensation takes over from its tool.
INHERITED_OPTIONS = {
    *("effect", "category", "timeout", "retry"),
    *("settle", "key_ttl", "redact", "host"),
}
MONEY_CODEC = Codec(Money)


class Options(TypedDict, total=False):
    """The options of `@tool`. Their defaults are in `Tool.__init__`."""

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
    host: str


class Tool(Generic[P, R]):
    """A function that touches the world. Calling it in a workflow makes a step."""

    # True if its arguments choose the task's later calls. Whoever edits them is a maker of those.
    steers = False
    # True if it is part of an agent. No plan or model may call such a tool.
    is_built_in = False
    # Set if it reaches another service than its name says, and so needs another breaker.
    breaker_name = ""

    def __init__(self, fn: Callable[P, Any], **options: Unpack[Options]) -> None:
        _require_plain_function(fn)
        self.fn = fn
        self.options = options
        self.name = callables.name_of(fn, options.get("name"))
        self.signature = Signature(self.name, fn)
        self.__doc__ = self.signature.fn.__doc__
        # The user whose process runs it, its hooks and its compensation. Empty if a worker does.
        self.host = options.get("host", "")

        # What the gate judges.
        self.effect = options.get("effect", "once")
        self.category = options.get("category", "external_action")
        self.amount = options.get("amount")
        self.irreversible = options.get("irreversible", False)
        self.sensitive = options.get("sensitive", False)

        # What happens when it is slow or fails.
        self.timeout = seconds(options.get("timeout", 30), f"{self.name}: timeout")
        self.retry = options.get("retry")
        self.settle = seconds(options.get("settle", 30), f"{self.name}: settle")
        self.key_ttl = seconds(options.get("key_ttl", 24 * 3600), f"{self.name}: key_ttl")
        self.last_good = seconds(options.get("last_good", 0), f"{self.name}: last_good")
        self.fallbacks = _all_fallbacks(self.name, options.get("fallback", ()))

        # What counts as a repeated call.
        self.unique = options.get("unique")
        self.loop_allowed = options.get("loop_allowed", False)
        self.loop_threshold = options.get("loop_threshold", 3)
        self.volatile = _as_names(options.get("volatile", DEFAULT_VOLATILE))

        # What people are shown.
        self.summary = options.get("summary") or ""
        self.redact = _as_names(options.get("redact", ()))

        # What the decorators below fill in.
        self.hooks: dict[str, Signature] = {}
        self.compensation: Tool[..., Any] | None = None
        self.compensates: Tool[..., Any] | None = None

        _validate_options(self)
        for fallback in self.fallbacks:
            fallback.signature.takes_stored = True

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Hand the call to the workflow that runs in this thread, and return its result."""
        run = active_run.get(None)
        if run is None:
            raise RuntimeError(
                f"{self.name} is a tool, so only a workflow's own thread may call it. "
                "Its .fn is the plain function."
            )
        result: R = run.call(self, self.signature.bind(args, kwargs))
        return result

    def __set_name__(self, owner: type, name: str) -> None:
        # Python calls this for a tool in a class body. It would pass no `self` to the tool, so
        # the arguments of a method would shift by one.
        if callables.is_method_of(owner, self.fn):
            setattr(owner, name, callables.NotAMethod(self))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def check(self, fn: Function) -> Function:
        """Declare a precondition, which runs before review and before each attempt.

        It stops the call by raising, or by returning False.
        """
        return self._add_hook("check", fn)

    def verify(self, fn: Function) -> Function:
        """Declare the function that finds out whether a call happened.

        It returns the call's result, or raises NotDone if the call did not happen and cannot.
        """
        return self._add_hook("verify", fn)

    def refresh(self, fn: Function) -> Function:
        """Declare the function that renews the tool's credentials after they were refused."""
        return self._add_hook("refresh", fn)

    def compensate(self, fn: Callable[..., Any]) -> "Tool[..., Any]":
        """Declare the tool that undoes a call of this one.

        It takes the call's result first, and then any of the call's arguments.
        """
        name = f"{self.name}.undo"
        inherited = {key: value for key, value in self.options.items() if key in INHERITED_OPTIONS}
        undo: Tool[..., Any] = Tool(fn, name=name, **cast(Any, inherited))
        _validate_compensation(self, undo.signature)
        result_name = next(iter(undo.signature.parameters))

        def codec_in_the_call(parameter: str) -> Codec:
            """Give a parameter without an annotation the type that it has in this tool."""
            if parameter == result_name:
                return self.signature.codecs["return"]
            if parameter == "return":
                return UNTYPED
            return self.signature.codecs.get(parameter, UNTYPED)

        undo.signature = Signature(name, fn, unannotated=codec_in_the_call)
        undo.signature.takes_stored = True
        registration.register(registered_tools, undo)
        self.compensation = undo
        undo.compensates = self
        return undo

    @cached_property
    def redacted_names(self) -> frozenset[str]:
        """The names in `redact`, and the aliases that a model's field of such a name has."""
        if not self.redact:
            return self.redact
        redacted = self.redact
        for codec in self.signature.codecs.values():
            for names_of_field in codec.field_names():
                if names_of_field & self.redact:
                    redacted |= names_of_field
        return redacted

    def amount_of(self, input: Mapping[str, Json]) -> Money | None:
        """Return the money that a call moves, or None if the tool declares no `amount`."""
        if self.amount is None:
            return None
        values = self.signature.decode(input)
        amount = values[self.amount] if isinstance(self.amount, str) else self.amount(**values)
        money: Money = MONEY_CODEC.decode(amount)
        return money

    def sentence(self, input: Mapping[str, Json]) -> str:
        """Return the summary of a call, which a reviewer reads above its exact arguments."""
        if summary := summaries.fill_in(self.summary, self.signature, input):
            return summary
        arguments = ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in untagged(input).items()
        )
        return summaries.shorten(f"{self.name}({arguments})")

    def _add_hook(self, kind: str, fn: Function) -> Function:
        _require_plain_function(fn)
        hook = Signature(f"{self.name}.{kind}", fn)
        _validate_hook(self, kind, hook)
        self.hooks[kind] = hook
        return fn


class ToolCaller(Protocol):
    """The part of `Run` that a tool needs."""

    def call(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Any: ...


# The `Run` of the workflow in this thread. The engine sets it before it calls the workflow.
active_run: ContextVar[ToolCaller] = ContextVar("active_run")
# Code outside the SDK knows this as `registry.tools`.
registered_tools: dict[str, Tool[..., Any]] = {}


class ToolDecorator(Protocol):
    """The type of `tool(...)`. A workflow gets the result of an async tool without `await`."""

    @overload
    def __call__(self, fn: Callable[P, Awaitable[R]]) -> Tool[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R]) -> Tool[P, R]: ...


@overload
def tool(fn: Callable[P, Awaitable[R]], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(fn: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> ToolDecorator: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Declare a tool. With no options it runs at most once, after a person approves it."""

    def declare(fn: Callable[..., Any]) -> Tool[..., Any]:
        declared: Tool[..., Any] = Tool(fn, **options)
        registration.register(registered_tools, declared)
        return declared

    return declare if fn is None else declare(fn)


def _all_fallbacks(name: str, given: object) -> list[Tool[..., Any]]:
    """Return the fallbacks in the order in which they are tried: each is followed by its own."""
    listed = given if isinstance(given, list | tuple) else [given]
    fallbacks: list[Tool[..., Any]] = []
    for fallback in listed:
        if not isinstance(fallback, Tool):
            raise DefinitionError(f"{name}: fallback must be a list of tools; got {given!r}.")
        fallbacks += [fallback, *fallback.fallbacks]
    return list(dict.fromkeys(fallbacks))


def _as_names(given: Iterable[str]) -> frozenset[str]:
    """Accept one name or several."""
    return frozenset([given] if isinstance(given, str) else given)


def _require_plain_function(fn: Callable[..., Any]) -> None:
    if isinstance(fn, Tool):
        raise DefinitionError(f"{fn.name} is already a tool. Its .fn is the plain function.")


def _validate_options(tool: Tool[..., Any]) -> None:
    for option in tool.options:
        require_known(tool.name, "option", option, Options.__annotations__)
    require_known(tool.name, "effect", tool.effect, get_args(Effect))
    require_known(tool.name, "category", tool.category, get_args(Category))
    if mistake := _find_mistake(tool):
        raise DefinitionError(f"{tool.name}: {mistake}")
    if isinstance(tool.amount, str):
        _require_argument(tool, tool.name, "amount argument", tool.amount)
    if tool.unique is not None:
        _require_argument(tool, tool.name, "unique argument", str(tool.unique))
    summaries.validate(tool.summary, tool.signature)
    for fallback in tool.fallbacks:
        owner = f"{tool.name}: its fallback {fallback.name}"
        for argument in tool.signature.parameters:
            if not fallback.signature.takes(argument):
                raise DefinitionError(f"{owner} has to take its argument {argument!r} too.")
        for argument in fallback.signature.required:
            _require_argument(tool, owner, "argument", argument)


def _find_mistake(tool: Tool[..., Any]) -> str | None:
    """Return the message for the first option that has a wrong value or contradicts another."""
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
    if "host" in tool.options and not (isinstance(tool.host, str) and tool.host.strip()):
        return f"host must be the name of a user with the agent role; got {tool.host!r}."
    if not tool.timeout:
        return "timeout must be more than zero."
    if not isinstance(tool.retry, Retry | None):
        return f"retry must be a Retry; got {tool.retry!r}."
    if tool.loop_threshold not in range(3, MAX_LOOP_THRESHOLD + 1):
        return f"loop_threshold must be 3 to {MAX_LOOP_THRESHOLD}; got {tool.loop_threshold!r}."
    if callables.is_generator(tool.fn):
        return "a tool returns one result, so it cannot yield."
    return None


def _validate_hook(tool: Tool[..., Any], kind: str, hook: Signature) -> None:
    if kind == "verify" and tool.effect == "read":
        raise DefinitionError(f"{tool.name} is a read, so it has no outcome to verify.")
    if callables.is_generator(hook.fn):
        raise DefinitionError(f"{hook.owner} gives one answer, so it cannot yield.")
    if kind in tool.hooks:
        raise DefinitionError(f"{tool.name} already has a {kind}.")
    if kind == "refresh" and hook.required:
        raise DefinitionError(f"{hook.owner} takes no arguments.")
    for argument in hook.required:
        _require_argument(tool, hook.owner, "argument", argument)


def _validate_compensation(tool: Tool[..., Any], undo: Signature) -> None:
    if tool.effect == "read" or tool.irreversible:
        what = "irreversible" if tool.irreversible else "a read"
        raise DefinitionError(f"{tool.name} is {what}, so it cannot have a compensation.")
    result_name = next(iter(undo.parameters), None)
    if result_name is None or result_name in tool.signature.parameters:
        raise DefinitionError(
            f"{undo.owner}: the first parameter takes the result of {tool.name}, "
            "and needs a name that none of its arguments has."
        )
    for argument in set(undo.required) - {result_name}:
        _require_argument(tool, undo.owner, "argument", argument)


def _require_argument(tool: Tool[..., Any], owner: str, what: str, argument: str) -> None:
    """Refuse the name of an argument that the tool lacks. One with **kwargs takes any name."""
    if not tool.signature.rest:
        require_known(owner, what, argument, tool.signature.parameters)
