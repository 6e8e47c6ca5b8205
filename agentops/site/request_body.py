"""Reads the headers and body of an ASGI request, before Django sees it.

The body is limited in size and in time, because Django would copy a body of any size to disk.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import parse_cookie

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_UPLOAD_SECONDS = 120.0


class BodyTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"A request may have up to {limit:,} bytes.")


class UploadTooSlow(Exception):
    def __str__(self) -> str:
        return f"A request's body has to arrive within {MAX_UPLOAD_SECONDS:g} seconds."


class Disconnected(Exception):
    """The client left while it was sending its body, or while its request waited."""


def header(scope: Message, name: bytes) -> str:
    """Return a header's text. Several of one name are joined with commas, as in Django."""
    return ",".join(value.decode("latin-1") for key, value in scope["headers"] if key == name)


def session_key(scope: Message) -> str:
    """Return the value of the session's cookie, or "" if there is none."""
    return parse_cookie(header(scope, b"cookie")).get(settings.SESSION_COOKIE_NAME, "")


def max_body_size(scope: Message, limit: int | None = None) -> int:
    """Return the most bytes that the body can have, by its headers. Raises BodyTooLarge.

    Only an upload of files has a `limit` of its own.
    """
    limit = limit or settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    # A chunked request does not state its length.
    if header(scope, b"transfer-encoding"):
        return limit
    size = int(header(scope, b"content-length") or 0)
    if size > limit:
        raise BodyTooLarge(limit)
    return size


class BodyReader:
    """Receives a body piece by piece, within a limit on its size and on its time."""

    def __init__(self, receive: Receive, limit: int) -> None:
        self._receive, self._limit = receive, limit
        self._deadline = asyncio.get_running_loop().time() + MAX_UPLOAD_SECONDS
        self.size = 0
        self.has_more = True

    async def read(self) -> bytes:
        """Return the next piece. Raises BodyTooLarge, UploadTooSlow or Disconnected."""
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            raise UploadTooSlow from None
        if message["type"] == "http.disconnect":
            raise Disconnected
        piece: bytes = message.get("body", b"")
        self.size += len(piece)
        if self.size > self._limit:
            raise BodyTooLarge(self._limit)
        self.has_more = message.get("more_body", False)
        return piece


async def read_body(receive: Receive) -> bytes:
    """Return the whole body. Raises BodyTooLarge, UploadTooSlow or Disconnected."""
    reader, body = BodyReader(receive, settings.DATA_UPLOAD_MAX_MEMORY_SIZE), bytearray()
    while reader.has_more:
        body += await reader.read()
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
