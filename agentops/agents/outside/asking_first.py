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
from agentops.agents.outside import standing
from agentops.agents.outside.standing import Standing, Status
from agentops.agents.outside.workflows import outside
from agentops.engine import attempts, leases, worker
from agentops.engine.calling import MAX_ERROR_CHARS, Answer
from agentops.engine.turn import Report, Turn
from agentops.guards.declared import OutsideTool
from agentops.guards.policy import versions
from agentops.sdk import registry, upstreams
from agentops.sdk.errors import DefinitionError, Unstorable
from agentops.sdk.values import Json, digest, storable
from agentops.tasks.models import FINAL, Attempt, Outcome, Task
from agentops.tasks.submit import submit, submitter_for
from approvals.decisions import Conflict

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
) -> tuple[Standing, GoAhead | None]:
    """With a claimant, a call that may run is claimed at once."""
    caller.require(Permission.SUBMIT)
    drafted = outside.draft(_tool(tool), args, conversation, because, confidence)
    drafted.plan()
    leases.grant(drafted, _holder(caller, claimant))
    request = {"tool": tool, "args": args}
    task = submit(caller, outside.name, request, drafted=drafted, **submission)
    if task is drafted:
        _take(task, is_claiming=bool(claimant))
    elif claimant:
        _visit(task.pk, drafted.worker, is_claiming=True)
    found = standing.of(caller, task.pk)
    return found, _go_ahead(found, drafted.worker)


def claim(caller: Caller, id: UUID, claimant: str = "") -> tuple[Standing, GoAhead]:
    """A claimant that lost the answer gets the same go-ahead again. Nobody else ever does."""
    _own(caller, id)
    holder = _holder(caller, claimant)
    # A new policy costs the first visit its turn.
    for _ in range(2):
        _visit(id, holder, is_claiming=True)
        found = standing.of(caller, id)
        if go_ahead := _go_ahead(found, holder):
            return found, go_ahead
        if found.status != Status.READY:
            break
    raise Conflict(f"Do not make the call: it is {found.status}. {found.detail}".strip())


def report(
    caller: Caller,
    id: UUID,
    *,
    attempt: int | None = None,
    result: Json = None,
    error: str | None = None,
    not_done: bool = False,
) -> Standing:
    """After the deadline it is kept as evidence for the operator. A repeat changes nothing."""
    found = _own(caller, id)
    step, number = found.step, attempt or (found.step.tries if found.step else 0)
    if step is None or not 0 < number <= step.tries:
        raise Conflict("There is no such claim to report on.")
    answer = _answer(found.task.tool, result, error, not_done)
    _visit(id, _holder(caller), report=Report(number, answer))
    recorded = Attempt.objects.get(step=step, number=number)
    outcome = recorded.late_outcome if recorded.abandoned else recorded.outcome
    if outcome == Outcome.RUNNING:
        raise OperationalError("the report was not recorded")
    if not outcome:
        attempts.keep_late(step, number, attempts.admitted(found.task, step, number), answer)
    elif (outcome == Outcome.SUCCEEDED) != answer.returned:
        raise Conflict("It has been reported already, with another outcome.")
    return standing.of(caller, id)


def _tool(name: str) -> OutsideTool:
    try:
        registry.require_name(name)
    except DefinitionError as error:
        raise ValidationError(f"tool: {error}") from None
    # Reports that nobody can check must not open its breaker, or vouch for a payee of it.
    if name in registry.tools or upstreams.server_of(name) in registry.upstreams:
        raise ValidationError(f"This server has its own tool {name!r}. Give yours another name.")
    return OutsideTool(name, versions.current())


def _answer(tool: str, result: Json, error: str | None, not_done: bool) -> Answer:
    if error is not None or not_done:
        if result is not None:
            raise ValidationError("Report either a result or an error.")
        message = (error or "it was not done")[:MAX_ERROR_CHARS]
        declared = OutsideTool(tool, versions.current())
        return Answer(returned=False, error=declared.error(message, not_done=not_done))
    try:
        return Answer(returned=True, output=storable(result))
    except Unstorable as cause:
        return Answer(
            True, error=Unstorable(f"{tool} ran, but its result cannot be stored: {cause}")
        )


def _own(caller: Caller, id: UUID) -> Standing:
    caller.require(Permission.SUBMIT)
    found, submitter = standing.of(caller, id), submitter_for(caller)
    if found.task.submitted_by_id != (submitter and submitter.pk):
        raise PermissionDenied("Only the user that proposed a call claims it and reports on it.")
    if found.task.workflow != outside.name:
        raise Conflict("The gateway makes this call itself.")
    return found


def _holder(caller: Caller, claimant: str = "") -> str:
    """The attempt shows this as its worker."""
    return f"{caller.actor.name}:{digest(claimant or secrets.token_hex())[:16]}"


def _go_ahead(found: Standing, holder: str) -> GoAhead | None:
    if found.step is None or found.status != Status.RUNNING:
        return None
    own = found.step.attempts.filter(outcome=Outcome.RUNNING, worker=holder).first()
    return GoAhead(own.number, found.step.idempotency_key, own.deadline) if own else None


def _visit(id: UUID, holder: str, **purpose: Any) -> None:
    give_up_at = time.monotonic() + MAX_WAIT_FOR_LEASE_SECONDS
    while not (task := leases.claim(id, holder)):
        if Task.objects.filter(pk=id, state__in=FINAL).exists():
            return
        if time.monotonic() > give_up_at:
            raise OperationalError("a worker holds the task")
        time.sleep(0.01)
    _take(task, **purpose)


def _take(task: Task, *, is_claiming: bool = False, report: Report | None = None) -> None:
    turn = Turn(task, worker.TIME_SLICE_SECONDS, lambda: False)
    turn.is_claiming, turn.report = is_claiming, report
    worker.take(turn)
