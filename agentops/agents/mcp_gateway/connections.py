"""This process's connections to MCP servers. Importing mcp takes a second, so import this late.

A connection is opened on first use and then kept, because a server may be slow to start and may
keep state. A call goes like this:

1. `borrow` finds or opens the connection, and lists the tools to see that it is alive. A failure
   here is a refusal, because the call has not been sent.
2. `Connection.call` sends the call. A failure here is a refusal only if HTTP proves that the
   server did not take the call. Any other leaves the outcome unknown.

A connection that a request is using is never closed.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import httpx2
import pydantic
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from agentops.agents import io_loop
from agentops.agents.mcp_gateway.sessions import Session
from agentops.sdk import registry
from agentops.sdk.errors import AuthExpired, RateLimited, Refusal, Transient, describe_error
from agentops.sdk.http import client_errors
from agentops.sdk.values import Json

# A server that is started by npx or uvx may first install itself.
CONNECT_SECONDS = 30
CLOSE_SECONDS = 10
MAX_PAGES = 50
# The mcp package makes these errors up when an answer is missing or unreadable.
NO_ANSWER_CODES = {types.CONNECTION_CLOSED, types.PARSE_ERROR, types.INVALID_REQUEST}
USED_PARTS_OF_A_TOOL = ("name", "title", "description", "inputSchema", "annotations")


@dataclass
class Listing:
    """The tools that a server lists."""

    definitions: list[Json] = field(default_factory=list)
    # The name of each tool that is not in the protocol's form, and what is wrong with it.
    malformed: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class HttpTrace:
    """What passed over the wire for one request. The mcp package's errors do not tell."""

    posts: int = 0
    # The answer to the last POST.
    response: httpx2.Response | None = None
    listing: Listing = field(default_factory=Listing)

    @property
    def status(self) -> int | None:
        return self.response.status_code if self.response else None

    def http_error(self, server: str) -> httpx2.HTTPStatusError | None:
        """Return the error for the answer's status, without the URL, which may hold a key."""
        if self.response is None or self.response.status_code < 300:
            return None
        message = f"the MCP server {server} answered with HTTP {self.status}"
        request = self.response.request
        return httpx2.HTTPStatusError(message, request=request, response=self.response)


class InputSchema(pydantic.BaseModel):
    """What the protocol demands of a tool's schema. A client refuses a whole list otherwise."""

    type: Literal["object"]
    dialect: str | None = pydantic.Field(None, alias="$schema")
    properties: dict[str, dict[str, Any] | pydantic.StrictBool] | None = None
    required: list[str] | None = None


class ConnectionLost(Transient):
    """The connection can take no more requests, but a new one may."""


# The mcp package sends each request in the context of the task that asked for it.
_current_trace: ContextVar[HttpTrace] = ContextVar("trace")
# Only the event loop's thread touches this. Without a session, a connection is shared.
_connections: dict[tuple[str, Session | None], "Connection"] = {}
# The loop holds its tasks only weakly, and a retired connection is no longer in the dict above.
_keeper_tasks: set[asyncio.Task[None]] = set()


def list_tools(server: str) -> Listing:
    """Ask the server for all of its tools. Raises Transient."""
    return io_loop.run(_list_tools(server), 3 * CONNECT_SECONDS)


@contextmanager
def borrow(server: str, session: Session | None, timeout: float) -> Iterator["Connection"]:
    """Lend out a connection that has just answered. Raises Transient."""
    connection, _ = io_loop.run(_acquire(server, session, timeout), timeout + CLOSE_SECONDS)
    try:
        yield connection
    finally:
        connection.loop.call_soon_threadsafe(connection.release)


def idle_seconds() -> dict[Session, float]:
    """Return how long each session's connection has been unused. Busy ones are left out."""

    async def measure() -> dict[Session, float]:
        now = time.monotonic()
        return {
            connection.session: now - connection.used_at
            for connection in _connections.values()
            if connection.session and not connection.borrowers
        }

    return io_loop.run(measure(), CLOSE_SECONDS)


def close(session: Session) -> None:
    """Close the session's connection, unless a call is using it."""

    async def retire() -> None:
        if (found := _connections.get((session.server, session))) and not found.borrowers:
            found.retire()

    io_loop.run(retire(), CLOSE_SECONDS)


