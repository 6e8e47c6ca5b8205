"""One attempt: admit it, call the tool, record the answer."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import connection, transaction

from agentops.engine import calling, hot_path, steps
from agentops.engine.calling import Answer
from agentops.engine.clearance import Clearance
from agentops.engine.leases import Unwind
from agentops.engine.outages import persistently
from agentops.engine.retries import sequel
from agentops.engine.turn import Turn
from agentops.guards import failures, uses
from agentops.sdk.errors import Interrupted, Refusal, describe
from agentops.sdk.faults import Fault
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.tasks import events
from agentops.tasks.models import Attempt, Outcome, Step, Task, WaitingFor
from agentops.tasks.waking import lock, wake
from audit import trail
from audit.now import now
from audit.text import storable

logger = logging.getLogger(__name__)

SUSPECT_AFTER = [Fault.INTERRUPTED] * 2
RECHECK_SUSPECT = timedelta(seconds=1)
_suspect = threading.Lock()


def attempt(
    turn: Turn, tool: Tool[..., Any], step: Step, retry: Retry | None, clearance: Clearance
) -> None:
    """Run one attempt: admit it, call the tool and store the answer. Raises what `admit` does."""
    arguments = tool.signature.decode(deepcopy(step.input))
    job = calling.Job(tool.name, tool.fn, arguments, tool.timeout, tool.signature.encode_result)
    number = step.tries + 1
    about = cleared(turn.task, step, clearance)

    def on_late(answer: Answer) -> None:
        persistently(partial(keep_late, step, number, about, answer))

    with _alone_if_suspect(turn, step):
        # No connection is held while a tool runs, whatever borrowed one since the last.
        connection.close()
        deadline = admit(turn, tool, step, clearance, about)
        current = steps.current(turn.task, step, number, deadline.at)
        answer = calling.call(job, current, deadline.monotonic, on_late)
        if not _record(turn, tool, step, retry, answer, about):
            if not answer.abandoned:
                on_late(answer)
            raise Unwind


def admit(
    turn: Turn, tool: Tool[..., Any], step: Step, clearance: Clearance, about: dict[str, Any]
) -> hot_path.Deadline:
    """Start the next attempt. Raises `hot_path.WouldRepeat`, `Outdated`, `Broken` or `Full`."""
    claims = {"reasoning": step.reasoning, "confidence": step.confidence}
    started = _event(turn.task, step, "started", about | claims | clearance.for_the_trail)
    try:
        return hot_path.admit(turn, step, tool, clearance, started)
    except hot_path.Halted:
        turn.park(WaitingFor.KILL_SWITCH, f"Next: {step.summary}")
    except hot_path.Unwanted:
        turn.requeue()


def give_up(turn: Turn, tool: Tool[..., Any], step: Step, retry: Retry | None) -> None:
    """End the attempt that an earlier holder left running."""
    answer = Answer(False, error=Interrupted("its worker stopped answering"), abandoned=True)
    end(turn, tool, step, retry, answer)


def end(turn: Turn, tool: Tool[..., Any], step: Step, retry: Retry | None, answer: Answer) -> None:
    """Record the answer of an attempt that was admitted in an earlier turn."""
    if not _record(turn, tool, step, retry, answer, admitted(turn.task, step, step.tries)):
        raise Unwind


def cleared(task: Task, step: Step, clearance: Clearance) -> dict[str, Any]:
    """What the events of the step's next attempt say of it."""
    leave = {"approved_by": clearance.approved_by, "policy_version": clearance.policy_version}
    return _about(task, step, step.tries + 1, clearance.makers) | leave


def admitted(task: Task, step: Step, number: int) -> dict[str, Any]:
    """The same for one that has started."""
    return _about(task, step, number) | (steps.as_admitted(step) if step.effect != "read" else {})


@contextmanager
def _alone_if_suspect(turn: Turn, step: Step) -> Iterator[None]:
    """One of the steps that keep losing their workers may be why. It must not take the rest."""
    if step.faults[-len(SUSPECT_AFTER) :] != SUSPECT_AFTER:
        yield
        return
    if not _suspect.acquire(blocking=False):
        note = f"{step.tool} has lost its worker twice, so it waits its turn among such steps."
        turn.park(WaitingFor.TIMER, note, now() + RECHECK_SUSPECT)
    try:
        yield
    finally:
        _suspect.release()


def _record(
    turn: Turn,
    tool: Tool[..., Any],
    step: Step,
    retry: Retry | None,
    answer: Answer,
    about: dict[str, Any],
) -> bool:
    if step.effect == "read" and answer.error:
        # A read has nothing but its result, so without one it has failed.
        answer = replace(answer, returned=False)
    after = sequel(tool, step, retry, answer)
    step.status, step.in_doubt, step.faults = after.status, after.in_doubt, after.faults
    step.output = answer.output
    step.error_kind = _kind(answer.error) if answer.error else ""
    # As a replay will read it.
    step.error = storable(describe(answer.error)) if answer.error else ""
    event = _event(turn.task, step, after.outcome, about | _told(answer))
    is_recorded, is_watched = hot_path.record(turn.lease, step, tool, answer, after, event)
    if is_recorded:
        failures.count_attempt(turn.task, tool, step, is_watched)
        connection.close()
    return is_recorded


def _kind(error: BaseException) -> str:
    # A tool's own class of this name must not pass for a decision of the engine's.
    name = type(error).__name__
    return f"{type(error).__module__}.{name}" if name in steps.REFUSALS else name


@transaction.atomic
def keep_late(step: Step, number: int, about: dict[str, Any], answer: Answer) -> None:
    """Evidence for whoever settles the outcome. It changes no checkpoint."""
    task = lock(step.task_id)
    if answer.returned:
        outcome = Outcome.SUCCEEDED
    else:
        outcome = Outcome.FAILED if isinstance(answer.error, Refusal) else Outcome.IN_DOUBT
    late = Attempt.objects.filter(step=step.pk, number=number)
    late.update(
        late_outcome=outcome,
        late_output=answer.output,
        late_error=describe(answer.error) if answer.error else "",
    )
    body = about | _told(answer) | {"outcome": outcome.value}
    events.record(task, "attempt.answered_late", body, tool=step.tool)
    if not Attempt.objects.filter(step=step.pk, outcome=Outcome.RUNNING).exists():
        uses.end_attempt(step)
    if answer.returned and late.filter(ruled_out=True).exists():
        events.record(task, "step.contradicted", body, tool=step.tool)
        uses.count_again(step)
        logger.critical("%s of %s was settled as not done, and has now succeeded.", step, task)
    wake(task)


def _about(task: Task, step: Step, number: int, makers: Iterable[int] = ()) -> dict[str, Any]:
    return steps.context(step) | steps.identity(task, step, makers) | {"attempt": number}


def _told(answer: Answer) -> dict[str, Any]:
    told: dict[str, Any] = (
        {"error": describe(answer.error)} if answer.error else {"output": answer.output}
    )
    if answer.duration is not None:
        told["duration_ms"] = round(answer.duration.total_seconds() * 1000, 3)
    return told


def _event(task: Task, step: Step, verb: str, body: dict[str, Any]) -> trail.Row:
    return events.row(task, f"attempt.{verb}", body, tool=step.tool)
