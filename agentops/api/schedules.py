"""The routes under /schedules: list, pause and resume the workflows' schedules."""

from datetime import datetime
from uuid import UUID

from ninja import Field, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Listing, Reason, WholeList, reason_in
from agentops.tasks import schedules
from agentops.tasks.schedules import ScheduleSummary

router = Router(tags=["catalogue"])


class ScheduleOut(Schema):
    workflow: str
    cron: str = Field(validation_alias="cron.expression")
    timezone: str = Field(validation_alias="cron.zone.key")
    paused: bool
    next_at: datetime | None
    last_task: UUID | None = Field(None, validation_alias="last.pk")

    resolve_paused = staticmethod(lambda schedule: bool(schedule.pause))


@router.get("", response=Listing[ScheduleOut])
def list_schedules(request: Request) -> WholeList:
    request.auth.require(Permission.READ_ALL)
    return WholeList(schedules.summaries(request.auth.visible_teams))


@router.post("/{workflow}/pause", response=ScheduleOut)
def pause_schedule(
    request: Request, workflow: str, payload: Reason | None = None
) -> ScheduleSummary:
    return schedules.set_paused(request.auth, workflow, True, reason_in(payload))


@router.post("/{workflow}/resume", response=ScheduleOut)
def resume_schedule(
    request: Request, workflow: str, payload: Reason | None = None
) -> ScheduleSummary:
    return schedules.set_paused(request.auth, workflow, False, reason_in(payload))
