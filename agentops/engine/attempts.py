"""One attempt: admit it, call the tool, record the answer."""

import time
from copy import deepcopy
from functools import partial
from typing import Any

from django.db import connection, transaction

from agentops.engine import calling, hot_path, steps
from agentops.engine.calling import Answer, Interrupted, describe
from agentops.engine.leases import Lease, Unwind
from agentops.engine.outages import persistently
from agentops.engine.parking import park
from agentops.engine.recovery import sequel
from agentops.sdk.context import CurrentStep
from agentops.sdk.errors import Refusal
from agentops.sdk.tools import Tool
from agentops.tasks import events
from agentops.tasks.models import Attempt, Outcome, Step, Task, WaitingFor
from agentops.tasks.waking import lock, wake
from audit.text import storable


def attempt(
    lease: Lease, task: Task, tool: Tool[..., Any], step: Step, approved_by: list[str]
) -> None:
    arguments = tool.signature.decode(deepcopy(step.input))
    about = steps.context(step) | {"attempt": step.tries + 1, "approved_by": approved_by}
    claims = {"reasoning": step.reasoning, "confidence": step.confidence}
    started = about | claims | {"idempotency_key": step.idempotency_key}
    started = events.redacted(task, started)
    # No connection is held while a tool runs, whatever borrowed one since the last.
    connection.close()
    # Counted from before admission, so that it passes no later than the recorded deadline.
    give_up_at = time.monotonic() + tool.timeout
    deadline = hot_path.admit(lease, step, tool.timeout, started)
    if deadline is None:
        with lease.holding() as held:
            park(held, WaitingFor.KILL_SWITCH, f"Next: {step.summary}")
        raise Unwind

    current = CurrentStep(
        step.idempotency_key,
        step.tries,
        deadline,
        deepcopy(task.metadata),
        str(task.pk),
        step.position,
    )
    number = step.tries

    def keep_late(answer: Answer) -> None:
        persistently(partial(_keep_late, step, number, about, answer))

    answer = calling.call(tool, arguments, current, give_up_at, keep_late)
    if not _record(lease, task, tool, step, answer, about):
        if not answer.abandoned:
            keep_late(answer)
        raise Unwind


def give_up(lease: Lease, task: Task, tool: Tool[..., Any], step: Step) -> None:
    """End the attempt that an earlier holder left running."""
    answer = Answer(
        returned=False, error=Interrupted("its worker stopped answering"), abandoned=True
    )
    if not _record(lease, task, tool, step, answer, steps.context(step) | {"attempt": step.tries}):
        raise Unwind


def _record(
    lease: Lease,
    task: Task,
    tool: Tool[..., Any],
    step: Step,
    answer: Answer,
    about: dict[str, Any],
) -> bool:
    after = sequel(tool, step, answer)
    step.status, step.in_doubt, step.output = after.status, after.in_doubt, answer.output
    step.error_kind = type(answer.error).__name__ if answer.error else ""
    # As a replay will read it.
    step.error = storable(describe(answer.error)) if answer.error else ""
    body = events.redacted(task, about | _told(answer))
    return hot_path.record(lease, step, answer, after, body)


@transaction.atomic
def _keep_late(step: Step, number: int, about: dict[str, Any], answer: Answer) -> None:
    """Evidence for whoever settles the outcome. It changes no checkpoint."""
    task = lock(step.task_id)
    if answer.returned:
        outcome = Outcome.SUCCEEDED
    else:
        outcome = Outcome.FAILED if isinstance(answer.error, Refusal) else Outcome.IN_DOUBT
    Attempt.objects.filter(step=step.pk, number=number).update(
        late_outcome=outcome,
        late_output=answer.output,
        late_error=describe(answer.error) if answer.error else "",
    )
    body = about | _told(answer) | {"outcome": outcome.value}
    events.record(task, "attempt.answered_late", body, tool=step.tool)
    wake(task)


def _told(answer: Answer) -> dict[str, Any]:
    return {"error": describe(answer.error)} if answer.error else {"output": answer.output}
