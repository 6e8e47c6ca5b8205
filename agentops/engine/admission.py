"""The two database calls around every attempt: one starts it, and one stores its answer.

Each is one round trip to a database function, whose text is in sql/. They are sent again during
an outage, which is safe: a repeat of what has already committed changes nothing.

An admission is waited for, because the tool must not run before it has committed. An answer is
only sent, and `confirm` waits for it. On a busy worker both go through `group_commit`.
"""

import json
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from agentops.db import statements
from agentops.db.connections import retry_during_outage
from agentops.engine import group_commit, leases, retries
from agentops.engine.execution import Execution, Unwind
from agentops.engine.retries import RetryDecision
from agentops.engine.tool_threads import Answer
from agentops.guards import breakers, limits
from agentops.guards.declared_tools import OutsideTool
from agentops.guards.gate import Verdict
from agentops.guards.limits import LimitCheck, NewUse
from agentops.health import usage_totals
from agentops.sdk.tools import Tool
from agentops.tasks import audit_events
from agentops.tasks.audit_events import EventBody
from agentops.tasks.models import Step, StepStatus, Task
from audit.text import storable
from audit.text_or_message import to_column

# Writing the task's row costs as much as the rest of a step. So these calls renew the lease only
# if this share of it has passed.
LEASE_SLACK = 1 / 4
# The last column is the time from the statement's arrival to the attempt's deadline.
ADMIT = """
    SELECT *, (clock_timestamp() - statement_timestamp()) + (admitted_until - agentops_now())
    FROM agentops_admit(json_populate_record(NULL::agentops_admission, $1))
"""
RECORD = "SELECT * FROM agentops_record(json_populate_record(NULL::agentops_checkpoint, $1))"


class NotAdmitted(Exception):
    """The attempt may not start now, and nothing has been written."""


class TaskStopped(NotAdmitted):
    """The task has been paused, or has been given another ending."""


class WouldRepeat(NotAdmitted):
    """An earlier attempt of the call has had its effect, or may have."""


class Halted(NotAdmitted):
    """The kill switch is tripped."""


class PolicyChanged(NotAdmitted):
    """The gate judged by a policy that has been replaced."""


class BreakerOpen(NotAdmitted):
    """The breaker whose id is the argument is open."""


class LimitFull(NotAdmitted):
    """The limit whose name is the argument has no room."""


# By the status that `agentops_admit` returns.
ERRORS: dict[str, type[BaseException]] = {
    "fenced": Unwind,
    "stopped": TaskStopped,
    "repeat": WouldRepeat,
    "halted": Halted,
    "outdated": PolicyChanged,
    "broken": BreakerOpen,
    "full": LimitFull,
}


@dataclass(frozen=True)
class Clearance:
    """The gate's permission for one attempt, and what admission has yet to check and count."""

    # None for a compensation, which the policy has no say in.
    policy_version: int | None = None
    limit_checks: list[LimitCheck] = field(default_factory=list)
    use: NewUse | None = None
    approved_by: list[str] = field(default_factory=list)
    # Those of its approval, if it has one.
    makers: list[int] = field(default_factory=list)
    for_the_trail: EventBody = field(default_factory=dict)


@dataclass(frozen=True)
class Approved:
    """What people have allowed of a call, and who they were."""

    grounds: Collection[str] = ()
    by: Collection[str] = ()
    makers: Collection[int] = ()
    is_automatic: bool = False


NOT_REVIEWED = Approved()


@dataclass(frozen=True)
class Deadline:
    """When an attempt must have answered."""

    at: datetime
    # On this process's monotonic clock. It passes no later than `at` does.
    monotonic: float


@dataclass(frozen=True)
class Recorded:
    """What storing an answer has found out on the way."""

    retry_at: datetime | None
    breaker_has_failures: bool


def clearance_for(verdict: Verdict, approved: Approved = NOT_REVIEWED) -> Clearance:
    """Return the clearance of a call that the gate allows, or that people have approved."""
    automatic = {"auto_approved": True} if approved.is_automatic else {}
    return Clearance(
        policy_version=verdict.version.number,
        limit_checks=[
            check
            for check in verdict.limit_checks
            # An approval that names a limit lets the call pass that limit.
            if check.is_cumulative
            and not (check.limit.over == "review" and check.ground in approved.grounds)
        ],
        use=limits.new_use(verdict.version.policy, verdict.facts),
        approved_by=list(approved.by),
        makers=list(approved.makers),
        for_the_trail=verdict.for_the_trail() | automatic,
    )


