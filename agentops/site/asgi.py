"""Served by `agentops web`, which sets Django up first.

A request goes one of three ways. A trip of the kill switch runs at once, on a thread and a
database connection that nothing else uses. A page goes straight to Django. A request to the API
or the MCP gateway goes through these steps, so that no holder of a token can slow a trip:

1. Find its user. Without a valid token, its body is never read.
2. Refuse it if that user has too many requests open.
3. Read its body.
4. Wait for a turn, and run it.
5. If it is a long poll whose answer is not there yet, wait for a change and go back to 4.
6. Send the answer. The turn is over by then, so a slow reader holds nothing up.
"""

import asyncio
import re
import time
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import cast
from weakref import WeakKeyDictionary

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from channels.routing import ProtocolTypeRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.db import OperationalError
from django.http import JsonResponse
from django.utils.http import parse_header_parameters

from agentops.accounts.callers import Caller, Permission
from agentops.api import long_polling
from agentops.api.errors import problem, response_for, send_response
from agentops.api.oversized import LARGE_BODY_BYTES
from agentops.api.scheduler import Scheduler, ServerBusy, UserQueue
from agentops.api.schemas import BodyTooLarge, refuse_oversized
from agentops.api.task_watcher import TaskWatcher
from agentops.api.throttling import Throttled
from agentops.console.consumers import LiveUpdatesConsumer
from agentops.exceptions import explain
from agentops.site import caller_cache, kill_switch_thread
from agentops.site.request_body import (
    App,
    Disconnected,
    Message,
    Receive,
    Send,
    TooLarge,
    TooSlow,
    header,
    max_body_size,
    read_body,
    receiver_of,
)

MAX_OPEN_REQUESTS = 1000
RETRY_AFTER_SECONDS = 5
# A client that sends again at once would otherwise keep the event loop busy with its refused
# requests, and with discarding their bodies.
REFUSAL_DELAY_SECONDS = 1.0
PARSE_ERROR = -32700

TAKES_TOKEN = re.compile(r"/api/.*|/mcp/*|/metrics", re.DOTALL)
REPORT = re.compile(r"/api/v1/calls/[^/]+/report")
EXPORT = "/api/v1/audit/export"
# With its aliases, even a short YAML text can take a second to read.
TAKES_YAML = ("/api/v1/plans", "/api/v1/policy")

django = cast(App, get_asgi_application())


