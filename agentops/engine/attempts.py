"""Runs one attempt of a step.

1. `admission.admit` commits that the attempt has started, so that a crash cannot hide it.
2. `tool_threads.call` calls the tool, and waits for its answer or its timeout.
3. `retries.decide_retry` says what the answer means for the step.
4. `admission.record` commits that. For a success, this is the step's checkpoint, and the workflow
   goes on while the database stores it. `Execution.confirm_checkpoint` says until when.

An answer that comes after the attempt was given up is kept as evidence, and changes no checkpoint.
"""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction

from agentops.db.connections import retry_during_outage
from agentops.db.statements import Sent
from agentops.engine import admission, retries, steps, tool_threads
from agentops.engine.admission import Clearance
from agentops.engine.batches import dispatch
from agentops.engine.execution import Execution, Unwind, park
from agentops.engine.tool_threads import Answer, Invocation
from agentops.guards import breakers, limits
from agentops.sdk.errors import Interrupted, describe_error
from agentops.sdk.retry import Fault, Retry
from agentops.sdk.tools import Tool
from agentops.tasks import audit_events, errors
from agentops.tasks.audit_events import EventBody
from agentops.tasks.call_states import CallState
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import (
    BLOCKING_ERRORS,
    Attempt,
    Outcome,
    Step,
    Task,
    WaitingFor,
    lock_task,
)
from agentops.tasks.queue import wake
from agentops.tasks.wording import WaitingNote
from audit.messages import cleaned
from audit.now import now
from audit.text import storable

logger = logging.getLogger(__name__)

# A step whose latest attempts ended like this may be what kills its workers.
SUSPECT_FAULTS = [Fault.INTERRUPTED] * 2
RECHECK_SUSPECT = timedelta(seconds=1)

_running_a_suspect = threading.Lock()


def run_attempt(
    execution: Execution,
    tool: Tool[..., Any],
    step: Step,
    retry: Retry | None,
    clearance: Clearance,
) -> None:
    """Run one attempt: admit it, call the tool and store the answer.

    Raises `admission.NotAdmitted` if the attempt may not start, and Unwind if the lease is lost.
    """
    arguments = tool.signature.decode(deepcopy(step.input))
    encode = tool.signature.encode_result
    invocation = Invocation(tool.name, tool.fn, arguments, tool.timeout, encode)
    number = step.tries + 1
    body = next_event_body(execution.task, step, clearance)

    def on_late(answer: Answer) -> None:
        retry_during_outage(partial(record_late_answer, step, number, body, answer))

    with _one_suspect_at_a_time(execution, step):
        deadline = admission.admit(execution, step, tool, clearance, body)
        current_step = steps.current_step(execution.task, step, number, deadline.at)
        answer = tool_threads.call(invocation, current_step, deadline.monotonic, on_late)
        sent = _record(execution, tool, step, retry, answer, body)

        def confirm() -> bool:
            is_stored = _confirm(execution, tool, step, sent)
            if not (is_stored or answer.abandoned):
                # Another worker has the task by now, so the answer can only be evidence.
                on_late(answer)
            return is_stored

        if step.succeeded and sent.has_left and not execution.task.ending:
            execution.confirm_later(sent, confirm)
        elif not confirm():
            raise Unwind


def _record(
    execution: Execution,
    tool: Tool[..., Any],
    step: Step,
    retry: Retry | None,
    answer: Answer,
    body: EventBody,
) -> Sent:
    """Apply the answer of the running attempt to the step, and send that to the database."""
    if step.effect == "read" and answer.error:
        # A read has nothing but its result, so without one it has failed.
        answer = replace(answer, returned=False)
    decision = retries.decide_retry(tool, step, retry, answer)
    step.status, step.in_doubt, step.faults = decision.status, decision.in_doubt, decision.faults
    step.output, step.due_at = answer.output, None
    step.error_kind = _error_kind(answer.error) if answer.error else ""
    # As a replay will read it.
    step.error = cleaned(errors.describe(answer.error), storable) if answer.error else ""
    return admission.record(execution, step, tool, answer, decision, body | _body_of(answer))


