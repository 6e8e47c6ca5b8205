"""The routes under /kill-switch: read it, trip it and release it.

A trip does not queue with other requests; see `agentops.site.asgi`.
"""

from datetime import datetime
from uuid import UUID

from django.db import transaction
from ninja import Field, Router, Schema, Status

from agentops.accounts.callers import Caller, Permission
from agentops.api.approvals import ApprovalOut
from agentops.api.auth import Bearer, Request
from agentops.api.schemas import RequiredReason
from agentops.guards import change_requests, kill_switch
from agentops.tasks import selectors
from agentops.tasks.models import Attempt
from approvals import kinds, requests

router = Router(tags=["kill switch"])


class InFlightOut(Schema):
    task: UUID = Field(validation_alias="step.task_id")
    step: int = Field(validation_alias="step.position")
    tool: str = Field(validation_alias="step.tool")
    attempt: int = Field(validation_alias="number")
    started_at: datetime
    deadline: datetime
    abandoned: bool


class ReleaseIn(RequiredReason):
    # The `trip` of an earlier answer. Without it, whichever trip is in force is released.
    trip: str | None = None


class SwitchOut(Schema):
    halted: bool
    # Tells this trip from any other.
    trip: str | None = None
    by: str | None = None
    reason: str | None = None
    at: datetime | None = None
    in_flight: list[InFlightOut]
    # The request to release it, while one waits for a second operator.
    approval: ApprovalOut | None = None


@router.get("", response=SwitchOut)
def get_switch(request: Request) -> dict[str, object]:
    request.auth.require(Permission.READ_ALL)
    return _response(request.auth, selectors.attempts_in_flight(request.auth.visible_teams))


# Never throttled: a runaway script may have used up the rate of the operator who wants to stop it.
@router.post("/trip", response=SwitchOut, auth=Bearer(throttle=False))
def trip(request: Request, payload: RequiredReason) -> dict[str, object]:
    # In one transaction, so that the answer names this trip and not one that came just after it.
    with transaction.atomic():
        in_flight = kill_switch.trip(request.auth, payload.reason)
        return _response(request.auth, in_flight)


@router.post("/release", response={200: SwitchOut, 202: SwitchOut})
def release(request: Request, payload: ReleaseIn) -> Status[dict[str, object]]:
    """Answers 202 with an `approval` if the release waits for a second operator.

    Answers 409 if `trip` is given and another trip is in force.
    """
    approval = change_requests.request_release(request.auth, payload.reason, trip=payload.trip)
    in_flight = selectors.attempts_in_flight(request.auth.visible_teams)
    return Status(202 if approval else 200, _response(request.auth, in_flight))


def _response(caller: Caller, in_flight: list[Attempt]) -> dict[str, object]:
    halt = kill_switch.current()
    if halt is None:
        return {"halted": False, "in_flight": in_flight}
    releases = requests.pending_changes(kinds.KILL_SWITCH_RELEASE)
    return {
        "halted": True,
        "trip": halt.trip,
        "by": halt.by,
        "reason": halt.reason,
        "at": halt.at,
        "in_flight": in_flight,
        "approval": selectors.visible_approvals(caller).filter(pk__in=releases).first(),
    }