class Connection:
    """One process of a server that has a command, or one session of a server that has a URL."""

    def __init__(self, server: str, session: Session | None) -> None:
        self.server, self.session = server, session
        self.id = secrets.token_hex(8)
        self.loop = asyncio.get_running_loop()
        self.borrowers = 0
        self.used_at = time.monotonic()
        self.has_answered = False
        # It replaces an earlier one of its conversation, and the model does not know that yet.
        self.is_unannounced_replacement = False
        self._is_retired = False
        self._closing = asyncio.Event()
        self._opened: asyncio.Future[Client | Transient] = self.loop.create_future()
        keeper = asyncio.create_task(self._keep_open())
        _keeper_tasks.add(keeper)
        keeper.add_done_callback(_keeper_tasks.discard)

    def call(self, tool: str, args: dict[str, Json], timeout: float) -> Json:
        """Send the call, and return the server's result, which may be an error result."""
        return io_loop.run(self._call(tool, args), timeout)

    def release(self) -> None:
        """Give back a connection that `_acquire` returned. Call it on the event loop."""
        self.borrowers -= 1
        self.used_at = time.monotonic()
        if self._is_retired:
            self.retire()
        _close_surplus(self.server)

    def retire(self) -> None:
        """Give the connection to no more requests, and close it when the last has ended."""
        self._is_retired = True
        if _connections.get((self.server, self.session)) is self:
            del _connections[self.server, self.session]
        if not self.borrowers:
            self._closing.set()

    async def list_page(self, listing: Listing, cursor: str | None, timeout: float) -> str | None:
        """Add one page of tools to the listing, and return the next cursor. Raises Transient."""
        trace = _start_trace(listing)
        try:
            async with asyncio.timeout(timeout):
                page = await (await self._client()).list_tools(cursor=cursor)
        except Transient:
            raise
        except TimeoutError:
            # A server that is still starting, or is busy with another call, is not dead.
            if self._opened.done() and self.borrowers == 1:
                self.retire()
            problem = f"the MCP server {self.server} does not answer within {timeout:g} s"
            raise Transient(problem) from None
        except Exception as error:
            if _ends_the_connection(error, trace):
                self.retire()
                raise ConnectionLost(*self._unavailable(error, trace).args) from None
            raise self._unavailable(error, trace) from None
        self.has_answered = True
        return page.next_cursor

    async def _call(self, tool: str, args: dict[str, Json]) -> Json:
        client = await self._client()
        trace = _start_trace()
        try:
            result = await client.call_tool(tool, args)
        except MCPError as error:
            if failure := self._refusal(error, trace) or self._no_answer(error, trace):
                raise failure from None
            # Even "invalid params" may come from a handler that has already had its effect.
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        kept = {"content", "structured_content", "is_error"}
        return result.model_dump(mode="json", by_alias=True, exclude_none=True, include=kept)

    def _refusal(self, error: MCPError, trace: HttpTrace) -> Refusal | None:
        """Return a refusal if it is proved that the server did not take the call."""
        # After a redirect or a second round, the first request may have had its effect.
        if trace.posts != 1:
            return None
        was_never_sent = isinstance(error.__cause__, httpx2.ConnectError)
        if trace.status == 429 or (was_never_sent and trace.response is None):
            return self._unavailable(error, trace)
        if trace.status == 401:
            return AuthExpired(str(trace.http_error(self.server)))
        return None

    def _no_answer(self, error: MCPError, trace: HttpTrace) -> Exception | None:
        """Return an error if this one is not the tool's own, so `on_error` must not apply to it."""
        # Newer servers send the errors of a tool's handler with the status 400.
        if trace.status != 400 and (failed := trace.http_error(self.server)):
            return failed
        if error.code in NO_ANSWER_CODES:
            return ConnectionError(f"the MCP server {self.server} gave no result: {error}")
        return None

    def _unavailable(self, error: BaseException, trace: HttpTrace) -> Transient:
        """Return the refusal for a request that failed before any call was taken."""
        if failed := trace.http_error(self.server):
            if trace.status == 429:
                return RateLimited(str(failed), retry_after=client_errors.retry_after(failed))
            return Transient(str(failed), retry_after=client_errors.retry_after(failed))
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return Transient(f"the MCP server {self.server} does not answer: {describe_error(error)}")

    async def _client(self) -> Client:
        # Shielded, so that a server goes on starting when one caller has run out of time.
        opened = await asyncio.shield(self._opened)
        if isinstance(opened, Transient):
            raise opened
        return opened

    async def _keep_open(self) -> None:
        """Keep the client open until `retire`. One task has to both enter and leave it."""
        trace = _start_trace()
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as limit, _open(self.server) as client:
                limit.reschedule(None)
                self._opened.set_result(client)
                await self._closing.wait()
                limit.reschedule(self.loop.time() + CLOSE_SECONDS)
        except Exception as error:
            if not self._opened.done():
                self._opened.set_result(self._unavailable(error, trace))
        finally:
            self.retire()


