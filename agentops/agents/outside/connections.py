"""The process's connection to each MCP server. Importing mcp takes a second, so this is lazy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from agentops.agents import background
from agentops.sdk import registry
from agentops.sdk.errors import Transient
from agentops.sdk.values import Json

# A server that is started by npx or uvx may first install itself.
CONNECT_SECONDS = 30
MAX_PAGES = 50


def list_tools(server: str) -> list[Json]:
    """Raises Transient."""
    return background.run(_to(server).list_tools(), 2 * CONNECT_SECONDS)


def call(server: str, tool: str, args: dict[str, Json], timeout: float) -> Json:
    return background.run(_to(server).call(tool, args), timeout)


class Connection:
    """It lasts, because a server may be slow to start, and may keep state between calls."""

    def __init__(self, server: str) -> None:
        self.server = server
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client]

    async def list_tools(self) -> list[Json]:
        client, page = await self._answering()
        tools = list(page.tools)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                for _ in range(MAX_PAGES):
                    if page.next_cursor:
                        page = await client.list_tools(cursor=page.next_cursor)
                        tools += page.tools
        except Exception as error:
            raise self._unavailable(error) from None
        return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]

    async def call(self, tool: str, args: dict[str, Json]) -> Json:
        client, _ = await self._answering()
        try:
            result = await client.call_tool(tool, args)
        except (ConnectionClosedError, RequestTimeoutError):
            raise
        except MCPError as error:
            # Even "invalid params" may come from a handler that has already had its effect.
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        kept = {"content", "structured_content", "is_error"}
        return result.model_dump(mode="json", by_alias=True, exclude_none=True, include=kept)

    async def _answering(self) -> tuple[Client, types.ListToolsResult]:
        """Asked before each call: one that is sent down a dead connection would be in doubt."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                # It may have died since its last use.
                with suppress(Exception):
                    return await self._ask()
                return await self._ask()
        except Exception as error:
            if self._holder and not self._opened.done():
                self._drop(self._holder)
            raise self._unavailable(error) from None

    async def _ask(self) -> tuple[Client, types.ListToolsResult]:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._opened))
        holder = self._holder
        try:
            client = await asyncio.shield(self._opened)
            return client, await client.list_tools()
        except Exception:
            self._drop(holder)
            raise

    def _drop(self, holder: asyncio.Task[None]) -> None:
        holder.cancel()
        self._holder = None if self._holder is holder else self._holder

    async def _hold(self, opened: asyncio.Future[Client]) -> None:
        """A client has to be entered and left by one task."""
        try:
            async with self._open() as client:
                opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Client]:
        upstream = registry.upstreams[self.server]
        async with httpx2.AsyncClient(headers=upstream.headers, timeout=None) as http:
            program = upstream.model_dump(include={"command", "args", "env", "cwd"})
            transport = (
                streamable_http_client(upstream.url, http_client=http)
                if upstream.url
                else StdioServerParameters(**program)
            )
            # A result that breaks its own schema is still of a call that happened.
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                yield client

    def _unavailable(self, error: BaseException) -> Transient:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return Transient(f"the MCP server {self.server} does not answer: {error!r}")


@cache
def _to(server: str) -> Connection:
    return Connection(server)
