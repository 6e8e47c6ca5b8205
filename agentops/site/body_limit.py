"""Refuses a large request before it is read. Django would first copy all of it to disk."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from agentops.api.problems import problem, send_problem

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


def limit_bodies(app: App) -> App:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        size, parts = int(dict(scope["headers"]).get(b"content-length", 0)), deque[Message]()
        # A chunked request says no length. The app gets none of it until all is known to fit.
        seen, has_more = 0, True
        while has_more and max(size, seen) <= limit:
            parts.append(part := await receive())
            seen, has_more = seen + len(part.get("body", b"")), part.get("more_body", False)

        async def replay() -> Message:
            return parts.popleft() if parts else await receive()

        if max(size, seen) > limit:
            await send_problem(send, problem(413, f"A request may have up to {limit:,} bytes."))
        else:
            await app(scope, replay, send)

    return limited
