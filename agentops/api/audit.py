from datetime import datetime
from uuid import UUID

from ninja import Query, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.wire import Listing, Paging, Request
from agentops.sdk.values import Json
from agentops.tasks.paging import Page, page
from audit.models import Event
from audit.search import Search

router = Router(tags=["audit"])


class Filters(Schema):
    q: str = ""
    task: str = ""
    actor: str = ""
    tool: str = ""
    action: str = ""
    since: str = ""
    until: str = ""


class EventOut(Schema):
    id: int
    at: datetime
    action: str
    actor: str
    via: str
    task: UUID | None
    tool: str | None
    body: Json

    resolve_tool = staticmethod(lambda event: event.tool or None)


@router.get("", response=Listing[EventOut])
def search(request: Request, filters: Query[Filters], paging: Query[Paging]) -> Page[Event]:
    request.auth.require(Permission.READ_TRAIL)
    return page(Search(filters.model_dump()).events(), "-id", paging.cursor, paging.limit)