async def _acquire(
    server: str, session: Session | None, timeout: float, listing: Listing | None = None
) -> tuple[Connection, str | None]:
    """Return a connection that has just listed a page of tools, and the next page's cursor.

    A call that was sent down a dead connection would be in doubt, so each is tried first.
    The caller releases the connection.
    """
    give_up_at = time.monotonic() + timeout
    while True:
        connection = _connections.get((server, session)) or Connection(server, session)
        _connections[server, session] = connection
        connection.borrowers += 1
        had_answered = connection.has_answered
        try:
            left = round(give_up_at - time.monotonic(), 1)
            return connection, await connection.list_page(listing or Listing(), None, left)
        except BaseException as error:
            connection.release()
            # One that died since its last use is replaced at once.
            if not (isinstance(error, ConnectionLost) and had_answered):
                raise


async def _list_tools(server: str) -> Listing:
    listing = Listing()
    connection, cursor = await _acquire(server, None, CONNECT_SECONDS, listing)
    give_up_at = time.monotonic() + CONNECT_SECONDS
    try:
        for _ in range(MAX_PAGES):
            if cursor:
                left = round(give_up_at - time.monotonic(), 1)
                cursor = await connection.list_page(listing, cursor, left)
    finally:
        connection.release()
    return listing


def _close_surplus(server: str) -> None:
    """Close the longest unused connections of a server that has more than its limit."""
    if server not in registry.upstreams:
        return
    own = [
        connection
        for connection in _connections.values()
        if connection.server == server and connection.session
    ]
    surplus = max(len(own) - registry.upstreams[server].maxConnections, 0)
    unused = [connection for connection in own if not connection.borrowers]
    unused.sort(key=lambda connection: connection.used_at)
    for connection in unused[:surplus]:
        connection.retire()


def _ends_the_connection(error: Exception, trace: HttpTrace) -> bool:
    """Return whether the server's process has ended, or it has forgotten the HTTP session."""
    if isinstance(error, ConnectionClosedError):
        # An HTTP session outlives a network error.
        return trace.posts == 0
    # Many servers answer 400, and not 404, to a session from before their restart.
    return isinstance(error, SessionNotFoundError) or trace.status in (400, 404)


@asynccontextmanager
async def _open(server: str) -> AsyncIterator[Client]:
    upstream = registry.upstreams[server]
    # A result that breaks its own schema is still of a call that happened.
    options: dict[str, Any] = {
        "validate_tool_results": False,
        "middleware": [_drop_malformed_tools],
    }
    if upstream.command:
        program = upstream.model_dump(include={"command", "args", "env", "cwd"})
        async with Client(StdioServerParameters(**program), cache=None, **options) as client:
            yield client
        return
    hooks: dict[str, Any] = {"request": [_note_request], "response": [_note_response]}
    async with httpx2.AsyncClient(headers=upstream.headers, timeout=None, event_hooks=hooks) as web:
        # By default, a network error in one request would end all the others.
        transport = streamable_http_client(
            upstream.url, http_client=web, keep_open_on_network_error=True
        )
        async with Client(transport, cache=None, **options) as client:
            yield client


def _start_trace(listing: Listing | None = None) -> HttpTrace:
    """Return a new trace, which the hooks below fill in during this task's next request."""
    trace = HttpTrace(listing=listing or Listing())
    _current_trace.set(trace)
    return trace


async def _note_request(request: httpx2.Request) -> None:
    if request.method == "POST":
        trace = _current_trace.get()
        trace.posts += 1
        trace.response = None


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _current_trace.get().response = response


async def _drop_malformed_tools(message: Any, send: Any) -> Json:
    """Take the malformed tools out of a list, before the mcp package refuses all of it."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    listing, well_formed = _current_trace.get().listing, []
    for listed in result["tools"]:
        given = listed if isinstance(listed, dict) else {}
        try:
            tool = types.Tool.model_validate({key: given.get(key) for key in USED_PARTS_OF_A_TOOL})
            InputSchema.model_validate(tool.input_schema)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = list(first["loc"])
            if error.title == InputSchema.__name__:
                place.insert(0, "inputSchema")
            problem = f"{'.'.join(map(str, place))}: {first['msg']}"
            listing.malformed.append((str(given.get("name", "")), problem))
        else:
            well_formed.append(tool.model_dump(mode="json", by_alias=True, exclude_none=True))
    listing.definitions += well_formed
    return result | {"tools": well_formed}
