"""The routes that submit a plan, and show how far a task has come through its plan."""

from typing import Any
from uuid import UUID

from ninja import Field, Router, Schema, Status

from agentops.agents.plans import progress, workflow
from agentops.api.auth import Request
from agentops.api.schemas import IdempotencyKey
from agentops.api.tasks import Submission, TaskOut, get_visible_task, submit_task
from agentops.exceptions import NotFound
from agentops.sdk.values import Json
from agentops.tasks.models import Task

router = Router(tags=["plans"])


class PlanIn(Submission):
    plan: str | dict[str, Any] = Field(description="An object, or the text of a YAML or JSON file")


class RowOut(Schema):
    id: str = Field(validation_alias="step.id")
    tool: str = Field(validation_alias="step.tool")
    status: str
    position: int | None = Field(None, validation_alias="latest.position")


class ProgressOut(Schema):
    plan: Json
    steps: list[RowOut] = Field(validation_alias="rows")


@router.post("/plans", response={201: TaskOut})
def submit_plan(
    request: Request, payload: PlanIn, idempotency_key: IdempotencyKey = ""
) -> Status[Task]:
    input = {"plan": payload.plan, "input": payload.input}
    return submit_task(request, workflow.NAME, input, payload, idempotency_key)


@router.get("/tasks/{uuid:id}/plan", response=ProgressOut)
def get_plan(request: Request, id: UUID) -> progress.Progress:
    plan_progress = progress.for_task(get_visible_task(request, id))
    if plan_progress is None:
        raise NotFound("The task has no plan.")
    return plan_progress
