from typing import Any
from uuid import UUID

from django.http import Http404
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status

from agentops.agents.plans import progress, workflow
from agentops.api.schemas import IdempotencyKey, Request
from agentops.api.tasks import Submission, TaskOut, submitted
from agentops.sdk.values import Json
from agentops.tasks import selectors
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
    return submitted(request, workflow.NAME, input, payload, idempotency_key)


@router.get("/tasks/{uuid:id}/plan", response=ProgressOut)
def get_plan(request: Request, id: UUID) -> progress.Progress:
    if found := progress.for_task(get_object_or_404(selectors.visible_tasks(request.auth), pk=id)):
        return found
    raise Http404("The task has no plan.")
