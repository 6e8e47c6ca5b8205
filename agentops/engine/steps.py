"""Making a step, and the changes to one that no attempt makes."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any

from agentops.accounts import users
from agentops.guards import uses
from agentops.guards.models import Fate
from agentops.sdk.context import CurrentStep
from agentops.sdk.errors import (
    Denied,
    Expired,
    LoopDetected,
    Rejected,
    SentBack,
    StepFailed,
    Unstorable,
)
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Json, digest
from agentops.tasks import events
from agentops.tasks.models import Attempt, Step, StepStatus, Task
from audit.models import Event
from audit.now import Now
from audit.redact import MASK
from audit.text import storable

CHECK_FAILED = "CheckFailed"
# The call was turned down, so doing it by another route would get round that.
REFUSALS = {kind.__name__: kind for kind in (Rejected, SentBack, Denied, Expired, LoopDetected)}


class LostResult(Unstorable):
    """The step happened, but its result is gone, and no change of code can bring it back."""


def aim(step: Step, tool: Tool[..., Any], input: dict[str, Json]) -> None:
    """Set what will run, with everything that follows from it."""
    set_input(step, tool, input)
    step.effect = tool.effect
    step.idempotency_key = digest([str(step.task_id), step.position, tool.name, input])[:32]


def set_input(step: Step, tool: Tool[..., Any], input: dict[str, Json]) -> None:
    step.input, step.summary, step.amount = input, tool.sentence(input), None
    with suppress(Exception):  # The app's own function. The gate says so.
        if money := tool.amount_of(input):
            is_secret = events.is_amount_secret(tool, input, money)
            step.amount = MASK if is_secret else UNTYPED.encode(money)


def context(step: Step) -> dict[str, Json]:
    """Every event about a step repeats this, so that one search finds them all."""
    about = {"step": step.position, "type": str(step.kind), "input": step.input}
    if step.effect != "read":
        # This also tells `events.redacted` to keep the arguments readable.
        about["effect"] = step.effect
    return about | ({"amount": step.amount} if step.amount else {})


def identity(task: Task, step: Step, more_makers: Iterable[int] = ()) -> dict[str, Json]:
    """What an effect is reconciled by."""
    found: dict[str, Json] = {"effect": step.effect, "idempotency_key": step.idempotency_key}
    if step.effect != "read":
        makers = {*task.makers, *step.makers, *more_makers}
        found["makers"] = [users.name_of(id) for id in sorted(makers)]
    return found | ({"undoes": step.undoes.idempotency_key} if step.undoes else {})


def current(task: Task, step: Step, attempt: int, deadline: datetime) -> CurrentStep:
    key, metadata = step.idempotency_key, deepcopy(task.metadata)
    return CurrentStep(key, attempt, deadline, metadata, str(task.pk), step.position)


def tried(step: Step) -> list[str]:
    return [f"Attempt {each.number} ended with {each.error}" for each in step.attempts.all()]


def was_refused(step: Step) -> bool:
    return step.error_kind in REFUSALS


def failure(call: list[Step]) -> Exception:
    """What the workflow is told of a call whose last step has an error."""
    first, last = call[0], call[-1]
    if last.succeeded:
        return LostResult(last.error)
    raised = REFUSALS.get(last.error_kind, StepFailed)
    message = f"{last.tool}: {last.error}"
    if last.tool != first.tool:
        message = f"{first.tool}: {first.error}; then {message}"
    comment = last.output or "" if was_refused(last) else ""
    return raised(
        message, tool=first.tool, kind=last.error_kind, position=first.position, comment=comment
    )


def save(step: Step) -> None:
    # A step that the hot path made has no `created_at` in memory.
    fields = [f.name for f in Step._meta.fields if f.name not in ("id", "created_at")]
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
    """Store the step's result. An `error` says that the result was lost.

    `by` is the step whose attempt had the effect, if that was an earlier one of the same call.
    """
    step.output, step.error_kind, step.error = output, error.partition(":")[0], error
    if step.effect != "read":
        details |= identity(task, step) | as_admitted(by or step)
    _finish(task, step, StepStatus.SUCCEEDED, details | {"output": output})


def fail(task: Task, step: Step, kind: str, message: str, **details: Json) -> None:
    step.error_kind, step.error = kind, storable(f"{kind}: {message}")
    _finish(task, step, StepStatus.FAILED, details | {"error": step.error})


def fail_as(task: Task, step: Step, other: Step) -> None:
    """Fail with the error that a step already has."""
    step.error_kind, step.error = other.error_kind, other.error
    _finish(task, step, StepStatus.FAILED, {"error": step.error})


def doubt(task: Task, step: Step) -> None:
    step.status, step.in_doubt = StepStatus.UNKNOWN, True
    save(step)
    events.record(task, "step.unknown", context(step), tool=step.tool)


def as_admitted(step: Step) -> dict[str, Json]:
    """Who made and who allowed the step's latest attempt, as its event says."""
    if not step.tries:
        return {}
    started = Event.objects.filter(task=step.task_id, action="attempt.started").order_by("-pk")
    # A task has one step in flight, so only the attempts of its fallbacks can have come since.
    since = Attempt.objects.filter(step__task=step.task_id, step__position__gt=step.position)
    body = started.values_list("body", flat=True)[since.count() :].first() or {}
    return {
        name: body[name] for name in ("makers", "approved_by", "policy_version") if name in body
    }


def _finish(task: Task, step: Step, status: StepStatus, body: dict[str, Json]) -> None:
    step.status, step.in_doubt, step.finished_at = status, False, Now()
    save(step)
    if step.tries:
        uses.settle(step, Fate.HAPPENED if step.succeeded else Fate.FREED)
    body |= {"note": step.note} if step.note else {}
    events.record(task, f"step.{status}", context(step) | body, tool=step.tool)
