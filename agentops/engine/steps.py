"""Filling in a step, finishing one outside an attempt, and describing one to others."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from agentops.accounts import users
from agentops.db.compiled_queries import compiled
from agentops.engine import progress
from agentops.guards import limits
from agentops.guards.models import UseOutcome
from agentops.sdk.context import CurrentStep
from agentops.sdk.errors import StepFailed, Unstorable
from agentops.sdk.run import Blocks
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Json, digest
from agentops.tasks import audit_events, errors, trace_context
from agentops.tasks.audit_events import EventBody
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import BLOCKING_ERRORS, Attempt, ErrorKind, Step, StepStatus, Task
from audit.messages import cleaned
from audit.models import Event
from audit.now import Now
from audit.redact import MASK
from audit.text import storable


@dataclass
class Call:
    """What a workflow has asked for: a first step, and one more for each fallback or escalation."""

    tool: Tool[..., Any]
    steps: list[Step]
    # What the workflow's `with` blocks around the call say.
    blocks: Blocks

    @property
    def input(self) -> dict[str, Json]:
        """The called tool's arguments. An edit of any step of the call holds for those after it."""
        source = self.steps[-1] if self.steps[-1].edits else self.steps[0]
        return self.tool.signature.taken_from(source.input)


class LostResult(Unstorable):
    """The step happened, but its result is gone, and no change of code can bring it back."""


def set_call(step: Step, tool: Tool[..., Any], input: dict[str, Json]) -> None:
    """Set what the step will run, with its summary, its amount and its idempotency key."""
    set_input(step, tool, input)
    step.effect = tool.effect
    if step.is_simulated:
        step.simulate()
    step.idempotency_key = digest([str(step.task_id), step.position, tool.name, input])[:32]


def set_input(step: Step, tool: Tool[..., Any], input: dict[str, Json]) -> None:
    """Set the step's arguments, with the summary and the amount that follow from them."""
    step.input, step.summary, step.amount = input, tool.sentence(input), None
    with suppress(Exception):  # The app's own function. The gate reports an unknown amount.
        if money := tool.amount_of(input):
            is_secret = audit_events.is_amount_secret(tool, input, money)
            step.amount = MASK if is_secret else UNTYPED.encode(money)


def save(step: Step) -> None:
    """Insert or update the step."""
    # Admission writes `created_at`, and a model's tool writes `request`. Neither is in memory.
    fields = [f.name for f in Step._meta.fields if f.name not in ("id", "created_at", "request")]
    step.save(update_fields=fields if step.pk else None)


def succeed(
    task: Task,
    step: Step,
    output: Json,
    *,
    error: str = "",
    by: Step | None = None,
    **details: Json,
) -> None:
    """Store the step's result, with an event that also has the `details`.

    An `error` says that the effect happened but its result was lost. `by` is the step whose attempt
    had the effect, if that was an earlier one of the same call.
    """
    step.output, step.error = output, error
    step.error_kind = Unstorable.__name__ if error else ""
    if step.effect != "read":
        details |= effect_identity(task, step) | how_it_was_allowed(by or step)
    _finish(task, step, StepStatus.SUCCEEDED, details | {"output": output})


def fail(task: Task, step: Step, kind: ErrorKind, message: str, **details: Json) -> None:
    """Store that the step has failed, with an event that also has the `details`."""
    step.error_kind, step.error = kind.value, cleaned(errors.of_kind(kind, message), storable)
    _finish(task, step, StepStatus.FAILED, details | {"error": step.error})


def fail_like(task: Task, step: Step, other: Step) -> None:
    """Fail the step with the error that the other already has."""
    step.error_kind, step.error = other.error_kind, other.error
    _finish(task, step, StepStatus.FAILED, {"error": step.error})


def mark_unknown(task: Task, step: Step) -> None:
    """Store that the step may or may not have happened."""
    step.status, step.in_doubt = StepStatus.UNKNOWN, True
    save(step)
    audit_events.record(task, "step.unknown", event_body(step), tool=step.tool)


