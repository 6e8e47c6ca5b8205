"""`Gate`, through which an agent's functions ask the server, and an application starts tasks."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, overload

from agentops_gate import protocol, task_protocol
from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import GateError
from agentops_gate.functions import Invocation, is_async, yields
from agentops_gate.hosting import Host
from agentops_gate.protocol import Flow, Outcome
from agentops_gate.tasks import AsyncTask, Task
from agentops_gate.transport import Transport

Function = TypeVar("Function", bound=Callable[..., Any])

# The fields that `conversation` and `because` add to each proposal.
_context: ContextVar[dict[str, Any] | None] = ContextVar("context", default=None)


class Gate:
    """A connection to an AgentOps server, which gates the tools that it wraps.

    `wait` bounds the seconds that a call waits for people, or for the kill switch.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, wait: float | None = None
    ) -> None:
        url = url or os.environ.get("AGENTOPS_URL") or "http://127.0.0.1:8000"
        if not (token := token or os.environ.get("AGENTOPS_TOKEN")):
            raise GateError("Set AGENTOPS_TOKEN to what `agentops token create USER` prints.")
        self.transport = Transport(url, token)
        self.wait = wait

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
        excluded = [exclude] if isinstance(exclude, str) else exclude

        def prepare(args: Any, kwargs: Any) -> tuple[Invocation, Proposal]:
            invocation = Invocation(fn, args, kwargs, excluded)
            return invocation, Proposal(
                name, invocation.args, key.format_map(invocation.values) or None
            )

        @wraps(fn)
        def gated(*args: Any, **kwargs: Any) -> Any:
            invocation, proposal = prepare(args, kwargs)
            outcome = self.call(proposal, invocation.run_synchronously)
            return invocation.decode_result(outcome.value) if outcome.is_repeat else outcome.value

        @wraps(fn)
        async def agated(*args: Any, **kwargs: Any) -> Any:
            invocation, proposal = prepare(args, kwargs)
            outcome = await self.acall(proposal, invocation.run)
            return invocation.decode_result(outcome.value) if outcome.is_repeat else outcome.value

        return agated if is_async(fn) else gated

    def host(self) -> Host:
        """Return a host, which runs in this process the tools that the server declares for it."""
        return Host(self.transport)

    def submit(
        self, workflow: str, input: Any = None, *, key: str | None = None, **options: Any
    ) -> Task:
        """Start a task. A key starts only one: a repeat returns the task that it has started.

        The options are `conversation`, `on_behalf_of`, `priority` and `metadata`.
        """
        flow = task_protocol.submit(workflow, input, key, options)
        return Task.of(self.transport.drive(flow), self.transport)

    async def asubmit(
        self, workflow: str, input: Any = None, *, key: str | None = None, **options: Any
    ) -> AsyncTask:
        """Do the same as `submit`, without blocking the event loop."""
        flow = task_protocol.submit(workflow, input, key, options)
        return AsyncTask.of(await self.transport.adrive(flow), self.transport)

    def task(self, id: str) -> Task:
        """Return a task that was started earlier."""
        return Task.of(self.transport.drive(task_protocol.get(id)), self.transport)

    async def atask(self, id: str) -> AsyncTask:
        """Do the same as `task`, without blocking the event loop."""
        return AsyncTask.of(await self.transport.adrive(task_protocol.get(id)), self.transport)

    @contextmanager
    def conversation(
        self, name: str, *, on_behalf_of: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Iterator[None]:
        """Group the calls in this block in the console, and watch them for loops together."""
        with _add_to_context(conversation=str(name), on_behalf_of=on_behalf_of, metadata=metadata):
            yield

    @contextmanager
    def because(self, reason: str, *, confidence: float | None = None) -> Iterator[None]:
        """Explain the calls in this block. A low confidence sends them to a person."""
        with _add_to_context(because=reason, confidence=confidence):
            yield

    def call(
        self,
        proposal: Proposal,
        execute: Callable[[Call], Any],
        result_of: Callable[[Any], Any] = lambda value: value,
    ) -> Outcome:
        """Propose a call, run `execute` once it may run, and report the outcome.

        This is for the adapters of frameworks. `result_of` turns the value that `execute` returns
        into what is reported.
        """
        return self.transport.drive(self._call_flow(proposal, result_of), execute)

    async def acall(
        self,
        proposal: Proposal,
        execute: Callable[[Call], Awaitable[Any]],
        result_of: Callable[[Any], Any] = lambda value: value,
    ) -> Outcome:
        """Do the same as `call`, with an async `execute`."""
        return await self.transport.adrive(self._call_flow(proposal, result_of), execute)

    def _call_flow(self, proposal: Proposal, result_of: Callable[[Any], Any]) -> Flow[Outcome]:
        proposal = self._with_framework_context(proposal)
        proposal = replace(proposal, context=proposal.context | (_context.get() or {}))
        return protocol.make_call(proposal, self.wait, self._pause, result_of)

    def _with_framework_context(self, proposal: Proposal) -> Proposal:
        """Return the proposal. A subclass adds a key and a conversation from its framework."""
        return proposal

    def _pause(self, call: Call) -> None:
        """Do nothing. A subclass may wait in its own way here, before each poll."""


@contextmanager
def _add_to_context(**more: Any) -> Iterator[None]:
    given = {name: value for name, value in more.items() if value is not None}
    token = _context.set((_context.get() or {}) | given)
    try:
        yield
    finally:
        _context.reset(token)
