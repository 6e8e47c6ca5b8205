"""Reads the headers and body of an ASGI request, before Django sees it.

The body is limited in size and in time, because Django would copy a body of any size to disk.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_UPLOAD_SECONDS = 120.0


class BodyTooLarge(Exception):
    def __str__(self) -> str:
        return f"A request may have up to {settings.DATA_UPLOAD_MAX_MEMORY_SIZE:,} bytes."


class UploadTooSlow(Exception):
    def __str__(self) -> str:
        return f"A request's body has to arrive within {MAX_UPLOAD_SECONDS:g} seconds."


class Disconnected(Exception):
    """The client left before it had sent the whole body."""


def header(scope: Message, name: bytes) -> str:
    """Return a header's text. Several of one name are joined with commas, as in Django."""
    return ",".join(value.decode("latin-1") for key, value in scope["headers"] if key == name)


def max_body_size(scope: Message) -> int:
    """Return the most bytes that the body can have, by its headers. Raises BodyTooLarge."""
    limit: int = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    # A chunked request does not state its length.
    if header(scope, b"transfer-encoding"):
        return limit
    size = int(header(scope, b"content-length") or 0)
    if size > limit:
        raise BodyTooLarge
    return size


async def read_body(receive: Receive) -> bytes:
    """Return the whole body. Raises BodyTooLarge, UploadTooSlow or Disconnected."""
    body, has_more = bytearray(), True
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Disconnected
                body += message.get("body", b"")
                if len(body) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
                    raise BodyTooLarge
                has_more = message.get("more_body", False)
    except TimeoutError:
        raise UploadTooSlow from None
    return bytes(body)


def receiver_of(body: bytes, afterwards: Receive | None = None) -> Receive:
    """Return an ASGI `receive` that gives an app a body which has been read already.

    Later messages come from `afterwards`. Without it, the app never hears of a disconnect.
    """
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        if afterwards:
            return await afterwards()
        never_resolved = asyncio.Future[Message]()
        return await never_resolved

    return receive
