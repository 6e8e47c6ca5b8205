"""The routes under /audit: search, follow and export the trail, and check that it is whole."""

from datetime import datetime
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import UUID

from django.http import StreamingHttpResponse
from ninja import Field, Query, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api import long_polling, task_watcher
from agentops.api.auth import Request
from agentops.api.long_polling import Wait, WaitForChange
from agentops.api.schemas import Listing, MoneyOut, Paging
from agentops.exceptions import Conflict
from agentops.sdk.values import Json
from agentops.web import action_rows, audit_trail, search_hints
from agentops.web.action_rows import ActionRow
from audit import evidence, feed
from audit.actions import index
from audit.query import SearchForm
from audit.search import count_left_out
from audit.verification import runs, state
from audit.visibility import public_name

router = Router(tags=["audit"])

DEFAULT_FEED_LIMIT = 200
MAX_FEED_LIMIT = 1000


class Filters(Schema):
    q: str = ""
    task: str = ""
    actor: str = ""
    tool: str = ""
    action: str = ""
    approver: str = ""
    person: str = ""
    workflow: str = ""
    team: str = ""
    kind: str = ""
    outcome: str = ""
    since: str = ""
    until: str = ""
    zone: str = ""


class EventOut(Schema):
    id: int
    at: datetime
    retention: str
    action: str
    actor: str
    via: str
    task: UUID | None
    team: str | None
    tool: str | None
    body: Json

    resolve_team = staticmethod(lambda event: public_name(event.team))
    resolve_tool = staticmethod(lambda event: event.tool or None)


class EventsOut(Listing[EventOut]):
    # Says so if part of the range has left the database.
    left_out: str | None
    # If nothing matches: each value that names nothing known, with the nearest that do.
    hints: list[str]


class FeedEventOut(EventOut):
    leaf: int


class GapOut(Schema):
    first_leaf: int
    last_leaf: int
    reason: feed.GapReason
    archive: str | None


class FeedOut(Schema):
    items: list[FeedEventOut]
    next: int = Field(description="Give it as `after`, for the next page")
    check: str = Field(description="Give it as `check`, to be told if the trail was put back")
    gaps: list[GapOut] = Field(description="The leaves of this page whose events have gone")
    left_out: str | None


class ActionOut(Schema):
    # That of its first event.
    id: int
    at: datetime
    kind: str
    sentence: str
    outcome: str
    label: str
    amount: MoneyOut | None
    makers: list[str]
    approvers: list[str]
    # For each person who decided it as a deputy: whom they stood in for.
    deputies: dict[str, str]
    is_auto_approved: bool
    decided_by: str | None
    warnings: int
    undone_at: datetime | None
    task: UUID | None
    workflow: str | None
    team: str | None


class ActionsOut(Listing[ActionOut]):
    # Says so if part of the range has left the database, or is not in the list yet.
    left_out: str | None
    hints: list[str]


class EvidenceOut(Schema):
    task: UUID
    verdict: evidence.Verdict
    tasks: list[UUID] = Field(validation_alias="task_ids")
    sealed: int = Field(validation_alias="sealed_count")
    problems: list[str]
    limits: list[str]


class VerificationResultOut(Schema):
    at: datetime
    by: str
    sealed: int
    anchored: int
    findings: list[str]


class VerificationOut(Schema):
    result: VerificationResultOut | None
    newest_checked_at: datetime | None
    requested_by: str | None
    # The events that the pass under way has checked, and those that it covers.
    progress: tuple[int, int] | None


@router.get("", response=EventsOut)
def search(request: Request, filters: Query[Filters], paging: Query[Paging]) -> dict[str, Any]:
    request.auth.require(Permission.READ_TRAIL)
    query = SearchForm(filters.model_dump()).query(request.auth.own_teams)
    audit_trail.catch_up_for(query)
    page = audit_trail.search_page(query, paging.cursor, paging.limit)
    return {
        "items": page.items,
        "next": page.next,
        "left_out": str(count_left_out(query)) or None,
        "hints": [] if page.items else list(map(str, search_hints.for_query(query))),
    }


@router.get("/actions", response=ActionsOut)
def search_actions(
    request: Request, filters: Query[Filters], paging: Query[Paging]
) -> dict[str, Any]:
    """One item for each call, request or change, with its outcome."""
    request.auth.require(Permission.READ_TRAIL)
    query = SearchForm(filters.model_dump()).query(request.auth.own_teams)
    backlog = index.catch_up()
    page = audit_trail.actions_page(query, paging.cursor, paging.limit)
    left_out = f"{count_left_out(query)} {action_rows.describe_backlog(backlog) if backlog else ''}"
    return {
        "items": [_action_out(row) for row in action_rows.describe(page.items)],
        "next": page.next,
        "left_out": left_out.strip() or None,
        "hints": [] if page.items else list(map(str, search_hints.for_query(query))),
    }


@router.get("/feed", response=FeedOut)
def get_feed(
    request: Request,
    after: Annotated[int, Query(ge=feed.BEGINNING)] = feed.BEGINNING,
    wait: Wait = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_FEED_LIMIT)] = DEFAULT_FEED_LIMIT,
    check: str = "",
) -> dict[str, Any]:
    """The sealed events after this leaf, oldest first. With `wait`, answers once there are any."""
    request.auth.require(Permission.READ_TRAIL)
    try:
        page = feed.read(after, request.auth.own_teams, limit, check)
    except feed.OtherTrail as error:
        raise Conflict(str(error)) from None
    if page.is_at_end and not (page.events or page.gaps):
        long_polling.state_of(request).wait = WaitForChange(
            task_watcher.TRAIL, str(page.size), wait
        )
    return {
        "items": [SimpleNamespace(**vars(event), leaf=leaf) for leaf, event in page.events.items()],
        "next": page.next,
        "check": page.check,
        "gaps": page.gaps,
        "left_out": page.describe_gaps() or None,
    }


@router.get("/tasks/{uuid:id}", response=EvidenceOut)
def get_evidence(request: Request, id: UUID) -> evidence.Evidence:
    """Whether any event of the task, or of its relatives, is missing or changed."""
    request.auth.require(Permission.READ_TRAIL)
    return audit_trail.evidence_of(id, request.auth.own_teams)


@router.get("/verification", response=VerificationOut)
def get_verification(request: Request) -> state.Status:
    request.auth.require(Permission.READ_TRAIL)
    return state.current_status()


@router.post("/verification", response=VerificationOut)
def start_verification(request: Request) -> state.Status:
    """Ask the clock to verify the whole trail now. It has ended once requested_by is null."""
    request.auth.require(Permission.READ_TRAIL)
    runs.request(request.auth.actor)
    return state.current_status()


@router.get("/export")
def export(
    request: Request, filters: Query[Filters], format: str = "jsonl"
) -> StreamingHttpResponse:
    """The format is jsonl, csv, effects, actions or evidence."""
    query = SearchForm(filters.model_dump()).query(request.auth.own_teams)
    return audit_trail.download(request, request.auth, query, format)


def _action_out(row: ActionRow) -> dict[str, Any]:
    action = row.action
    return vars(action) | {
        "sentence": row.sentence,
        "label": str(row.outcome.label),
        "amount": {"amount": row.amount, "currency": action.currency} if row.amount else None,
        "decided_by": action.decided_by or None,
        "workflow": action.workflow or None,
        "team": public_name(action.team),
    }
