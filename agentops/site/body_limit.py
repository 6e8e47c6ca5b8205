"""Refuses a large request before it is read. Django would first copy all of it to disk."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from agentops.api.problems import send_problem

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


def limit_bodies(app: App) -> App:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        seen = 0

        async def refuse() -> None:
            await send_problem(send, 413, f"A request may have up to {limit:,} bytes.")

        async def counting() -> Message:
            nonlocal seen
            message = await receive()
            seen += len(message.get("body", b""))
            if seen <= limit:
                return message
            await refuse()
            return {"type": "http.disconnect"}

        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            await refuse()
        else:
            await app(scope, counting, send)

    return limited
