"""The routes that act on a task: cancel, pause, resume, rerun, and send it an event.

Each reads the task twice: first to check that the caller may see it, and then for the answer.
If the task has continued as new, the answer is its chain's latest task, which was acted on.
"""

from typing import Literal
from uuid import UUID

from django.core.exceptions import ValidationError
from ninja import Field, Router, Schema, Status
from pydantic import StrictInt

from agentops.api.auth import Request
from agentops.api.json_bodies import refuse_oversized
from agentops.api.schemas import IdempotencyKey, Reason, reason_in
from agentops.api.tasks import TaskOut, get_visible_task
from agentops.db.pagination import MAX_LIMIT
from agentops.sdk.values import Json, parse_json
from agentops.tasks import actions, family, rerun, sent_events
from agentops.tasks.models import Task

router = Router(tags=["tasks"])

# An event's payload has no schema, so the view reads it, and the document has to be told.
ANY_JSON_BODY: Json = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


class CancelIn(Reason):
    rollback: bool = True


class RerunIn(Reason):
    from_step: StrictInt | None = None
    dry_run: bool = False
    instructions: str | None = None
    model: str | None = None


class RerunsIn(Reason):
    waiting_for: Literal["code"]
    workflow: str = ""


class StartedOut(Schema):
    id: UUID
    rerun_of: UUID = Field(validation_alias="rerun_of_id")


class RefusedOut(Schema):
    id: UUID
    why: str


class RerunsOut(Schema):
    started: list[StartedOut]
    refused: list[RefusedOut]
    remaining: int


@router.post("/rerun", response=RerunsOut)
def rerun_tasks(request: Request, payload: RerunsIn) -> dict[str, object]:
    """Runs up to 200 of the tasks that wait for code again. Repeat it while any are `remaining`."""
    reruns = rerun.rerun_waiting_for_code(request.auth, payload.workflow, payload.reason, MAX_LIMIT)
    refused = [{"id": task.pk, "why": why} for task, why in reruns.refused.items()]
    return {"started": reruns.started, "refused": refused, "remaining": reruns.remaining}


@router.post("/{uuid:id}/cancel", response=TaskOut)
def cancel_task(request: Request, id: UUID, payload: CancelIn | None = None) -> Task:
    options = payload or CancelIn()
    task = get_visible_task(request, id)
    task = actions.cancel(request.auth, task.pk, options.reason, undo=options.rollback)
    return get_visible_task(request, task.pk)


@router.post("/{uuid:id}/pause", response=TaskOut)
def pause_task(request: Request, id: UUID, payload: Reason | None = None) -> Task:
    task = get_visible_task(request, id)
    task = actions.pause(request.auth, task.pk, reason_in(payload))
    return get_visible_task(request, task.pk)


@router.post("/{uuid:id}/resume", response=TaskOut)
def resume_task(request: Request, id: UUID, payload: Reason | None = None) -> Task:
    task = get_visible_task(request, id)
    task = actions.resume(request.auth, task.pk, reason_in(payload))
    return get_visible_task(request, task.pk)


@router.post("/{uuid:id}/rerun", response={201: TaskOut})
def rerun_task(request: Request, id: UUID, payload: RerunIn | None = None) -> Status[Task]:
    """Answers with the new task. A dry run has no effect, and leaves the old task alone."""
    changes = rerun.Changes(**(payload or RerunIn()).model_dump(exclude={"reason"}))
    task = get_visible_task(request, id)
    new_task = rerun.rerun(request.auth, task.pk, reason_in(payload), changes)
    return Status(201, get_visible_task(request, new_task.pk))


@router.post("/{uuid:id}/events/{name}", response=TaskOut, openapi_extra=ANY_JSON_BODY)
def send_event(
    request: Request,
    id: UUID,
    name: str,
    idempotency_key: IdempotencyKey = "",
) -> Task:
    task = get_visible_task(request, id)
    try:
        refuse_oversized(request.body, levels=0)
        payload = parse_json(request.body or "null")
    except ValueError as error:
        raise ValidationError(f"The body is not valid JSON: {error}.") from None
    sent_events.send(request.auth, task.pk, name, payload, idempotency_key=idempotency_key)
    task = get_visible_task(request, id)
    return get_visible_task(request, family.current_id(task)) if task.continued_as_id else task
