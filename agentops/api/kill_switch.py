from datetime import datetime
from uuid import UUID

from django.db import transaction
from ninja import Field, Router, Schema, Status

from agentops.accounts.callers import Caller, Permission
from agentops.api.approvals import ApprovalOut
from agentops.api.wire import Bearer, Request, RequiredReason
from agentops.guards import changes, kill_switch, lapsing
from agentops.tasks import visible
from agentops.tasks.in_flight import in_flight
from agentops.tasks.models import Attempt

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
    return _standing(request.auth, in_flight())


# A runaway script may be what has used up the allowance of the operator who wants to stop it.
@router.post("/trip", response=SwitchOut, auth=Bearer(at_any_rate=True))
def trip(request: Request, payload: RequiredReason) -> dict[str, object]:
    # In one transaction, so that the answer names this trip and not one that came just after it.
    with transaction.atomic():
        return _standing(request.auth, kill_switch.trip(request.auth, payload.reason))


@router.post("/release", response={200: SwitchOut, 202: SwitchOut})
def release(request: Request, payload: ReleaseIn) -> Status[dict[str, object]]:
    """Answers 202 with an `approval` if the release waits for a second operator.

    Answers 409 if `trip` is given and another trip is in force.
    """
    asked = changes.release(request.auth, payload.reason, trip=payload.trip)
    return Status(202 if asked else 200, _standing(request.auth, in_flight()))


def _standing(caller: Caller, attempts: list[Attempt]) -> dict[str, object]:
    if halt := kill_switch.current():
        return {
            "halted": True,
            "trip": halt.trip,
            "by": halt.by,
            "reason": halt.reason,
            "at": halt.at,
            "in_flight": attempts,
            "approval": visible.approvals(caller)
            .filter(pk__in=lapsing.pending(lapsing.RELEASE))
            .first(),
        }
    return {"halted": False, "in_flight": attempts}
