"""The ASGI application. It decides when each request runs, so that none can slow the kill switch.

Python runs one thread at a time. A trip of the kill switch that shares the interpreter with a
hundred busy threads takes a hundred times as long, and may find every database connection taken.
That is just what a runaway agent would cause. So a request goes one of three ways:

- A trip runs at once, on a thread and a connection of its own (`kill_switch_thread`). No API
  request starts until it is over.
- A page, or an export of the trail, goes straight to Django.
- Any other request to the API or the MCP gateway is queued.

A queued request goes through these steps:

1. Find its user (`caller_cache`). Without a valid token, its body is never read.
2. Refuse it if that user has too many requests open.
3. Read its body (`request_body`).
4. Wait for one of the few permits (`agentops.api.scheduler`), and run it (`api_handler`).
5. If it is a long poll whose answer is not there yet, wait for a change and go back to 4.
   A stream does the same after sending what it has.
6. Send the response. The permit is free by then, so a slow reader holds nothing up.

Files are too large for steps 3 and 6, so `file_transfers` streams them.

`agentops web` sets Django up before it imports this module.
"""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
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
from agentops.api import long_polling, task_stream, task_watcher
from agentops.api.errors import problem, response_for, send_response
from agentops.api.json_bodies import ValueTooLarge, refuse_oversized
from agentops.api.oversized import LARGE_BODY_BYTES
from agentops.api.scheduler import MAX_RUNNING, Scheduler, ServerBusy, UserQueue
from agentops.api.task_watcher import TaskWatcher
from agentops.api.throttling import Throttled
from agentops.console.consumers import LiveUpdatesConsumer
from agentops.engine import host_claims
from agentops.exceptions import explain
from agentops.site import caller_cache, file_transfers, kill_switch_thread
from agentops.site.api_handler import ApiHandler
from agentops.site.request_body import (
    App,
    BodyTooLarge,
    Disconnected,
    Message,
    Receive,
    Send,
    UploadTooSlow,
    header,
    max_body_size,
    read_body,
    receiver_of,
    session_key,
)

MAX_OPEN_REQUESTS = 1000
RETRY_AFTER_SECONDS = 5
# A proxy closes a stream that has been silent for a minute or so.
KEEP_ALIVE_SECONDS = 15
# A client that sends again at once would otherwise keep the event loop busy with its refused
# requests, and with discarding their bodies.
REFUSAL_DELAY_SECONDS = 1.0
JSON_RPC_PARSE_ERROR = -32700
# All requests without a valid token share the queue of this user name.
ANONYMOUS = ""

PATHS_WITH_TOKEN = re.compile(r"/api/.*|/mcp/*|/metrics", re.DOTALL)
REPORT_PATH = re.compile(r"/api/v1(/host)?/calls/[^/]+/report")
EXPORT_PATH = "/api/v1/audit/export"
# With its aliases, even a short YAML text can take a second to read.
PATHS_WITH_YAML = ("/api/v1/plans", "/api/v1/policy")

django_app = cast(App, get_asgi_application())
api_handler = ApiHandler()


async def serve_http(scope: Message, receive: Receive, send: Send) -> None:
    """Serve one HTTP request, and answer the errors that are raised outside Django."""
    try:
        with suppress(Disconnected):
            await get_or_create_dispatcher().dispatch(scope, receive, send)
    except BodyTooLarge as error:
        await asyncio.sleep(REFUSAL_DELAY_SECONDS)
        await send_response(send, file_transfers.too_large(scope) or problem(413, str(error)))
    except UploadTooSlow as error:
        await send_response(send, problem(408, str(error)))
    except (Throttled, ServerBusy, OperationalError) as error:
        await send_response(send, response_for(error))


application = ProtocolTypeRouter(
    {"http": serve_http, "websocket": CookieMiddleware(LiveUpdatesConsumer.as_asgi())}
)


