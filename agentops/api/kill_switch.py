from datetime import datetime
from uuid import UUID

from ninja import Field, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.wire import Body, Request
from agentops.guards import kill_switch
from agentops.tasks.in_flight import in_flight
from agentops.tasks.models import Attempt

router = Router(tags=["kill switch"])


class ReasonIn(Body):
    reason: str


class InFlightOut(Schema):
    task: UUID = Field(validation_alias="step.task_id")
    step: int = Field(validation_alias="step.position")
    tool: str = Field(validation_alias="step.tool")
    attempt: int = Field(validation_alias="number")
    started_at: datetime
    deadline: datetime
    abandoned: bool


class SwitchOut(Schema):
    halted: bool
    by: str | None = None
    reason: str | None = None
    at: datetime | None = None
    in_flight: list[InFlightOut]


@router.get("", response=SwitchOut)
def get_switch(request: Request) -> dict[str, object]:
    request.auth.require(Permission.READ_ALL)
    return _standing(in_flight())


@router.post("/trip", response=SwitchOut)
def trip(request: Request, payload: ReasonIn) -> dict[str, object]:
    return _standing(kill_switch.trip(request.auth, payload.reason))


@router.post("/release", response=SwitchOut)
def release(request: Request, payload: ReasonIn) -> dict[str, object]:
    kill_switch.release(request.auth, payload.reason)
    return _standing(in_flight())


def _standing(attempts: list[Attempt]) -> dict[str, object]:
    if halt := kill_switch.current():
        return {
            "halted": True,
            "by": halt.by,
            "reason": halt.reason,
            "at": halt.at,
            "in_flight": attempts,
        }
    return {"halted": False, "in_flight": attempts}
