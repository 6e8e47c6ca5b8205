"""Proposing a call, claiming its go-ahead, and reporting what came of it.

Each request takes the task's turn itself, which spares an allowed call the trip to a worker.
"""

import secrets
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import OperationalError

from agentops.accounts.callers import Caller, Permission
from agentops.agents.outside import call_status
from agentops.agents.outside.call_status import OutsideCall, Status
from agentops.agents.outside.workflow import outside_workflow
from agentops.engine import attempts, leases, worker
from agentops.engine.execution import Execution
from agentops.engine.outside_requests import ClaimRequest, ReportRequest
from agentops.exceptions import Conflict
from agentops.guards.declared_tools import OutsideTool
from agentops.guards.policy import versions
from agentops.sdk import mcp_config, registration, registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.values import Json, digest
from agentops.tasks.models import Attempt, Outcome, Task
from agentops.tasks.submit import submit, submitter_for
from audit.now import Now, now

# A worker's turn with an outside call takes milliseconds.
MAX_WAIT_FOR_LEASE_SECONDS = 3


@dataclass(frozen=True)
class GoAhead:
    attempt: int
    idempotency_key: str
    deadline: datetime


def propose(
    caller: Caller,
    tool: str,
    args: dict[str, Json],
    *,
    conversation: str = "",
    because: str = "",
    confidence: float | None = None,
    claimant: str = "",
    **submission: Any,
) -> tuple[OutsideCall, GoAhead | None]:
    """With a claimant, a call that may run is claimed at once."""
    caller.require(Permission.SUBMIT)
    drafted = outside_workflow.draft(_tool(tool), args, conversation, because, confidence)
    drafted.plan()
    leases.grant(drafted, _holder(caller, claimant), now())
    request = {"tool": tool, "args": args}
    task = submit(caller, outside_workflow.name, request, drafted=drafted, **submission)
    holder, turn = drafted.worker, None
    if task is drafted:
        turn = _take(task, ClaimRequest() if claimant else None)
    elif claimant:
        turn = _visit(caller, task.pk, holder, ClaimRequest())
    return _claimed(caller, task.pk, holder, turn)


def claim(caller: Caller, id: UUID, claimant: str = "") -> tuple[OutsideCall, GoAhead]:
    """A claimant that lost the answer gets the same go-ahead again. Nobody else ever does."""
    holder = _holder(caller, claimant)
    # A new policy costs the first visit its turn.
    for _ in range(2):
        found, go_ahead = _claimed(caller, id, holder, _visit(caller, id, holder, ClaimRequest()))
        if go_ahead:
            return found, go_ahead
        if found.status != Status.READY:
            break
    raise Conflict(f"Do not make the call: it is {found.status}. {found.detail}".strip())


def report(caller: Caller, id: UUID, told: ReportRequest) -> OutsideCall:
    """After the deadline it is kept as evidence for the operator. A repeat changes nothing."""
    if told.has_failed and told.result is not None:
        raise ValidationError("Report either a result or an error.")
    turn = _visit(caller, id, _holder(caller), told)
    if turn and told.is_recorded and turn.steps[-1].succeeded and not turn.task.ending:
        return OutsideCall(turn.task, turn.steps[-1])
    found = call_status.find_call(caller, id)
    if not told.is_recorded:
        _hear_again(found, told)
    return found


def _hear_again(found: OutsideCall, told: ReportRequest) -> None:
    task, step = found.task, found.step
    attempt = step and step.attempts.filter(number=told.attempt or step.tries).first()
    if not (step and attempt):
        raise Conflict("There is no such claim to report on.")
    outcome = attempt.late_outcome if attempt.abandoned else attempt.outcome
    if outcome == Outcome.RUNNING:
        raise OperationalError("the report was not recorded")
    if not outcome:
        answer = told.answer(OutsideTool(task.tool, versions.current()))
        about = attempts.event_body(task, step, attempt.number)
        attempts.record_late_answer(step, attempt.number, about, answer)
    elif (outcome != Outcome.SUCCEEDED) != told.has_failed:
        raise Conflict("It has been reported already, with another outcome.")


def _tool(name: str) -> OutsideTool:
    try:
        registration.require_name(name)
    except DefinitionError as error:
        raise ValidationError(f"tool: {error}") from None
    # Reports that nobody can check must not open its breaker, or vouch for a payee of it.
    if name in registry.tools or mcp_config.server_of(name) in registry.upstreams:
        raise ValidationError(f"This server has its own tool {name!r}. Give yours another name.")
    return OutsideTool(name, versions.current())


def _holder(caller: Caller, claimant: str = "") -> str:
    """The attempt shows this as its worker."""
    return f"{caller.actor.name}:{digest(claimant or secrets.token_hex())[:16]}"


def _claimed(
    caller: Caller, id: UUID, holder: str, turn: Execution | None
) -> tuple[OutsideCall, GoAhead | None]:
    if (
        turn
        and isinstance(turn.request, ClaimRequest)
        and (deadline := turn.request.admitted_until)
    ):
        step = turn.steps[-1]
        return OutsideCall(turn.task, step), GoAhead(step.tries, step.idempotency_key, deadline)
    found = call_status.find_call(caller, id)
    running = Attempt.objects.filter(step=found.step, outcome=Outcome.RUNNING, worker=holder)
    if (
        found.step
        and found.status == Status.RUNNING
        and (own := running.filter(deadline__gt=Now()).first())
    ):
        return found, GoAhead(own.number, found.step.idempotency_key, own.deadline)
    return found, None


def _visit(
    caller: Caller, id: UUID, holder: str, visit: ClaimRequest | ReportRequest
) -> Execution | None:
    """None if the task is final, or a claim finds it claimed."""
    caller.require(Permission.SUBMIT)
    submitter, give_up_at = submitter_for(caller), time.monotonic() + MAX_WAIT_FOR_LEASE_SECONDS
    own, reports = (
        {"workflow": outside_workflow.name, "submitted_by_id": submitter and submitter.pk},
        isinstance(visit, ReportRequest),
    )
    while not (task := leases.acquire(id, holder, is_report=reports, **own)):
        found = (stands := call_status.find_call(caller, id)).task
        if found.submitted_by != submitter:
            raise PermissionDenied(
                "Only the user that proposed a call claims it and reports on it."
            )
        if found.workflow != outside_workflow.name:
            raise Conflict("The gateway makes this call itself.")
        if found.is_final or (stands.status == Status.RUNNING and not reports):
            return None
        if time.monotonic() > give_up_at:
            raise OperationalError("a worker holds the task")
        time.sleep(0.01)
    return _take(task, visit)


def _take(task: Task, visit: ClaimRequest | ReportRequest | None) -> Execution:
    turn = Execution(task, worker.TIME_SLICE_SECONDS, lambda: False)
    turn.request = visit
    worker.execute(turn)
    return turn
