"""Pages through a search of the audit trail, and exports one, for every interface."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime
from uuid import UUID

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission
from agentops.db.connections import connection_scope
from agentops.db.pagination import DEFAULT_LIMIT, Cursors, Page
from agentops.exceptions import Conflict, NotFound
from agentops.tasks.models import Task
from agentops.web import action_rows
from audit import evidence, export, phrases, search
from audit.actions import index
from audit.actors import Actor
from audit.evidence import Evidence
from audit.format import Invalid
from audit.format.leaves import Record
from audit.models import Action, Event
from audit.query import Query
from audit.visibility import Visibility

CHUNK_CHARS = 64 * 1024
FORMATS = (*export.FORMATS, action_rows.FORMAT)


def search_page(query: Query, cursor: str | None, limit: int = DEFAULT_LIMIT) -> Page[Event]:
    """Return one page of the events that match, newest first."""
    cursors = Cursors(Event, "-at")
    return cursors.cut(search.newest(query, limit + 1, _position(cursors, cursor)), limit)


def actions_page(query: Query, cursor: str | None, limit: int = DEFAULT_LIMIT) -> Page[Action]:
    """Return one page of the actions that match, newest first."""
    cursors = Cursors(Action, "-at")
    return cursors.cut(search.newest_actions(query, limit + 1, _position(cursors, cursor)), limit)


def catch_up_for(query: Query) -> None:
    """Bring the list of actions up to date, if a search of events with this query relies on it."""
    if query.given.keys() & {"q", "kind", "outcome"}:
        index.catch_up()


def evidence_of(
    task: UUID, teams: Visibility, read: Callable[[Record], object] = lambda record: None
) -> Evidence:
    """Return the evidence of one of these teams' tasks, as `evidence.gather` does.

    Raises NotFound. A task's relatives always have its team.
    """
    if _is_hidden(task, teams):
        raise _no_such_task()
    gathered = evidence.gather(task, read)
    # A task of which the trail has nothing is the worst case, and not a wrong address.
    if gathered.is_empty and not Task.objects.filter(pk=task).exists():
        raise _no_such_task()
    return gathered


def start_export(
    actor: Actor, query: Query, format: str, progress: export.Progress = lambda *_: None
) -> export.Export:
    """Record an export in any of the FORMATS, and return it. Raises Invalid and ValidationError."""
    if format not in FORMATS:
        refusal = gettext("The format is one of: {formats}.")
        raise ValidationError(refusal.format(formats=phrases.listed(FORMATS)))
    if (task := export.only_task(query)) and _is_hidden(task, query.teams):
        raise _no_such_task()
    if format == action_rows.FORMAT:
        return action_rows.export_csv(actor, query)
    catch_up_for(query)
    return export.export(actor, query, format, progress)


def download(
    request: HttpRequest, caller: Caller, query: Query, format: str
) -> StreamingHttpResponse:
    """Return a response that streams the matches, as a file in the given format."""
    caller.require(Permission.READ_TRAIL)
    try:
        started = start_export(caller.actor, query, format)
    except Invalid as error:
        raise Conflict(str(error)) from None
    chunks, has_proofs = _chunks(started.lines), format in export.WITH_PROOFS
    prefix = "audit" if format in ("jsonl", "csv") else format
    parts = [prefix, f"{timezone.now():%Y%m%d-%H%M%S}", *(each.suffix for each in started.caveats)]
    name = f"{'-'.join(parts)}.{'jsonl' if has_proofs else 'csv'}"
    return StreamingHttpResponse(
        # Under ASGI, Django would read a plain iterator to its end before it sent any of it.
        _as_async_iterator(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type=f"{'application/jsonl' if has_proofs else 'text/csv'}; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _no_such_task() -> NotFound:
    return NotFound(gettext("The trail has nothing of such a task."))


def _is_hidden(task: UUID, teams: Visibility) -> bool:
    # Its events may all be archived, and restored events may have no task.
    rows = (Task.objects.filter(pk=task), Event.objects.filter(task=task))
    return not teams.is_all and any(each.exclude(teams.condition()).exists() for each in rows)


def _position(cursors: Cursors, cursor: str | None) -> search.Position | None:
    if not cursor:
        return None
    at, pk = cursors.read(cursor)
    return datetime.fromisoformat(at), int(pk)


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
