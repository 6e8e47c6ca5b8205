"""The routes that submit tasks and read them, their steps and their calls.

`task_actions` has the others.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status

from agentops.accounts.callers import Permission
from agentops.agents import recorded_requests
from agentops.api import long_polling
from agentops.api.auth import Request
from agentops.api.long_polling import Wait
from agentops.api.schemas import Body, CallDescriptionOut, IdempotencyKey, Listing, Paging
from agentops.api.task_watcher import version_of
from agentops.db.pagination import Page
from agentops.sdk.values import Json
from agentops.sdk.values.tags import untagged, unwrapped
from agentops.tasks import call_descriptions, family, hosts, model_usage, selectors
from agentops.tasks.call_states import CallState, totals
from agentops.tasks.models import (
    LARGE_FIELDS,
    Attempt,
    Ending,
    State,
    Step,
    StepKind,
    StepStatus,
    Task,
    WaitingFor,
)
from agentops.tasks.submit import submit
from audit.models import Event
from audit.text import folded

router = Router(tags=["tasks"])

# The trail's events for a task that puts something new before a person.
ACTIONS_THAT_ASK = ["approval.requested", "approval.revised"]


class Submission(Body):
    input: dict[str, Any] | None = None
    on_behalf_of: str | None = None
    priority: int = 0
    metadata: dict[str, Any] | None = None


class TaskIn(Submission):
    workflow: str
    conversation: str | None = None


class UsageOut(Schema):
    input_tokens: int
    output_tokens: int
    cost: Decimal = Field(description="In US dollars, without the replies that have no price")
    unpriced: int


class TaskOut(Schema):
    id: UUID
    workflow: str
    team: str | None
    title: str | None
    version: str = Field(description="Give it as `since`, to wait for the next change")
    state: State
    waiting_for: WaitingFor | None
    waiting_note: str | None
    input: Json
    metadata: Json
    priority: int
    submitted_by: str | None = Field(None, validation_alias="submitted_by.username")
    on_behalf_of: str | None = Field(None, validation_alias="on_behalf_of.username")
    result: Json
    error: str | None
    degraded: bool
    report: Json
    usage: UsageOut | None
    paused: bool
    ending: Ending | None
    parent: UUID | None = Field(None, validation_alias="parent_id")
    line: int | None = Field(None, validation_alias="line_number")
    rerun_of: UUID | None = Field(None, validation_alias="copied_from_id")
    dry_run: bool = Field(validation_alias="is_dry_run")
    from_step: int | None
    continues: UUID | None = Field(None, validation_alias="continues_id")
    continued_as: UUID | None = Field(
        None,
        validation_alias="continued_as_id",
        description="If it is set, the task has completed with no result, and this one follows it",
    )
    chain: UUID | None = Field(description="The first of the tasks that continue one another")
    conversation: str | None
    turn: int | None = Field(None, validation_alias="turn_number")
    pruned_at: datetime | None
    created_at: datetime
    finished_at: datetime | None

    resolve_team = staticmethod(lambda task: task.team or None)
    resolve_title = staticmethod(lambda task: task.title or None)
    resolve_version = staticmethod(lambda task: version_of(task))
    resolve_input = staticmethod(lambda task: unwrapped(task.input))
    resolve_result = staticmethod(lambda task: untagged(task.result))
    resolve_waiting_for = staticmethod(lambda task: task.waiting_for or None)
    resolve_error = staticmethod(lambda task: task.error or None)
    resolve_degraded = staticmethod(lambda task: bool(task.degraded))
    resolve_usage = staticmethod(lambda task: model_usage.total_for_task(task))
    resolve_conversation = staticmethod(lambda task: task.conversation or None)
    resolve_paused = staticmethod(lambda task: bool(task.pause))
    resolve_ending = staticmethod(lambda task: task.ending or None)

    @staticmethod
    def resolve_waiting_note(task: Task) -> str | None:
        unserved = hosts.why_task_is_unserved(task)
        return f"{task.waiting_note}. {unserved}" if unserved else task.waiting_note or None


class AttemptOut(Schema):
    number: int
    outcome: str
    worker: str
    started_at: datetime
    deadline: datetime
    duration: float | None
    error: str | None
    late: Json

    resolve_error = staticmethod(lambda attempt: attempt.error or None)

    @staticmethod
    def resolve_duration(attempt: Attempt) -> float | None:
        return None if attempt.duration is None else attempt.duration.total_seconds()

    @staticmethod
    def resolve_late(attempt: Attempt) -> Json:
        if not attempt.late_outcome:
            return None
        return {
            "outcome": attempt.late_outcome,
            "output": untagged(attempt.late_output),
            "error": attempt.late_error or None,
        }


class StepOut(Schema):
    position: int
    kind: StepKind
    tool: str
    effect: str
    summary: str
    status: StepStatus
    simulated: bool = Field(
        validation_alias="is_simulated", description="True if a dry run has not made it"
    )
    input: Json
    output: Json
    error: str | None
    note: str | None
    reasoning: str | None
    confidence: float | None
    usage: UsageOut | None
    idempotency_key: str
    duration: float
    attempts: list[AttemptOut]
    created_at: datetime
    finished_at: datetime | None

    resolve_input = staticmethod(lambda step: unwrapped(step.input))
    resolve_output = staticmethod(lambda step: untagged(step.output))
    resolve_error = staticmethod(lambda step: step.error or None)
    resolve_reasoning = staticmethod(lambda step: step.reasoning or None)
    resolve_usage = staticmethod(lambda step: model_usage.total_for_steps([step]))
    resolve_note = staticmethod(lambda step: step.note or None)
    resolve_duration = staticmethod(lambda step: step.duration.total_seconds())


class ProposalOut(Schema):
    id: str
    tool: str
    args: Json


class MessageOut(Schema):
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[ProposalOut]
    answers: str = Field(description="The id of the call whose result it is, if it is one")


class ModelRequestOut(Schema):
    version: str = Field(validation_alias="setup.version")
    model: str = Field(validation_alias="setup.model")
    settings: Json = Field(validation_alias="setup.settings")
    instructions: str
    tools: Json = Field(validation_alias="setup.tools")
    messages: list[MessageOut]
    turns_left_out: int
    exact: bool = Field(
        validation_alias="is_exact", description="False if the messages differ from those sent"
    )


class TotalOut(Schema):
    state: CallState
    count: int
    amounts: list[str]


class TaskCallsOut(Schema):
    items: list[CallDescriptionOut]
    totals: list[TotalOut]
    complete: bool = Field(description="False if earlier calls are left out, of the totals too")


@router.post("", response={201: TaskOut})
def create_task(
    request: Request, payload: TaskIn, idempotency_key: IdempotencyKey = ""
) -> Status[Task]:
    input, conversation = payload.input or {}, payload.conversation or ""
    return submit_task(request, payload.workflow, input, payload, idempotency_key, conversation)


@router.get("", response=Listing[TaskOut])
def list_tasks(
    request: Request,
    paging: Query[Paging],
    state: State | None = None,
    workflow: str | None = None,
    parent: UUID | None = None,
    conversation: str | None = None,
    team: str = "",
    dry_run_of: UUID | None = None,
) -> Page[Task]:
    given = {"state": state, "workflow": workflow, "parent": parent, "conversation": conversation}
    given["team"] = folded(team).strip()
    filters = {name: value for name, value in given.items() if value}
    # A program that counts completed tasks must not count dry runs, so they have to be asked for.
    tasks = selectors.visible_tasks(request.auth).filter(**filters, dry_run_of=dry_run_of)
    # A batch is one task here. Its lines are listed under their parent.
    tasks = tasks if parent else tasks.filter(line_number=None)
    tasks = tasks.prefetch_related(model_usage.prefetch_model_steps())
    return paging.page_of(tasks, "-created_at", [*LARGE_FIELDS, "metadata"])


@router.get("/{uuid:id}", response=TaskOut)
def get_task(
    request: Request, id: UUID, wait: Wait = 0, since: str = "", follow: bool = False
) -> Task:
    """With `wait`, answers early once the task is final or asks a person something new.

    With `since` too, it answers as soon as the task's `version` is another than that. With
    `follow`, it is about the latest task of the chain, if this one has continued as new.
    """
    tasks = selectors.visible_tasks(request.auth).prefetch_related(
        model_usage.prefetch_model_steps()
    )

    def read() -> Task:
        task = get_object_or_404(tasks, pk=id)
        while follow and task.continued_as_id:
            task = tasks.get(pk=family.current_id(task))
        return task

    task = read()
    if wait and not since and _has_asked_again(task.pk, long_polling.state_of(request)):
        # Read it again, because it may have asked just after the read above.
        return read()
    if not task.is_final and since in ("", version_of(task)):
        long_polling.repeat_on_change(request, task, wait)
    return task


@router.get("/{uuid:id}/steps", response=Listing[StepOut])
def list_steps(request: Request, id: UUID, paging: Query[Paging]) -> Page[Step]:
    steps = get_visible_task(request, id).steps.prefetch_related("attempts")
    return paging.page_of(steps, "position", ["input", "output"])


@router.get("/{uuid:id}/steps/{int:position}/request", response=ModelRequestOut)
def get_request(request: Request, id: UUID, position: int) -> recorded_requests.WholeRequest:
    """What the model was sent at this step. It is for staff, since it has the instructions."""
    task = get_visible_task(request, id)
    request.auth.require(Permission.READ_ALL)
    return recorded_requests.whole_request(task, position)


@router.get("/{uuid:id}/calls", response=TaskCallsOut)
def list_calls(request: Request, id: UUID) -> dict[str, object]:
    """Where each call with an effect stands, of the task and of its descendants."""
    found = call_descriptions.of_family(get_visible_task(request, id))
    return {"items": found.calls, "totals": totals(found.calls), "complete": found.is_complete}


def get_visible_task(request: Request, id: UUID) -> Task:
    """Return the task. Raises Http404 if there is none, or if the caller may not see it."""
    return get_object_or_404(selectors.visible_tasks(request.auth), pk=id)


def submit_task(
    request: Request,
    workflow: str,
    input: Json,
    payload: Submission,
    idempotency_key: str,
    conversation: str = "",
) -> Status[Task]:
    """Submit a task with the body's options, and answer 201 with it."""
    task = submit(
        request.auth,
        workflow,
        input,
        on_behalf_of=payload.on_behalf_of,
        priority=payload.priority,
        metadata=payload.metadata,
        idempotency_key=idempotency_key,
        conversation=conversation,
        traceparent=request.headers.get("traceparent", ""),
    )
    return Status(201, get_visible_task(request, task.pk))


def _has_asked_again(id: UUID, poll: long_polling.PollState) -> bool:
    """Return whether the task has asked a person since the poll began.

    The first call for a poll stores the count in it, for the later ones to compare with.
    """
    times_asked = Event.objects.filter(task=id, action__in=ACTIONS_THAT_ASK).count()
    if not poll.times_asked:
        poll.times_asked[id] = times_asked
    # A task that the poll has followed since then had not asked at all.
    return times_asked > poll.times_asked.get(id, 0)
