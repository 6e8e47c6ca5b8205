"""Paging through a search of the trail, and downloading one, for pages and the API alike."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from agentops.accounts.callers import Caller, Permission
from agentops.db.pagination import DEFAULT_LIMIT, Cursors, Page
from agentops.exceptions import Conflict
from audit import export, search
from audit.format import Invalid
from audit.models import Event
from audit.query import Query

CHUNK_CHARS = 64 * 1024


def search_page(query: Query, cursor: str | None, limit: int = DEFAULT_LIMIT) -> Page[Event]:
    cursors, before = Cursors(Event, "-at"), None
    if cursor:
        at, pk = cursors.read(cursor)
        before = (datetime.fromisoformat(at), int(pk))
    return cursors.cut(search.newest(query, limit + 1, before), limit)


def download(
    request: HttpRequest, caller: Caller, query: Query, format: str
) -> StreamingHttpResponse:
    caller.require(Permission.READ_TRAIL)
    if format not in export.FORMATS:
        raise ValidationError(f"The format is one of: {', '.join(export.FORMATS)}.")
    try:
        chunks = _chunks(export.export(caller.actor, query, format))
    except Invalid as error:
        raise Conflict(str(error)) from None
    stem = f"{'effects' if format == 'effects' else 'audit'}-{timezone.now():%Y%m%d-%H%M%S}"
    # The name is the one place in which a spreadsheet's reader will see it.
    stem += "-without-archives" * bool(search.count_left_out(query))
    suffix, kind = ("jsonl", "application/jsonl") if format == "jsonl" else ("csv", "text/csv")
    return StreamingHttpResponse(
        # Django would read a plain iterator to its end before it sent any of it.
        _asynchronous(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type=f"{kind}; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{stem}.{suffix}"'},
    )


def _chunks(lines: Iterator[str]) -> Iterator[str]:
    chunk = ""
    for line in lines:
        if len(chunk := chunk + line) >= CHUNK_CHARS:
            # A slow client must not keep a connection from the pool.
            connection.close()
            yield chunk
            chunk = ""
    yield chunk


async def _asynchronous(chunks: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk
