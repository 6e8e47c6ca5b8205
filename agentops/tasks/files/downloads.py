"""Sends a file to a browser or a program, in such a way that nothing in it can run.

A file is untrusted, and so is its media type. It is shown only if it is a PDF or a plain image
both by that type and by its first bytes. Any other is sent as bytes to be saved.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from agentops.db.connections import connection_scope
from agentops.sdk import files
from audit import file_contents
from audit.models import FileContent

PDF = "application/pdf"
# How each type that a page may show begins. SVG is not here, because it can hold scripts.
FIRST_BYTES = {
    PDF: re.compile(rb"%PDF-"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
# `sandbox` gives the file an origin of its own, should a browser ever take it for a page.
SAFE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "SAMEORIGIN",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "private, no-store",
}


def can_show(content: FileContent, media_type: str) -> bool:
    """Whether pages show files of this type, and the content begins as such a file does."""
    if media_type not in FIRST_BYTES:
        return False
    return FIRST_BYTES[media_type].match(next(file_contents.chunks_of(content), b"")) is not None


def respond(
    request: HttpRequest, content: FileContent, name: str, show_as: str = ""
) -> StreamingHttpResponse:
    """Stream the content. It is shown if it really is of the type `show_as`, and else saved."""
    is_shown = can_show(content, show_as)
    disposition = content_disposition_header(not is_shown, safe_name(name))
    chunks = _without_holding_a_connection(file_contents.chunks_of(content))
    return StreamingHttpResponse(
        # Under ASGI, Django would read a plain iterator to its end before it sent any of it.
        _each_in_a_thread(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type=show_as if is_shown else files.UNKNOWN_MEDIA_TYPE,
        headers=SAFE_HEADERS | {"Content-Disposition": disposition, "Content-Length": content.size},
    )


def safe_name(name: str) -> str:
    """Return a name that fits in an address or a header, whatever JSON or a query has given."""
    with suppress(ValueError):
        return files.clean_name(name)
    return "file"


def _without_holding_a_connection(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Give the connection back after each chunk, so that slow clients cannot empty the pool."""
    while True:
        with connection_scope():
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk


async def _each_in_a_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while chunk := await sync_to_async(lambda: next(chunks, b""))():
        yield chunk
