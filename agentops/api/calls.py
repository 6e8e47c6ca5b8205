"""The routes under /calls, for an outside agent that makes its own calls but asks first.

The agent proposes a call, polls until it is ready, claims the go-ahead, makes the call and reports
what came of it. `agentops.agents.outside.call_protocol` has the rules.
"""

from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from ninja import Field, Router, Schema, Status
from pydantic import WithJsonSchema

from agentops.agents.outside import call_protocol, call_status
from agentops.agents.outside.call_protocol import GoAhead
from agentops.agents.outside.call_status import OutsideCall
from agentops.api import long_polling
from agentops.api.auth import Bearer, Request
from agentops.api.long_polling import Wait
from agentops.api.schemas import Body, IdempotencyKey
from agentops.engine.claims_and_reports import ReportRequest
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
    call, go_ahead = call_protocol.propose(
        request.auth,
        **dict(payload),
        idempotency_key=idempotency_key,
        traceparent=request.headers.get("traceparent", ""),
    )
    return Status(201, _response(call, go_ahead))


@router.get("/{uuid:id}", response=CallOut)
def get_call(request: Request, id: UUID, wait: Wait = 0) -> dict[str, Any]:
    """With `wait`, answers early once the call is ready or over."""
    call = call_status.find_call(request.auth, id)
    if call.status in call_status.OPEN_STATUSES - {call_status.Status.READY}:
        long_polling.repeat_on_change(request, call.task, wait)
    return _response(call)


@router.post("/{uuid:id}/claim", response=CallOut)
def claim_call(request: Request, id: UUID, payload: ClaimIn | None = None) -> dict[str, Any]:
    """Answers 409 unless the caller is to make the call now, with these `args`."""
    call, go_ahead = call_protocol.claim(request.auth, id, payload.claimant if payload else "")
    return _response(call, go_ahead)


# Never throttled: the call has been made, and a refusal would leave its outcome unknown.
@router.post("/{uuid:id}/report", response=CallOut, auth=Bearer(throttle=False))
def report_call(request: Request, id: UUID, payload: ReportIn) -> dict[str, Any]:
    return _response(call_protocol.report(request.auth, id, ReportRequest(**dict(payload))))


def _response(call: OutsideCall, go_ahead: GoAhead | None = None) -> dict[str, Any]:
    return {
        "id": call.task.pk,
        "tool": call.task.tool,
        "status": call.status,
        "detail": call.detail,
        "args": call.args,
        "edited": call.is_edited,
        "comments": call.comments,
        "result": call.result,
        "url": call.url,
        "go_ahead": go_ahead,
    }
