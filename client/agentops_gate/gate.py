import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, overload

from agentops_gate import protocol
from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import GateError
from agentops_gate.functions import Invocation, is_async, yields
from agentops_gate.protocol import Outcome, Steps
from agentops_gate.transport import Transport

Function = TypeVar("Function", bound=Callable[..., Any])

_context: ContextVar[dict[str, Any] | None] = ContextVar("context", default=None)


class Gate:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, wait: float | None = None
    ) -> None:
        """`wait` bounds the seconds that a call waits for people, or for the kill switch."""
        url = url or os.environ.get("AGENTOPS_URL") or "http://127.0.0.1:8000"
        if not (token := token or os.environ.get("AGENTOPS_TOKEN")):
            raise GateError("Set AGENTOPS_TOKEN to what `agentops token create USER` prints.")
        self.transport, self.wait = Transport(url, token), wait

    @overload
    def tool(self, fn: Function, /) -> Function: ...
    @overload
    def tool(
        self, /, *, name: str = "", key: str = "", exclude: Collection[str] = ()
    ) -> Callable[[Function], Function]: ...
    def tool(
        self, fn: Any = None, /, *, name: str = "", key: str = "", exclude: Collection[str] = ()
    ) -> Any:
        """Gate a function. `key` is formatted with its arguments; a key's call runs only once."""
        if fn is None:
            return partial(self.tool, name=name, key=key, exclude=exclude)
        if not (name := name or getattr(fn, "__name__", "")):
            raise TypeError(f"{fn!r} has no name of its own. Give it a name=.")
        if yields(fn):
            raise TypeError(f"{name} yields, so it would run after its call was reported.")
        left_out = [exclude] if isinstance(exclude, str) else exclude

        def prepared(args: Any, kwargs: Any) -> tuple[Invocation, Proposal]:
            made = Invocation(fn, args, kwargs, left_out)
            return made, Proposal(name, made.args, key.format_map(made.values) or None)

        @wraps(fn)
        def gated(*args: Any, **kwargs: Any) -> Any:
            made, proposal = prepared(args, kwargs)
            outcome = self.call(proposal, made.run_to_its_end)
            return made.result(outcome.value) if outcome.is_repeat else outcome.value

        @wraps(fn)
        async def agated(*args: Any, **kwargs: Any) -> Any:
            made, proposal = prepared(args, kwargs)
            outcome = await self.acall(proposal, made.run)
            return made.result(outcome.value) if outcome.is_repeat else outcome.value

        return agated if is_async(fn) else gated

    @contextmanager
    def conversation(
        self, name: str, *, on_behalf_of: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Iterator[None]:
        """The calls in this block are grouped in the console, and watched for loops together."""
        with _adding(conversation=str(name), on_behalf_of=on_behalf_of, metadata=metadata):
            yield

    @contextmanager
    def because(self, reason: str, *, confidence: float | None = None) -> Iterator[None]:
        """Explain the calls in this block. A low confidence sends them to a person."""
        with _adding(because=reason, confidence=confidence):
            yield

    def call(
        self,
        proposal: Proposal,
        execute: Callable[[Call], Any],
        result_of: Callable[[Any], Any] = lambda value: value,
    ) -> Outcome:
        """For adapters. `result_of` gives what is reported of the value that `execute` returns."""
        return self.transport.drive(self._steps(proposal, result_of), execute)

    async def acall(
        self,
        proposal: Proposal,
        execute: Callable[[Call], Awaitable[Any]],
        result_of: Callable[[Any], Any] = lambda value: value,
    ) -> Outcome:
        return await self.transport.adrive(self._steps(proposal, result_of), execute)

    def _steps(self, proposal: Proposal, result_of: Callable[[Any], Any]) -> Steps[Outcome]:
        placed = self._place(proposal)
        placed = replace(placed, context=placed.context | (_context.get() or {}))
        return protocol.conduct(placed, self.wait, self._pause, result_of)

    def _place(self, proposal: Proposal) -> Proposal:
        """A framework may know the call's key and conversation."""
        return proposal

    def _pause(self, call: Call) -> None:
        """A framework may have its own way to wait."""


@contextmanager
def _adding(**more: Any) -> Iterator[None]:
    given = {name: value for name, value in more.items() if value is not None}
    outer = _context.set((_context.get() or {}) | given)
    try:
        yield
    finally:
        _context.reset(outer)