def admit(
    execution: Execution, step: Step, tool: Tool[..., Any], clearance: Clearance, body: EventBody
) -> Deadline:
    """Start the step's next attempt, with its event, and return its deadline.

    Raises NotAdmitted if it may not start, and Unwind if the lease is lost.
    """
    fields = _lease_fields(execution.task) | prepare(execution, step, tool, clearance, body)
    if isinstance(tool, OutsideTool):
        # Its agent holds the lease itself while it makes the call, and cannot renew it.
        fields |= {"lease_seconds": tool.timeout, "slack_seconds": 0}
    sent_at, row = time.monotonic(), None
    if group_commit.is_busy(execution.task.pk):
        row = group_commit.admit(fields, execution.unconfirmed_checkpoint)
    execution.confirm_checkpoint()
    step.pk, deadline = _read_admission(sent_at, row) if row else _admit_alone(fields)
    step.status, step.tries = StepStatus.RUNNING, step.tries + 1
    return deadline


def admit_prepared(task: Task, fields: dict[str, Any]) -> Deadline:
    """Do what `admit` does, under the task's lease, with what `prepare` gave an earlier one."""
    return _admit_alone(_lease_fields(task) | fields)[1]


def _admit_alone(fields: dict[str, Any]) -> tuple[int, Deadline]:
    # The attempt's time counts from the try that gets through.
    sent_at, row = retry_during_outage(lambda: (time.monotonic(), statements.run(ADMIT, fields)))
    return _read_admission(sent_at, row)


def _read_admission(sent_at: float, row: Any) -> tuple[int, Deadline]:
    """Return the id of the step and the deadline of its attempt, or raise the refusal."""
    status, objector, step_id, deadline, time_left = row
    if status != "admitted":
        raise ERRORS[status](objector)
    return step_id, Deadline(deadline, sent_at + time_left.total_seconds())


def prepare(
    execution: Execution, step: Step, tool: Tool[..., Any], clearance: Clearance, body: EventBody
) -> dict[str, Any]:
    """Return all that admitting the step's next attempt takes, apart from a lease."""
    if execution.task.simulates(tool.effect):
        raise RuntimeError(f"a dry run has got as far as {tool.name}, which has an effect")
    reasoning = {"reasoning": step.reasoning, "confidence": step.confidence}
    body = body | reasoning | clearance.for_the_trail
    return {
        "planning": execution.is_planning,
        # `position` is a reserved word in SQL.
        "place": step.position,
        "call_place": next(s.position for s in reversed(execution.steps) if s.begins_a_call),
        "key_seconds": retries.key_seconds(tool, step),
        "kind": step.kind,
        "label": step.label,
        "undoes": step.undoes_id,
        "tool": step.tool,
        "effect": step.effect,
        "proposal": step.proposal,
        "input": json.dumps(step.input),
        "amount": json.dumps(step.amount),
        "key": step.idempotency_key,
        "summary": to_column(step.summary),
        "reasoning": storable(step.reasoning),
        "confidence": step.confidence,
        "edits": step.edits,
        "makers": step.makers,
        "number": step.tries + 1,
        "timeout_seconds": tool.timeout,
        "policy": clearance.policy_version,
        "breaker": breakers.name_for_tool(tool),
        "demands": [check.for_admission() for check in clearance.limit_checks] or None,
        "use": clearance.use,
        "event": audit_events.event_row(execution.task, "attempt.started", body, tool=step.tool),
    }


def record(
    execution: Execution,
    step: Step,
    tool: Tool[..., Any],
    answer: Answer,
    decision: RetryDecision,
    body: EventBody,
) -> statements.Sent:
    """Send the end of the running attempt, with its event and the step as it now stands."""
    action = f"attempt.{decision.outcome}"
    fields = _lease_fields(execution.task) | {
        "step": step.pk,
        "number": step.tries,
        "outcome": decision.outcome,
        "duration": answer.duration,
        "abandoned": answer.abandoned,
        "status": step.status,
        "in_doubt": step.in_doubt,
        "pause": decision.wait,
        "output": json.dumps(step.output),
        "error_kind": step.error_kind,
        "error": to_column(step.error),
        "faults": step.faults,
        "breaker": breakers.name_for_tool(tool),
        "event": audit_events.event_row(execution.task, action, body, tool=step.tool),
    }
    if usage := usage_totals.to_add(step):
        fields |= asdict(usage)
    is_shared = group_commit.is_busy(execution.task.pk)
    return (group_commit.Checkpoint if is_shared else statements.Sent)(RECORD, fields)


def confirm(sent: statements.Sent) -> Recorded | None:
    """Wait for what `record` has sent. Returns None if the lease is lost, and nothing is stored."""
    row: Any = retry_during_outage(sent.row)
    status, retry_at, breaker_has_failures = row
    return Recorded(retry_at, breaker_has_failures) if status == "recorded" else None


def _lease_fields(task: Task) -> dict[str, Any]:
    seconds = leases.duration().total_seconds()
    lease = {"task": task.pk, "fence": task.fence}
    return lease | {"lease_seconds": seconds, "slack_seconds": seconds * LEASE_SLACK}
