"""Reads a request's body, up to a size and within a time. Django would copy any body to disk."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_UPLOAD_SECONDS = 120.0


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"A request may have up to {settings.DATA_UPLOAD_MAX_MEMORY_SIZE:,} bytes."


class TooSlow(Exception):
    def __str__(self) -> str:
        return f"A request's body has to arrive within {MAX_UPLOAD_SECONDS:g} seconds."


class Disconnected(Exception):
    """The client left before it had sent the whole body."""


def header(scope: Message, name: bytes) -> str:
    """A header's text. Several of one name are joined with commas, as Django joins them."""
    return ",".join(value.decode("latin-1") for key, value in scope["headers"] if key == name)


def max_body_size(scope: Message) -> int:
    """The most that the body can have, going by the headers. Raises TooLarge."""
    limit: int = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    # A chunked request says no length.
    if header(scope, b"transfer-encoding"):
        return limit
    if (size := int(header(scope, b"content-length") or 0)) > limit:
        raise TooLarge
    return size


async def read_body(receive: Receive) -> bytes:
    """Raises TooLarge, TooSlow or Disconnected."""
    body, has_more = bytearray(), True
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            while has_more:
                part = await receive()
                if part["type"] == "http.disconnect":
                    raise Disconnected
                body += part.get("body", b"")
                if len(body) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
                    raise TooLarge
                has_more = part.get("more_body", False)
    except TimeoutError:
        raise TooSlow from None
    return bytes(body)


def receiver_of(body: bytes, afterwards: Receive | None = None) -> Receive:
    """Give an app a body that has been read. Without `afterwards` it hears of no disconnect."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        return await (afterwards() if afterwards else asyncio.Future[Message]())

    return receive
