"""`GET /tasks/{id}/stream`: a task's steps, progress and waits, as server-sent events.

The view only ever answers with the events that there are so far. Like a long poll, it then asks to
be called again when the task changes, and `agentops.site.asgi` joins its answers into one response.

An event's id is a `Cursor`, so the server keeps nothing for a client that has lost its connection.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import astuple, dataclass
from itertools import takewhile
from typing import Annotated, Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import BooleanField, ExpressionWrapper, OuterRef, Q, Subquery
from django.db.models.functions import Length
from django.http import HttpResponse
from ninja import Header, Router

from agentops.api import long_polling
from agentops.api.auth import Request
from agentops.api.json_bodies import MicrosecondEncoder
from agentops.api.tasks import StepOut, TaskOut, get_visible_task
from agentops.db.connections import connection_scope
from agentops.sdk.values import digest
from agentops.tasks import model_usage
from agentops.tasks.models import Attempt, Outcome, ProgressReport, Step, Task
from audit.text import replace_non_finite

router = Router(tags=["tasks"])

MEDIA_TYPE = "text/event-stream"
EVENT_SCHEMA = {
    "type": "object",
    "required": ["event", "id", "data"],
    "properties": {
        "event": {"enum": ["step", "text", "progress", "waiting", "end"]},
        "id": {"type": "string"},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
RESPONSES = {"responses": {200: {"content": {MEDIA_TYPE: {"schema": EVENT_SCHEMA}}}}}
# A step's input and its output may each have a megabyte.
MAX_STEPS_AT_ONCE = 10


@dataclass
class Cursor:
    """What a client has been sent: the position of a step, and the id of a progress report."""

    step: int = 0
    report: int = 0
    # For the step after that one: which of its texts the client is at, and how much it has of that.
    text: int = 0
    chars: int = 0

    @classmethod
    def parse(cls, id: str) -> "Cursor":
        """Read an event's id. An empty one is the beginning. Raises ValidationError."""
        if not id:
            return cls()
        if not re.fullmatch(r"[0-9]{1,9}-[0-9]{1,18}(-[0-9]{1,9}){2}", id):
            raise ValidationError("Last-Event-ID has to be the id of an event of this stream.")
        return cls(*map(int, id.split("-")))

    def __str__(self) -> str:
        return "-".join(map(str, astuple(self)))


@router.get("/{uuid:id}/stream", openapi_extra=RESPONSES)
def stream_task(
    request: Request, id: UUID, last_event_id: Annotated[str, Header(alias="Last-Event-ID")] = ""
) -> HttpResponse:
    """Server-sent events named `step`, `text`, `progress`, `waiting` and, last of all, `end`."""
    # Read in this order, so that a change in between is noticed, and an end has all its steps.
    version = read_versions([id]).get(id, "")
    task = get_visible_task(request, id)
    poll = long_polling.state_of(request)
    cursor = Cursor.parse(poll.last_event_id or last_event_id.strip())
    later = task.steps.filter(position__gt=cursor.step).prefetch_related("attempts")
    steps = list(later.order_by("position")[:MAX_STEPS_AT_ONCE])
    finished = list(takewhile(lambda step: step.is_finished or task.is_final, steps))
    has_more = len(finished) == MAX_STEPS_AT_ONCE

    events = list(_steps_and_progress(task, finished, cursor, has_more))
    if task.is_final and not has_more:
        events.append(_event("end", cursor, TaskOut.from_orm(task).model_dump()))
    else:
        if not has_more and (under_way := steps[len(finished) :]):
            events += _text_events(under_way[0], cursor)
        wait = {"waiting_for": task.waiting_for, "note": str(task.waiting_note)}
        # With the step, a wait that reads like the last one still counts as new.
        if not has_more and poll.last_wait != (cursor.step, wait) and _still_waits(task):
            poll.last_wait = (cursor.step, wait)
            events.append(_event("waiting", cursor, wait))
        poll.last_event_id = str(cursor)
        long_polling.stream_on_change(request, id, "" if has_more else version)
    # Without X-Accel-Buffering, nginx would hold the events back until it had a buffer of them.
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return HttpResponse("".join(events), content_type=MEDIA_TYPE, headers=headers)


