"""The routes under /audit: search the trail, and export the matches."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.http import StreamingHttpResponse
from ninja import Query, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Listing, Paging
from agentops.sdk.values import Json
from agentops.web import audit_trail
from audit.query import SearchForm
from audit.search import count_left_out

router = Router(tags=["audit"])


class Filters(Schema):
    q: str = ""
    task: str = ""
    actor: str = ""
    tool: str = ""
    action: str = ""
    approver: str = ""
    since: str = ""
    until: str = ""


class EventOut(Schema):
    id: int
    at: datetime
    retention: str
    action: str
    actor: str
    via: str
    task: UUID | None
    tool: str | None
    body: Json

    resolve_tool = staticmethod(lambda event: event.tool or None)


class EventsOut(Listing[EventOut]):
    # Says so if part of the range has left the database.
    left_out: str | None


@router.get("", response=EventsOut)
def search(request: Request, filters: Query[Filters], paging: Query[Paging]) -> dict[str, Any]:
    request.auth.require(Permission.READ_TRAIL)
    query = SearchForm(filters.model_dump()).query()
    page = audit_trail.search_page(query, paging.cursor, paging.limit)
    return {"items": page.items, "next": page.next, "left_out": str(count_left_out(query)) or None}


@router.get("/export")
def export(
    request: Request, filters: Query[Filters], format: str = "jsonl"
) -> StreamingHttpResponse:
    """The format is jsonl, csv or effects."""
    query = SearchForm(filters.model_dump()).query()
    return audit_trail.download(request, request.auth, query, format)
