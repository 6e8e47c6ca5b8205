"""Pages through a search of the audit trail, and downloads one, for the console and the API."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from agentops.accounts.callers import Caller, Permission
from agentops.db.connections import connection_scope
from agentops.db.pagination import DEFAULT_LIMIT, Cursors, Page
from agentops.exceptions import Conflict
from audit import export, search
from audit.format import Invalid
from audit.models import Event
from audit.query import Query

CHUNK_CHARS = 64 * 1024


def search_page(query: Query, cursor: str | None, limit: int = DEFAULT_LIMIT) -> Page[Event]:
    """Return one page of the events that match, newest first."""
    cursors = Cursors(Event, "-at")
    before = None
    if cursor:
        at, pk = cursors.read(cursor)
        before = (datetime.fromisoformat(at), int(pk))
    return cursors.cut(search.newest(query, limit + 1, before), limit)


def download(
    request: HttpRequest, caller: Caller, query: Query, format: str
) -> StreamingHttpResponse:
    """Return a response that streams the events that match, as a file in the given format."""
    caller.require(Permission.READ_TRAIL)
    if format not in export.FORMATS:
        raise ValidationError(f"The format is one of: {', '.join(export.FORMATS)}.")
    try:
        chunks = _chunks(export.export(caller.actor, query, format))
    except Invalid as error:
        raise Conflict(str(error)) from None
    content_type = "application/jsonl" if format == "jsonl" else "text/csv"
    return StreamingHttpResponse(
        # Under ASGI, Django would read a plain iterator to its end before it sent any of it.
        _as_async_iterator(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type=f"{content_type}; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{_file_name(query, format)}"'},
    )


def _file_name(query: Query, format: str) -> str:
    prefix = "effects" if format == "effects" else "audit"
    name = f"{prefix}-{timezone.now():%Y%m%d-%H%M%S}"
    if search.count_left_out(query):
        # A spreadsheet has no other place in which its reader would see this.
        name += "-without-archives"
    return f"{name}.jsonl" if format == "jsonl" else f"{name}.csv"


def _chunks(lines: Iterator[str]) -> Iterator[str]:
    while chunk := _read_chunk(lines):
        yield chunk


# A slow client must not keep a connection from the pool while it receives the chunk.
@connection_scope()
def _read_chunk(lines: Iterator[str]) -> str:
    chunk = ""
    for line in lines:
        chunk += line
        if len(chunk) >= CHUNK_CHARS:
            break
    return chunk


async def _as_async_iterator(chunks: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk
