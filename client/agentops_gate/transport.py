"""Does what `protocol` yields: sends requests, sleeps and runs the tool, in sync or async code."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, cast

import httpx

from agentops_gate.calls import Call, GoAhead, active_go_ahead
from agentops_gate.protocol import POLL_SECONDS, Execute, Flow, Result, Send, Sleep

TIMEOUT = httpx.Timeout(10, connect=3)
POLLING_TIMEOUT = httpx.Timeout(POLL_SECONDS + 10, connect=3)

# A client, and the generator that closes it.
KeptClient = tuple[httpx.AsyncClient, AsyncGenerator[None, None]]


class Transport:
    """The HTTP connection to one server."""

    def __init__(self, url: str, token: str) -> None:
        self._options: dict[str, Any] = {
            "base_url": f"{url.strip().rstrip('/')}/api/v1",
            "headers": {"Authorization": f"Bearer {token.strip()}"},
            # Loading the certificates is most of what a new client costs.
            "verify": httpx.create_ssl_context(),
            # Each waiting call holds a connection.
            "limits": httpx.Limits(max_connections=None, keepalive_expiry=2),
        }
        self._client = httpx.Client(**self._options)
        # An async client cannot move to another event loop, so each loop has its own.
        self._async_clients: dict[asyncio.AbstractEventLoop, KeptClient] = {}

    def drive(self, flow: Flow[Result], execute: Callable[[Call], Any] | None = None) -> Result:
        """Run a generator of `protocol`, and return its result. `execute` runs the tool."""
        resume, value = cast(Any, flow.send), None
        while True:
            try:
                instruction = resume(value)
            except StopIteration as end:
                return cast(Result, end.value)
            try:
                if isinstance(instruction, Send):
                    value = self._client.request(**_request_options(instruction))
                elif isinstance(instruction, Sleep):
                    time.sleep(instruction.seconds)
                elif execute:
                    with _with_go_ahead(instruction):
                        value = execute(instruction.call)
                resume = flow.send
            except BaseException as error:
                # Even Ctrl-C goes to the protocol, which may have a go-ahead to give back.
                resume, value = flow.throw, cast(Any, error)

    async def adrive(
        self, flow: Flow[Result], execute: Callable[[Call], Awaitable[Any]] | None = None
    ) -> Result:
        """Do the same as `drive`, without blocking the event loop."""
        resume, value = cast(Any, flow.send), None
        client = await self._async_client()
        while True:
            try:
                instruction = resume(value)
            except StopIteration as end:
                return cast(Result, end.value)
            try:
                if isinstance(instruction, Send):
                    value = await client.request(**_request_options(instruction))
                elif isinstance(instruction, Sleep):
                    await asyncio.sleep(instruction.seconds)
                elif execute:
                    with _with_go_ahead(instruction):
                        value = await execute(instruction.call)
                resume = flow.send
            except BaseException as error:
                resume, value = flow.throw, cast(Any, error)

    def stream(self, request: Send) -> AbstractContextManager[httpx.Response]:
        """Open a response whose body is read as it comes."""
        return self._client.stream(**_request_options(request))

    @asynccontextmanager
    async def astream(self, request: Send) -> AsyncIterator[httpx.Response]:
        """Do the same as `stream`, without blocking the event loop."""
        client = await self._async_client()
        async with client.stream(**_request_options(request)) as response:
            yield response

    async def _async_client(self) -> httpx.AsyncClient:
        """Return the running event loop's client, which keeps its connections between calls."""
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            for other in list(self._async_clients):
                if other.is_closed():
                    self._async_clients.pop(other, None)
            client = httpx.AsyncClient(**self._options)
            closer = _close_with_loop(client)
            self._async_clients[loop] = client, closer
            await anext(closer)
        return self._async_clients[loop][0]


async def _close_with_loop(client: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """Close the client when its loop shuts down, of which a loop tells only its generators."""
    try:
        yield
    finally:
        await client.aclose()


def _request_options(request: Send) -> dict[str, Any]:
    # The JSON is written here, because httpx refuses NaN and lone surrogates.
    content = None if request.body is None else json.dumps(request.body)
    return {
        "method": request.method,
        "url": request.path,
        "content": content,
        "headers": request.headers | {"Content-Type": "application/json"},
        "timeout": POLLING_TIMEOUT if request.is_poll or request.method == "GET" else TIMEOUT,
    }


@contextmanager
def _with_go_ahead(instruction: Execute) -> Iterator[None]:
    token = active_go_ahead.set(cast(GoAhead, instruction.call.go_ahead))
    try:
        yield
    finally:
        active_go_ahead.reset(token)
