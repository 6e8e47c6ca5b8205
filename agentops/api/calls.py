"""The routes of an outside agent that asks first."""

from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from ninja import Field, Router, Schema, Status
from pydantic import WithJsonSchema

from agentops.agents.outside import call_protocol, call_status
from agentops.agents.outside.call_protocol import GoAhead
from agentops.agents.outside.call_status import OutsideCall
from agentops.api import long_polling
from agentops.api.long_polling import Wait
from agentops.api.schemas import Bearer, Body, IdempotencyKey, Request
from agentops.engine.outside_requests import ReportRequest
from agentops.sdk.values import Json

router = Router(tags=["outside calls"])

Claimant = Annotated[
    str, Field(max_length=200, description="Random, and new for each run of the tool")
]
# The document names an enum by its class, and an approval's is also called Status.
CallStatus = Annotated[
    call_status.Status, WithJsonSchema({"type": "string", "enum": list(call_status.Status)})
]


class CallIn(Body):
    tool: str
    args: dict[str, Any] = {}
    conversation: str = ""
    because: str = ""
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    claimant: Claimant = ""
    on_behalf_of: str | None = None
    metadata: dict[str, Any] | None = None


class ClaimIn(Body):
    claimant: Claimant = ""


class ReportIn(Body):
    attempt: Annotated[int, Field(ge=1)] | None = None
    result: Json = None
    error: str | None = None
    not_done: bool = Field(False, description="It is certain that nothing happened")


class GoAheadOut(Schema):
    attempt: int
    idempotency_key: str
    deadline: datetime


class CallOut(Schema):
    id: UUID
    tool: str
    status: CallStatus
    detail: str
    args: Json
    edited: bool
    comments: list[str]
    result: Json
    url: str
    go_ahead: GoAheadOut | None


@router.post("", response={201: CallOut})
def propose_call(
    request: Request, payload: CallIn, idempotency_key: IdempotencyKey = ""
) -> Status[dict[str, Any]]:
    found = call_protocol.propose(request.auth, **dict(payload), idempotency_key=idempotency_key)
    return Status(201, _told(*found))


@router.get("/{uuid:id}", response=CallOut)
def get_call(request: Request, id: UUID, wait: Wait = 0) -> dict[str, Any]:
    """With `wait`, answers early once the call is ready or over."""
    found = call_status.find_call(request.auth, id)
    if found.status in call_status.OPEN_STATUSES - {call_status.Status.READY}:
        long_polling.repeat_on_change(request, found.task, wait)
    return _told(found)


@router.post("/{uuid:id}/claim", response=CallOut)
def claim_call(request: Request, id: UUID, payload: ClaimIn | None = None) -> dict[str, Any]:
    """Answers 409 unless the caller is to make the call now, with these `args`."""
    return _told(*call_protocol.claim(request.auth, id, payload.claimant if payload else ""))


# The call has been made, and a refusal would leave its outcome unknown.
@router.post("/{uuid:id}/report", response=CallOut, auth=Bearer(at_any_rate=True))
def report_call(request: Request, id: UUID, payload: ReportIn) -> dict[str, Any]:
    return _told(call_protocol.report(request.auth, id, ReportRequest(**dict(payload))))


def _told(found: OutsideCall, go_ahead: GoAhead | None = None) -> dict[str, Any]:
    own = {
        name: getattr(found, name) for name in ("status", "detail", "args", "comments", "result")
    }
    about = {"id": found.task.pk, "tool": found.task.tool, "url": found.url}
    return about | own | {"edited": found.is_edited, "go_ahead": go_ahead}
