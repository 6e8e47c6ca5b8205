"""Acting on a task that exists. Each route answers with the task as it then stands."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from ninja import Router, Status

from agentops.api.schemas import IdempotencyKey, Reason, Request, refuse_oversized
from agentops.api.tasks import TaskOut
from agentops.sdk.values import Json, parse_json
from agentops.tasks import actions, rerun, selectors, sent_events
from agentops.tasks.models import Task

router = Router(tags=["tasks"])

ANY_JSON: Json = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


class CancelIn(Reason):
    rollback: bool = True


@router.post("/{uuid:id}/cancel", response=TaskOut)
def cancel_task(request: Request, id: UUID, payload: CancelIn | None = None) -> Task:
    wish = payload or CancelIn()
    actions.cancel(request.auth, _task(request, id).pk, wish.reason, undo=wish.rollback)
    return _task(request, id)


@router.post("/{uuid:id}/pause", response=TaskOut)
def pause_task(request: Request, id: UUID, payload: Reason | None = None) -> Task:
    actions.pause(request.auth, _task(request, id).pk, (payload or Reason()).reason)
    return _task(request, id)


@router.post("/{uuid:id}/resume", response=TaskOut)
def resume_task(request: Request, id: UUID, payload: Reason | None = None) -> Task:
    actions.resume(request.auth, _task(request, id).pk, (payload or Reason()).reason)
    return _task(request, id)


@router.post("/{uuid:id}/rerun", response={201: TaskOut})
def rerun_task(request: Request, id: UUID, payload: Reason | None = None) -> Status[Task]:
    """Answers with the new task."""
    new = rerun.rerun(request.auth, _task(request, id).pk, (payload or Reason()).reason)
    return Status(201, _task(request, new.pk))


@router.post("/{uuid:id}/events/{name}", response=TaskOut, openapi_extra=ANY_JSON)
def send_event(
    request: Request,
    id: UUID,
    name: str,
    idempotency_key: IdempotencyKey = "",
) -> Task:
    task = _task(request, id)
    try:
        refuse_oversized(request.body, levels=0)
        payload = parse_json(request.body or "null")
    except ValueError as error:
        raise ValidationError(f"The body is not valid JSON: {error}.") from None
    sent_events.send(request.auth, task.pk, name, payload, idempotency_key=idempotency_key)
    return _task(request, id)


def _task(request: Request, id: UUID) -> Task:
    return get_object_or_404(selectors.visible_tasks(request.auth), pk=id)