@connection_scope()
def read_versions(ids: Collection[UUID]) -> dict[UUID, str]:
    """Return a value for each task that changes whenever its stream has something new."""
    steps = Step.objects.filter(task=OuterRef("pk"), finished_at__isnull=False)
    reports = ProgressReport.objects.filter(task=OuterRef("pk"))
    running = Attempt.objects.filter(step__task=OuterRef("pk"), outcome=Outcome.RUNNING)
    rows = Task.objects.filter(pk__in=ids).values_list(
        "pk",
        Subquery(steps.order_by("-position").values("position")[:1]),
        Subquery(reports.order_by("-pk").values("pk")[:1]),
        Subquery(running.values(chars=Length("draft"))[:1]),
        ExpressionWrapper(Q(lease_expires_at=None), BooleanField()),
        "fence",
        "state",
    )
    return {id: digest(values) for id, *values in rows}


def _still_waits(task: Task) -> bool:
    """Whether the task was asleep when it was read, and no worker has taken it since.

    A task that has been woken keeps its `waiting_for` for a moment, and may make steps.
    """
    if not task.waiting_for or task.lease_expires_at or task.sent_at:
        return False
    return Task.objects.filter(pk=task.pk, fence=task.fence).exists()


def _steps_and_progress(
    task: Task, steps: list[Step], cursor: Cursor, has_more: bool
) -> Iterator[str]:
    """Yield their events in the order in which they happened, and move the cursor along."""
    reports = list(task.progress_reports.filter(pk__gt=cursor.report).order_by("pk"))

    def progress_up_to(position: float) -> Iterator[str]:
        while reports and reports[0].position <= position:
            report = reports.pop(0)
            cursor.report = report.pk
            numbers = {"done": _int_if_whole(report.done), "total": _int_if_whole(report.total)}
            yield _event("progress", cursor, {"text": report.text} | numbers)

    for step in steps:
        yield from progress_up_to(step.position)
        yield from _text_events(step, cursor)
        cursor.step, cursor.text, cursor.chars = step.position, 0, 0
        yield _event("step", cursor, StepOut.from_orm(step).model_dump())
    if not has_more:
        yield from progress_up_to(float("inf") if task.is_final else cursor.step + 1)


def _text_events(step: Step, cursor: Cursor) -> Iterator[str]:
    """Yield what the client has yet to get of a model's words, and move the cursor along."""
    for text, is_withdrawn in _texts_of(step)[cursor.text :]:
        if piece := text[cursor.chars :]:
            cursor.chars = len(text)
            yield _event("text", cursor, {"step": step.position, "text": piece, "withdrawn": False})
        if not is_withdrawn:
            return
        was_sent, cursor.text, cursor.chars = cursor.chars > 0, cursor.text + 1, 0
        if was_sent:
            yield _event("text", cursor, {"step": step.position, "text": "", "withdrawn": True})


def _texts_of(step: Step) -> list[tuple[str, bool]]:
    """Return the text of each attempt to ask a model, and whether it is withdrawn."""
    attempts = list(step.attempts.all()) if step.asks_a_model else []
    # The attempts were read after the step, so one may have succeeded while the step still runs.
    kept = (Outcome.RUNNING, Outcome.SUCCEEDED)
    texts = [(attempt.draft, attempt.outcome not in kept) for attempt in attempts]
    if reply := model_usage.reply_of(step):
        # A provider may put text right that it has already sent.
        draft = texts.pop()[0] if texts else ""
        texts += [] if reply.text.startswith(draft) else [(draft, True)]
        # The model is asked again after an unusable reply, so its words do not stand.
        texts.append((reply.text, bool(reply.flaws)))
    return texts


def _int_if_whole(number: float | None) -> float | None:
    return int(number) if number is not None and number.is_integer() else number


def _event(name: str, cursor: Cursor, data: dict[str, Any]) -> str:
    # As ASCII, the JSON has nothing that a client could take for the end of a line.
    text = json.dumps(replace_non_finite(data), cls=MicrosecondEncoder)
    return f"event: {name}\nid: {cursor}\ndata: {text}\n\n"