def _confirm(execution: Execution, tool: Tool[..., Any], step: Step, sent: Sent) -> bool:
    """Wait until the answer is stored. Returns False if the lease has been lost."""
    if (recorded := admission.confirm(sent)) is None:
        return False
    step.due_at = recorded.retry_at
    # A success matters to the tool's breaker only if that is counting failures.
    if recorded.breaker_has_failures or not step.succeeded:
        breakers.count_attempt(execution.task, tool, step, recorded.breaker_has_failures)
    return True


def abandon(execution: Execution, tool: Tool[..., Any], step: Step, retry: Retry | None) -> None:
    """End the attempt that a worker left running when it went silent."""
    answer = Answer(False, error=Interrupted(ErrorText.WORKER_WENT_SILENT()), abandoned=True)
    end_earlier_attempt(execution, tool, step, retry, answer)


def end_earlier_attempt(
    execution: Execution, tool: Tool[..., Any], step: Step, retry: Retry | None, answer: Answer
) -> None:
    """Store the answer of an attempt that an earlier execution started."""
    body = event_body(execution.task, step, step.tries)
    if not _confirm(execution, tool, step, _record(execution, tool, step, retry, answer, body)):
        raise Unwind


@transaction.atomic
def record_late_answer(step: Step, number: int, body: EventBody, answer: Answer) -> None:
    """Keep an answer that came after its attempt was given up, for whoever decides the outcome."""
    task = lock_task(step.task_id)
    outcome = retries.outcome_of(step, answer)
    attempt = Attempt.objects.filter(step=step.pk, number=number)
    attempt.update(
        late_outcome=outcome,
        late_output=answer.output,
        late_error=describe_error(answer.error) if answer.error else "",
    )
    body = body | _body_of(answer) | {"outcome": outcome.value}
    audit_events.record(task, "attempt.answered_late", body, tool=step.tool)
    if not Attempt.objects.filter(step=step.pk, outcome=Outcome.RUNNING).exists():
        limits.mark_not_running(step)
    if answer.returned and attempt.filter(ruled_out=True).exists():
        audit_events.record(task, "step.contradicted", body, tool=step.tool)
        limits.count_again(step)
        dispatch.note_call_state(task.pk, CallState.PERMANENT)
        logger.critical("%s of %s was settled as not done, and has now succeeded.", step, task)
    wake(task)


def next_event_body(task: Task, step: Step, clearance: Clearance) -> EventBody:
    """Return what all events of the step's next attempt say about it."""
    allowed = {"approved_by": clearance.approved_by, "policy_version": clearance.policy_version}
    return _common_body(task, step, step.tries + 1, clearance.makers) | allowed


def event_body(task: Task, step: Step, number: int) -> EventBody:
    """Return what all events of an attempt that has already started say about it."""
    allowed = steps.how_it_was_allowed(step) if step.effect != "read" else {}
    return _common_body(task, step, number) | allowed


def _common_body(task: Task, step: Step, number: int, makers: Iterable[int] = ()) -> EventBody:
    return steps.event_body(step) | steps.effect_identity(task, step, makers) | {"attempt": number}


def _body_of(answer: Answer) -> EventBody:
    body: EventBody
    body = {"error": errors.describe(answer.error)} if answer.error else {"output": answer.output}
    if answer.duration is not None:
        body["duration_ms"] = round(answer.duration.total_seconds() * 1000, 3)
    return body


def _error_kind(error: BaseException) -> str:
    # A tool's own class named `Rejected` must not pass for a reviewer's decision.
    name = type(error).__name__
    return f"{type(error).__module__}.{name}" if name in BLOCKING_ERRORS else name


@contextmanager
def _one_suspect_at_a_time(execution: Execution, step: Step) -> Iterator[None]:
    """Run the steps that keep losing their workers one by one.

    One of them may be the cause, and it must not take the others down with it each time.
    """
    if step.faults[-len(SUSPECT_FAULTS) :] != SUSPECT_FAULTS:
        yield
        return
    if not _running_a_suspect.acquire(blocking=False):
        with execution.lock_task() as task:
            note = WaitingNote.LOST_ITS_WORKER_TWICE(tool=step.tool)
            park(task, WaitingFor.TIMER, note, until=now() + RECHECK_SUSPECT)
    try:
        yield
    finally:
        _running_a_suspect.release()