class Server:
    """What the requests of one event loop share."""

    def __init__(self) -> None:
        self.turns, self.watcher = Scheduler(), TaskWatcher()
        self._looking_up = asyncio.Lock()
        self._trip_finder = kill_switch_thread.TripFinder()

    async def serve(self, scope: Message, receive: Receive, send: Send) -> None:
        size = max_body_size(scope)
        if not _is_readable(header(scope, b"content-type")):
            await send_response(send, problem(400, "The Content-Type header cannot be read."))
        elif await self._trip_finder.is_trip(scope):
            await self._trip(scope, await read_body(receive), send)
        elif not TAKES_TOKEN.fullmatch(scope["path"]):
            await django(scope, receiver_of(await read_body(receive), receive), send)
        elif (caller := await self._caller(scope)) is None:
            if size > LARGE_BODY_BYTES:
                await asyncio.sleep(REFUSAL_DELAY_SECONDS)
            await self._in_turn("", _without_token(scope), 0, receiver_of(b"", receive), send)
        elif scope["path"] == EXPORT and caller.may(Permission.READ_TRAIL):
            # It is sent as it is read, which may take minutes.
            await django(scope, receiver_of(await read_body(receive), receive), send)
        else:
            await self._in_turn(caller.actor.name, scope, size, receive, send)

    async def _trip(self, scope: Message, body: bytes, send: Send) -> None:
        with self.turns.tripping():
            async with ThreadSensitiveContext(executor=kill_switch_thread.thread):
                await django(scope, receiver_of(body), send)

    async def _caller(self, scope: Message) -> Caller | None:
        authorization = header(scope, b"authorization")
        if not authorization:
            return None
        if caller := caller_cache.by_token.remembered(authorization):
            return caller
        async with self._looking_up:
            await self.turns.give_way()
            look_up = sync_to_async(caller_cache.by_token.look_up, thread_sensitive=False)
            return caller_cache.by_token.remembered(authorization) or await look_up(authorization)

    async def _in_turn(
        self, user: str, scope: Message, size: int, receive: Receive, send: Send
    ) -> None:
        # A reported call has been made, and a refusal would leave its outcome unknown.
        is_report = user and REPORT.fullmatch(scope["path"])
        if self.turns.open_requests(user) >= MAX_OPEN_REQUESTS and not is_report:
            await asyncio.sleep(REFUSAL_DELAY_SECONDS)
            rule = f"A user may have {MAX_OPEN_REQUESTS:,} requests open at once."
            raise Throttled(rule, RETRY_AFTER_SECONDS)
        with self.turns.opened_by(user) as share:
            async with share.large_bodies if size > LARGE_BODY_BYTES else nullcontext():
                await self.turns.give_way()
                body = await read_body(receive)
                if scope["path"].startswith("/mcp"):
                    refusal = await _refusal_for_mcp(share, body)
                else:
                    await self._api(share, scope, body, receive, send)
                    return
            if refusal:
                await send_response(send, refusal)
            else:
                await self._mcp(scope, receiver_of(body, receive), send)

    async def _mcp(self, scope: Message, receive: Receive, send: Send) -> None:
        # Its import takes a second, which the start and the other requests can do without.
        gateway = await asyncio.to_thread(import_module, "agentops.api.mcp")
        long_polling.current_watcher.set(self.watcher)
        await gateway.serve(scope, receive, send)

    async def _api(
        self, share: UserQueue, scope: Message, body: bytes, receive: Receive, send: Send
    ) -> None:
        poll, began = long_polling.PollState(), time.monotonic()
        is_costly = len(body) > LARGE_BODY_BYTES or (bool(body) and scope["path"] in TAKES_YAML)
        while True:
            async with share.turn(is_costly=is_costly):
                answer = await _answer_of_django(scope | {long_polling.SCOPE_KEY: poll}, body)
            hold, poll.hold, poll.is_repeat = poll.hold, None, True
            if hold is None or (left := began + hold.seconds - time.monotonic()) <= 0:
                break
            answer.clear()
            await self._wait(hold, left, receive)
        for message in answer:
            await send(message)

    async def _wait(
        self, hold: long_polling.WaitForChange, seconds: float, receive: Receive
    ) -> None:
        """Return when the task changes or the time is over. Raises Disconnected."""
        # The body has been read, so the only message that can still come is the disconnect.
        gone = asyncio.ensure_future(receive())
        changed = asyncio.ensure_future(self.watcher.changed(hold.task_id, hold.version))
        try:
            done, _ = await asyncio.wait(
                [gone, changed], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            gone.cancel()
            changed.cancel()
        if gone in done:
            raise Disconnected


async def _answer_of_django(scope: Message, body: bytes) -> list[Message]:
    answer: list[Message] = []

    async def keep(message: Message) -> None:
        answer.append(message)

    # Django is not told of a disconnect. It would return and leave its thread running.
    await django(scope, receiver_of(body), keep)
    return answer


async def _refusal_for_mcp(share: UserQueue, body: bytes) -> JsonResponse | None:
    """The gateway's library parses in the event loop, so it must not get an oversized body."""
    if len(body) <= LARGE_BODY_BYTES:
        return None
    try:
        async with share.turn(is_costly=True):
            await asyncio.to_thread(partial(refuse_oversized, body, levels=2))
    except BodyTooLarge as error:
        result = {"content": [{"type": "text", "text": explain(error)}], "isError": True}
        id = error.found.plain_fields.get("id")
        return JsonResponse({"jsonrpc": "2.0", "id": id, "result": result})
    except ValueError as error:
        failure = {"code": PARSE_ERROR, "message": f"Parse error: {error}"}
        return JsonResponse({"jsonrpc": "2.0", "id": None, "error": failure}, status=400)
    return None


def _without_token(scope: Message) -> Message:
    """The request with no token and no body, for Django to refuse in its usual words."""
    dropped = (b"authorization", b"content-length", b"transfer-encoding")
    return scope | {"headers": [each for each in scope["headers"] if each[0] not in dropped]}


def _is_readable(content_type: str) -> bool:
    """Django reads it before any of its handlers of errors is in place."""
    try:
        parse_header_parameters(content_type)
    except (ValueError, LookupError):
        return False
    return True


_servers = WeakKeyDictionary[asyncio.AbstractEventLoop, Server]()


def server() -> Server:
    loop = asyncio.get_running_loop()
    if loop not in _servers:
        _servers[loop] = Server()
    return _servers[loop]


async def http(scope: Message, receive: Receive, send: Send) -> None:
    try:
        with suppress(Disconnected):
            await server().serve(scope, receive, send)
    except TooLarge as error:
        await asyncio.sleep(REFUSAL_DELAY_SECONDS)
        await send_response(send, problem(413, str(error)))
    except TooSlow as error:
        await send_response(send, problem(408, str(error)))
    except (Throttled, ServerBusy, OperationalError) as error:
        await send_response(send, response_for(error))


application = ProtocolTypeRouter(
    {"http": http, "websocket": CookieMiddleware(LiveUpdatesConsumer.as_asgi())}
)