class Dispatcher:
    """Sends each request of one event loop on its way, and holds what those requests share."""

    def __init__(self) -> None:
        self.scheduler = Scheduler()
        self.watcher = TaskWatcher(task_watcher.read_versions)
        self.stream_watcher = TaskWatcher(task_stream.read_versions)
        self.host_watcher = TaskWatcher(host_claims.read_versions)
        # Once this is set, long polls answer with what there is, and streams end.
        self.stopping = asyncio.Event()
        self._trip_finder = kill_switch_thread.TripFinder()
        self._lookup_lock = asyncio.Lock()
        self._api_threads = ThreadPoolExecutor(MAX_RUNNING, "api")

    async def dispatch(self, scope: Message, receive: Receive, send: Send) -> None:
        """Run the request as a trip, pass it straight to Django, or queue it."""
        upload_limit = file_transfers.upload_limit(scope)
        body_size = max_body_size(scope, upload_limit)
        if not _has_readable_content_type(scope):
            await send_response(send, problem(400, "The Content-Type header cannot be read."))
            return
        if await self._trip_finder.is_trip(scope):
            await self._serve_trip(scope, receive, send)
            return
        takes_token = PATHS_WITH_TOKEN.fullmatch(scope["path"])
        if takes_token:
            caller = await self._find_caller(caller_cache.by_token, header(scope, b"authorization"))
        elif upload_limit:
            caller = await self._find_caller(caller_cache.by_session, session_key(scope))
        else:
            caller = None

        if caller and (upload_limit or file_transfers.is_download(scope)):
            await self._serve_transfer(caller.actor.name, scope, upload_limit, receive, send)
        elif not takes_token:
            # Someone who is not signed in gets only the usual limit.
            max_body_size(scope)
            await _serve_directly(scope, receive, send)
        elif caller is None:
            if body_size > LARGE_BODY_BYTES:
                await asyncio.sleep(REFUSAL_DELAY_SECONDS)
            empty_body = receiver_of(b"", receive)
            await self._serve_queued(ANONYMOUS, _without_token(scope), 0, empty_body, send)
        elif scope["path"] == EXPORT_PATH and caller.may(Permission.READ_TRAIL):
            # An export is sent while it is read, so it would hold a permit for minutes.
            await _serve_directly(scope, receive, send)
        else:
            await self._serve_queued(caller.actor.name, scope, body_size, receive, send)

    async def _serve_trip(self, scope: Message, receive: Receive, send: Send) -> None:
        body = await read_body(receive)
        with self.scheduler.running_trip():
            async with ThreadSensitiveContext(executor=kill_switch_thread.executor):
                await django_app(scope, receiver_of(body), send)

    async def _find_caller(self, cache: caller_cache.CallerCache, credential: str) -> Caller | None:
        """Return the owner of a token or of a session, or None if it is not valid."""
        if not credential:
            return None
        if caller := cache.get(credential):
            return caller
        # One query at a time, so that a flood of bad tokens takes only one thread.
        async with self._lookup_lock:
            await self.scheduler.wait_for_trips()
            if caller := cache.get(credential):
                return caller
            return await sync_to_async(cache.look_up, thread_sensitive=False)(credential)

    async def _serve_transfer(
        self, user: str, scope: Message, upload_limit: int | None, receive: Receive, send: Send
    ) -> None:
        """Stream an upload or a download, once the user has room for another."""
        await self._check_open_requests(user, scope["path"])
        with self.scheduler.open_request(user) as queue:
            async with queue.transfers:
                transfer = file_transfers.Transfer(self.scheduler, queue, receive, send)
                await transfer.serve(django_app, scope, upload_limit)

    async def _serve_queued(
        self, user: str, scope: Message, body_size: int, receive: Receive, send: Send
    ) -> None:
        """Read the body once the user has room for it, and run the request in their queue."""
        await self._check_open_requests(user, scope["path"])
        with self.scheduler.open_request(user) as queue:
            async with queue.large_bodies if body_size > LARGE_BODY_BYTES else nullcontext():
                await self.scheduler.wait_for_trips()
                body = await read_body(receive)
                if not scope["path"].startswith("/mcp"):
                    await self._serve_api(queue, scope, body, receive, send)
                    return
                refusal = await _check_mcp_body(queue, body)
            if refusal:
                await send_response(send, refusal)
            else:
                await self._serve_mcp(scope, receiver_of(body, receive), send)

    async def _check_open_requests(self, user: str, path: str) -> None:
        """Raise Throttled if the user may not open another request."""
        if user != ANONYMOUS and REPORT_PATH.fullmatch(path):
            # A reported call has been made, and a refusal would leave its outcome unknown.
            return
        if self.scheduler.count_open_requests(user) >= MAX_OPEN_REQUESTS:
            await asyncio.sleep(REFUSAL_DELAY_SECONDS)
            rule = f"A user may have {MAX_OPEN_REQUESTS:,} requests open at once."
            raise Throttled(rule, RETRY_AFTER_SECONDS)

    async def _serve_api(
        self, queue: UserQueue, scope: Message, body: bytes, receive: Receive, send: Send
    ) -> None:
        """Run the view under a permit, and again after each wait that it asks for. Then respond."""
        has_yaml = bool(body) and scope["path"] in PATHS_WITH_YAML
        is_costly = has_yaml or len(body) > LARGE_BODY_BYTES
        poll = long_polling.PollState()
        started_at = time.monotonic()
        while True:
            async with queue.permit(is_costly=is_costly):
                response = await self._run_django(scope, poll, body)
            if poll.wait is None:
                break
            if poll.is_stream:
                await self._serve_stream(queue, scope, poll, response, receive, send)
                return
            seconds_left = started_at + poll.wait.seconds - time.monotonic()
            if seconds_left <= 0 or self.stopping.is_set():
                break
            # Thousands of polls may be waiting, so none keeps its outdated response in memory.
            response.clear()
            watcher = self.host_watcher if poll.wait.is_for_a_host else self.watcher
            await self._wait_for_change(watcher, poll.wait, seconds_left, receive)
            poll.wait = None
            poll.is_repeat = True
        for message in response:
            await send(message)

    async def _serve_stream(
        self,
        queue: UserQueue,
        scope: Message,
        poll: long_polling.PollState,
        response: list[Message],
        receive: Receive,
        send: Send,
    ) -> None:
        """Send the view's first response, and then the body of a further one after each change."""

        async def send_part(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        headers = [each for each in response[0]["headers"] if each[0].lower() != b"content-length"]
        await send(response[0] | {"headers": headers})
        # After a refusal, such as for a revoked token, the client learns why when it reconnects.
        while response[0]["status"] == 200:
            await send_part(b"".join(message.get("body", b"") for message in response[1:]))
            if (wait := poll.wait) is None or self.stopping.is_set():
                break
            response.clear()
            for _ in range(int(wait.seconds // KEEP_ALIVE_SECONDS)):
                watcher = self.stream_watcher
                if await self._wait_for_change(watcher, wait, KEEP_ALIVE_SECONDS, receive):
                    break
                await send_part(b": still here\n\n")
            poll.wait, poll.is_repeat = None, True
            try:
                async with queue.permit():
                    response = await self._run_django(scope, poll, b"")
            except (Throttled, ServerBusy):
                break
        await send({"type": "http.response.body"})

    async def _wait_for_change(
        self,
        watcher: TaskWatcher,
        wait: long_polling.WaitForChange,
        seconds: float,
        receive: Receive,
    ) -> bool:
        """Wait for a change or a stop. Returns False if neither came. Raises Disconnected."""
        # The body has been read, so the only message that can still come is the disconnect.
        disconnected = asyncio.ensure_future(receive())
        changed = asyncio.ensure_future(watcher.wait_for_change(wait.id, wait.version))
        waits = [disconnected, changed, asyncio.ensure_future(self.stopping.wait())]
        try:
            done, _ = await asyncio.wait(
                waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for each in waits:
                each.cancel()
        if disconnected in done:
            raise Disconnected
        return bool(done)

    async def _run_django(
        self, scope: Message, poll: long_polling.PollState, body: bytes
    ) -> list[Message]:
        """Run a request through Django, and return the response's messages without sending them."""
        scope = scope | {long_polling.SCOPE_KEY: poll}
        messages: list[Message] = []

        async def collect(message: Message) -> None:
            messages.append(message)

        if scope["path"] == EXPORT_PATH:
            # Its response is streamed, if the caller has been given the role a moment ago.
            # Django must not hear of a disconnect. It would return and leave its thread running.
            await django_app(scope, receiver_of(body), collect)
        else:
            await api_handler.serve(self._api_threads, scope, body, collect)
        return messages

    async def _serve_mcp(self, scope: Message, receive: Receive, send: Send) -> None:
        """Pass the request to the gateway, which takes a permit for each piece of blocking work."""
        # Its import takes a second, which would otherwise delay the start or block the event loop.
        gateway = await asyncio.to_thread(import_module, "agentops.api.mcp")
        await gateway.serve(scope, receive, send, self.watcher)


# Locks and futures belong to one event loop. A web process has one loop, but tests have many.
_dispatchers = WeakKeyDictionary[asyncio.AbstractEventLoop, Dispatcher]()


def get_or_create_dispatcher() -> Dispatcher:
    """Return the dispatcher of the running event loop."""
    loop = asyncio.get_running_loop()
    if loop not in _dispatchers:
        _dispatchers[loop] = Dispatcher()
    return _dispatchers[loop]


async def _serve_directly(scope: Message, receive: Receive, send: Send) -> None:
    body = await read_body(receive)
    await django_app(scope, receiver_of(body, receive), send)


async def _check_mcp_body(queue: UserQueue, body: bytes) -> JsonResponse | None:
    """Return a JSON-RPC refusal if a large body has an oversized value or is not JSON.

    The gateway's library parses in the event loop, so it must never get such a body.
    """
    if len(body) <= LARGE_BODY_BYTES:
        return None
    try:
        async with queue.permit(is_costly=True):
            await asyncio.to_thread(refuse_oversized, body, levels=2)
    except ValueTooLarge as error:
        result = {"content": [{"type": "text", "text": explain(error)}], "isError": True}
        id = error.value.plain_fields.get("id")
        return JsonResponse({"jsonrpc": "2.0", "id": id, "result": result})
    except ValueError as error:
        failure = {"code": JSON_RPC_PARSE_ERROR, "message": f"Parse error: {error}"}
        return JsonResponse({"jsonrpc": "2.0", "id": None, "error": failure}, status=400)
    return None


def _without_token(scope: Message) -> Message:
    """Return the request with no token and no body, for Django to refuse in its usual words."""
    dropped = (b"authorization", b"content-length", b"transfer-encoding")
    headers = [(name, value) for name, value in scope["headers"] if name not in dropped]
    return scope | {"headers": headers}


def _has_readable_content_type(scope: Message) -> bool:
    """Check the header here, because Django reads it before its error handlers are in place."""
    try:
        parse_header_parameters(header(scope, b"content-type"))
    except (ValueError, LookupError):
        return False
    return True
