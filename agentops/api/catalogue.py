"""The tools and schedules that the apps declare. The lists are short, and come whole."""

from datetime import datetime
from typing import Any
from uuid import UUID

from ninja import Field, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.schemas import Listing, Reason, Request
from agentops.health import latency
from agentops.tasks import schedules
from agentops.tasks.schedules import ScheduleSummary

router = Router(tags=["catalogue"])


class ToolOut(Schema):
    name: str
    effect: str
    timeout: float | None
    p95: float | None
    attempts: int


class ScheduleOut(Schema):
    workflow: str
    cron: str = Field(validation_alias="cron.expression")
    timezone: str = Field(validation_alias="cron.zone.key")
    paused: bool
    next_at: datetime | None
    last_task: UUID | None = Field(None, validation_alias="last.pk")

    resolve_paused = staticmethod(lambda standing: bool(standing.pause))


@router.get("/tools", response=Listing[ToolOut])
def list_tools(request: Request) -> dict[str, Any]:
    request.auth.require(Permission.READ_ALL)
    return {"items": latency.tool_latencies(), "next": None}


@router.get("/schedules", response=Listing[ScheduleOut])
def list_schedules(request: Request) -> dict[str, Any]:
    request.auth.require(Permission.READ_ALL)
    return {"items": schedules.summaries(), "next": None}


@router.post("/schedules/{workflow}/pause", response=ScheduleOut)
def pause_schedule(
    request: Request, workflow: str, payload: Reason | None = None
) -> ScheduleSummary:
    return schedules.set_paused(request.auth, workflow, True, (payload or Reason()).reason)


@router.post("/schedules/{workflow}/resume", response=ScheduleOut)
def resume_schedule(
    request: Request, workflow: str, payload: Reason | None = None
) -> ScheduleSummary:
    return schedules.set_paused(request.auth, workflow, False, (payload or Reason()).reason)
