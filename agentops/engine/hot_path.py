"""Calls the database functions that every step needs. Their text is in sql/."""

import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from agentops.engine.calling import Answer
from agentops.engine.clearance import Clearance
from agentops.engine.leases import Lease, Unwind, term
from agentops.engine.outages import persistently
from agentops.engine.retries import Sequel, key_seconds
from agentops.engine.turn import Turn
from agentops.guards import breakers
from agentops.guards.declared import OutsideTool
from agentops.sdk.tools import Tool
from agentops.tasks import statements
from agentops.tasks.models import Step, StepStatus
from audit import trail
from audit.text import storable

# Writing the task's row costs as much as the rest of a step, so a lease this fresh is left alone.
LEASE_SLACK = 1 / 4

# The last column is the time from the statement's arrival to the attempt's deadline.
ADMIT = """
    SELECT *, (clock_timestamp() - statement_timestamp()) + (admitted_until - agentops_now())
    FROM agentops_admit(json_populate_record(NULL::agentops_admission, $1))
"""
RECORD = "SELECT * FROM agentops_record(json_populate_record(NULL::agentops_checkpoint, $1))"


class Halted(Exception):
    """The kill switch is tripped."""


class Unwanted(Exception):
    """The task has been paused, or has been given another ending."""


class WouldRepeat(Exception):
    """An earlier attempt of the call has had its effect, or may have."""


class Outdated(Exception):
    """The gate judged by a policy that has been replaced."""


class Broken(Exception):
    """The breaker with this id is open."""


class Full(Exception):
    """The limit of this name has no room."""


VERDICTS = {"fenced": Unwind, "stopped": Unwanted, "halted": Halted, "repeat": WouldRepeat}
VERDICTS |= {"outdated": Outdated, "broken": Broken, "full": Full}


@dataclass(frozen=True)
class Deadline:
    """When an attempt must have answered."""

    at: datetime
    # On this process's monotonic clock. It passes no later than `at` does.
    monotonic: float


def admit(
    turn: Turn, step: Step, tool: Tool[..., Any], clearance: Clearance, event: trail.Row
) -> Deadline:
    """Start the step's next attempt, and return its deadline."""
    admission = _renewing(turn.lease) | {
        "planning": turn.is_planning,
        "place": step.position,
        "call_place": next(s.position for s in reversed(turn.steps) if s.begins_a_call),
        "key_seconds": key_seconds(tool, step),
        "kind": step.kind,
        "label": step.label,
        "undoes": step.undoes_id,
        "tool": step.tool,
        "effect": step.effect,
        "proposal": step.proposal,
        "input": json.dumps(step.input),
        "amount": json.dumps(step.amount),
        "key": step.idempotency_key,
        "summary": storable(step.summary),
        "reasoning": storable(step.reasoning),
        "confidence": step.confidence,
        "edits": step.edits,
        "makers": step.makers,
        "number": step.tries + 1,
        "timeout_seconds": tool.timeout,
        "policy": clearance.policy_version,
        "breaker": breakers.name_of(tool),
        "demands": [demand.for_admission() for demand in clearance.demands] or None,
        "use": clearance.use,
        "event": event,
    }
    if isinstance(tool, OutsideTool):
        # Its agent holds the lease itself while it makes the call, and cannot renew it.
        admission |= {"lease_seconds": tool.timeout, "slack_seconds": 0}
    sent_at, (verdict, objector, step_id, deadline, time_left) = _call(ADMIT, admission)
    if verdict != "admitted":
        raise VERDICTS[verdict](objector)
    step.pk, step.status, step.tries = step_id, StepStatus.RUNNING, step.tries + 1
    return Deadline(deadline, sent_at + time_left.total_seconds())


def record(
    lease: Lease, step: Step, tool: Tool[..., Any], answer: Answer, after: Sequel, event: trail.Row
) -> tuple[bool, bool]:
    """End the running attempt, and store the step as it stands.

    Returns whether the lease was still held, and whether the tool's breaker counts any failures.
    """
    checkpoint = _renewing(lease) | {
        "step": step.pk,
        "number": step.tries,
        "outcome": after.outcome,
        "duration": answer.duration,
        "abandoned": answer.abandoned,
        "status": step.status,
        "in_doubt": step.in_doubt,
        "pause": after.pause,
        "output": json.dumps(step.output),
        "error_kind": step.error_kind,
        "error": step.error,
        "faults": step.faults,
        "breaker": breakers.name_of(tool),
        "event": event,
    }
    _, (verdict, step.due_at, is_watched) = _call(RECORD, checkpoint)
    return verdict == "recorded", bool(is_watched)


def _renewing(lease: Lease) -> dict[str, Any]:
    seconds = term().total_seconds()
    held = {"task": lease.task_id, "fence": lease.fence}
    return held | {"lease_seconds": seconds, "slack_seconds": seconds * LEASE_SLACK}


def _call(statement: str, document: dict[str, Any]) -> tuple[float, Any]:
    """Returns when the try that got through was sent, and its row."""
    return persistently(lambda: (time.monotonic(), statements.run(statement, document)))
