"""Streams uploads and downloads of files, without slowing the kill switch. `asgi` calls this.

1. An upload goes to Django piece by piece, and Django keeps it in a temporary file.
2. The request takes a permit only once its body has arrived, so a slow upload holds nothing up.
3. It gives the permit back when its response begins, so a slow download holds nothing up either.

No piece is received or sent while a trip is running.
"""

import asyncio
import re
from contextlib import AsyncExitStack
from functools import partial

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import translation

from agentops.api.errors import problem
from agentops.api.scheduler import Scheduler, UserQueue
from agentops.sdk.files import MAX_FILE_BYTES, TOO_LARGE
from agentops.site.request_body import App, BodyReader, Message, Receive, Send, header
from audit.file_contents import CHUNK_BYTES

UPLOAD_PATH = "/api/v1/files"
START_FORM_PATH = "/tasks/new/"
DOWNLOAD_PATH = re.compile(r"/api/v1/files/[^/]+")


def upload_limit(scope: Message) -> int | None:
    """Return how many bytes a request that uploads files may have, or None for any other."""
    if scope["method"] != "POST":
        return None
    if scope["path"] == UPLOAD_PATH:
        return MAX_FILE_BYTES
    is_multipart = header(scope, b"content-type").startswith("multipart/form-data")
    if scope["path"] == START_FORM_PATH and is_multipart:
        # The form has other fields too.
        return MAX_FILE_BYTES + int(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
    return None


def is_download(scope: Message) -> bool:
    """Whether the request asks the API for a file. The console's files are served as pages are."""
    return scope["method"] == "GET" and DOWNLOAD_PATH.fullmatch(scope["path"]) is not None


def too_large(scope: Message) -> HttpResponse | None:
    """Return the refusal of an upload that is past its limit, or None for any other request."""
    if upload_limit(scope) is None:
        return None
    if scope["path"] == UPLOAD_PATH:
        return problem(413, f"The file is refused: {TOO_LARGE}.")
    # No middleware has run, so nothing has chosen a language yet.
    request = HttpRequest()
    request.META["HTTP_ACCEPT_LANGUAGE"] = header(scope, b"accept-language")
    with translation.override(translation.get_language_from_request(request)):
        return HttpResponse(render_to_string("files/too_large.html"), status=413)


class Transfer:
    """One upload or download."""

    def __init__(
        self, scheduler: Scheduler, queue: UserQueue, receive: Receive, send: Send
    ) -> None:
        self._scheduler, self._queue = scheduler, queue
        self._receive, self._send = receive, send
        self._permit = AsyncExitStack()
        self._is_responding = asyncio.Event()

    async def serve(self, app: App, scope: Message, limit: int | None) -> None:
        """Run the request through the app. Raises what `BodyReader` does, and ServerBusy."""
        reader = BodyReader(self._receive, limit or settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        async with self._permit:
            await app(scope, partial(self._next_message, reader), self._send_message)

    async def _next_message(self, reader: BodyReader) -> Message:
        if not reader.has_more:
            # If Django heard of a disconnect earlier, it would leave the view's thread running.
            await self._is_responding.wait()
            return await self._receive()
        await self._scheduler.wait_for_trips()
        piece = await reader.read()
        if not reader.has_more:
            permit = self._queue.permit(is_costly=reader.size > CHUNK_BYTES)
            await self._permit.enter_async_context(permit)
        return {"type": "http.request", "body": piece, "more_body": reader.has_more}

    async def _send_message(self, message: Message) -> None:
        self._is_responding.set()
        await self._permit.aclose()
        await self._scheduler.wait_for_trips()
        await self._send(message)