def _finish(task: Task, step: Step, status: StepStatus, body: EventBody) -> None:
    step.status, step.in_doubt, step.finished_at = status, False, Now()
    save(step)
    if step.tries:
        limits.set_use_outcome(step, UseOutcome.HAPPENED if step.succeeded else UseOutcome.FREED)
    body |= {"note": str(step.note)} if step.note else {}
    audit_events.record(task, f"step.{status}", event_body(step) | body, tool=step.tool)


def event_body(step: Step) -> EventBody:
    """Return what every event about the step repeats, so that one search finds them all."""
    body = {"step": step.position, "type": str(step.kind), "input": step.input}
    if step.effect != "read":
        # This also tells `audit_events.redacted` to keep the arguments readable.
        body["effect"] = step.effect
        # A compensation's sentence is made from another step, which may have other secrets.
        body |= (
            {"undoes": step.undoes.idempotency_key} if step.undoes else {"summary": step.summary}
        )
    body |= {"evidence": step.evidence} if step.evidence else {}
    return body | ({"amount": step.amount} if step.amount else {})


def effect_identity(task: Task, step: Step, more_makers: Iterable[int] = ()) -> EventBody:
    """Return what an auditor needs to match the step with another system's records."""
    body: EventBody = {"effect": step.effect, "idempotency_key": step.idempotency_key}
    if step.effect != "read":
        body["makers"] = names_of([*task.makers, *step.makers, *more_makers])
    return body


def names_of(user_ids: Iterable[int]) -> list[Json]:
    """Return the names of these users, each once."""
    return [users.name_of(id) for id in sorted(set(user_ids))]


def how_it_was_allowed(step: Step) -> EventBody:
    """Return who made and who allowed the step's latest attempt, as its event says."""
    if not step.tries:
        return {}
    body = next(iter(_latest_start(step.task_id)), {})
    if body.get("step") != step.position:
        # A task has one step in flight, so only the attempts of its fallbacks can have come since.
        since = Attempt.objects.filter(step__task=step.task_id, step__position__gt=step.position)
        body = _starts(step.task_id)[since.count() :].first() or {}
    kept = ("makers", "approved_by", "policy_version")
    return {name: body[name] for name in kept if name in body}


def _starts(task_id: UUID) -> QuerySet[Event, EventBody]:
    """Return the body of each event with which an attempt started, the latest first."""
    started = Event.objects.filter(task=task_id, action="attempt.started")
    return started.order_by("-pk").values_list("body", flat=True)


@compiled
def _latest_start(task_id: UUID) -> QuerySet[Event, EventBody]:
    return _starts(task_id)[:1]


def current_step(task: Task, step: Step, attempt: int, deadline: datetime) -> CurrentStep:
    """Return what `agentops.current_step()` gives inside this attempt."""
    key, metadata = step.idempotency_key, deepcopy(task.metadata)
    report = partial(progress.report, task, step.position)
    # A hook runs between attempts, and the next one may never start. So its spans are the step's.
    is_attempt = step.status == StepStatus.RUNNING
    span = trace_context.traceparent(task, step.position, attempt if is_attempt else None)
    return CurrentStep(key, attempt, deadline, metadata, str(task.pk), step.position, report, span)


def error_for_workflow(call_steps: list[Step]) -> Exception:
    """Return the exception that the workflow gets for a call whose last step has an error."""
    first, last = call_steps[0], call_steps[-1]
    if last.succeeded:
        return LostResult(last.error)
    message = ErrorText.CALL_FAILED(tool=last.tool, error=last.error)
    if last.tool != first.tool:
        first_message = ErrorText.CALL_FAILED(tool=first.tool, error=first.error)
        message = ErrorText.FALLBACK_FAILED_TOO(first=first_message, last=message)
    # A step that a reviewer has turned down keeps their comment as its output.
    comment = (last.output or "") if last.was_blocked else ""
    return BLOCKING_ERRORS.get(last.error_kind, StepFailed)(
        message, tool=first.tool, kind=last.error_kind, position=first.position, comment=comment
    )
