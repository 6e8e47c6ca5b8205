"""The requests of an outside agent that makes its own calls.

1. `propose` makes a task for the call, and the gate judges it.
2. `claim` gives the agent the go-ahead, once the call may run. The agent now holds the lease.
3. `report` records what came of the call.

Each request runs an execution of the task in the web process. So an allowed call does not have to
wait for a worker.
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
from agentops.db import statements
from agentops.engine import attempts, leases, worker
from agentops.engine.claims_and_reports import ClaimRequest, ReportRequest
from agentops.engine.execution import Execution
from agentops.exceptions import Conflict
from agentops.guards.declared_tools import OutsideTool, outside_tool
from agentops.guards.policy import versions
from agentops.sdk import mcp_config, registration, registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.values import Json, digest
from agentops.tasks import ownership
from agentops.tasks.models import Attempt, Outcome, Task
from agentops.tasks.submit import submit, submitter_for
from audit.now import Now

# A worker's execution of an outside call takes milliseconds.
MAX_WAIT_FOR_LEASE_SECONDS = 3
LEASE_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class GoAhead:
    """Permission to make one attempt of a call, before the deadline."""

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
    **submit_options: Any,
) -> tuple[OutsideCall, GoAhead | None]:
    """Submit a call to the gate. With a claimant, a call that may run is claimed at once."""
    caller.require(Permission.SUBMIT)
    ownership.require_may_call(caller, tool)
    draft = outside_workflow.draft(_declared_tool(tool), args, conversation, because, confidence)
    # The task is stored with its lease already taken, so that no worker gets to it first.
    draft.plan()
    # Unlike `now()`, this takes no loan from Django's pool, which an allowed call can do without.
    ((moment,),) = statements.query(f"SELECT {Now.template}")
    leases.grant(draft, _lease_holder(caller, claimant), moment)
    request = {"tool": tool, "args": args}
    task = submit(caller, outside_workflow.name, request, drafted=draft, **submit_options)
    holder = draft.worker
    execution: Execution | None
    if task is draft:
        execution = _execute(task, ClaimRequest() if claimant else None)
    elif claimant:
        # The idempotency key has found the task of an earlier request.
        execution = _take_lease_and_execute(caller, task.pk, holder, ClaimRequest())
    else:
        execution = None
    return _call_and_go_ahead(caller, task.pk, holder, execution)


def claim(caller: Caller, id: UUID, claimant: str = "") -> tuple[OutsideCall, GoAhead]:
    """Take the go-ahead of a call that is ready. Raises Conflict if the call must not be made.

    A claimant that lost the response gets the same go-ahead again. Nobody else ever does.
    """
    holder = _lease_holder(caller, claimant)
    # If the policy has just changed, the first execution may end without judging the call.
    for _ in range(2):
        execution = _take_lease_and_execute(caller, id, holder, ClaimRequest())
        call, go_ahead = _call_and_go_ahead(caller, id, holder, execution)
        if go_ahead:
            return call, go_ahead
        if call.status != Status.READY:
            break
    raise Conflict(f"Do not make the call: it is {call.status}. {call.detail}".strip())


def report(caller: Caller, id: UUID, request: ReportRequest) -> OutsideCall:
    """Record what came of a claimed call.

    A report that comes after the deadline is kept as evidence for the operator. A repeated report
    changes nothing.
    """
    if request.has_failed and request.result is not None:
        raise ValidationError("Report either a result or an error.")
    execution = _take_lease_and_execute(caller, id, _lease_holder(caller), request)
    if execution and request.is_recorded:
        task, step = execution.task, execution.steps[-1]
        if step.succeeded and not task.ending:
            # This is the usual case, and it needs no further query.
            return OutsideCall(task, step)
    call = call_status.find_call(caller, id)
    if not request.is_recorded:
        _record_late_or_repeated_report(call, request)
    return call


def _record_late_or_repeated_report(call: OutsideCall, request: ReportRequest) -> None:
    """Store a late report. Raises Conflict if it contradicts an earlier one, or has no claim."""
    task, step = call.task, call.step
    attempt = step.attempts.filter(number=request.attempt or step.tries).first() if step else None
    if step is None or attempt is None:
        raise Conflict("There is no such claim to report on.")
    outcome = attempt.late_outcome if attempt.abandoned else attempt.outcome
    if outcome == Outcome.RUNNING:
        # The API answers this error with a status that makes the agent send its report again.
        raise OperationalError("the report was not recorded")
    if not outcome:
        answer = request.answer(OutsideTool(task.tool, versions.current()))
        event_body = attempts.event_body(task, step, attempt.number)
        attempts.record_late_answer(step, attempt.number, event_body, answer)
        return
    had_failed = outcome != Outcome.SUCCEEDED
    if had_failed != request.has_failed:
        raise Conflict("It has been reported already, with another outcome.")


def _declared_tool(name: str) -> OutsideTool:
    """Return the outside tool of this name, as the policy declares it. Raises ValidationError."""
    try:
        registration.require_name(name)
    except DefinitionError as error:
        raise ValidationError(f"tool: {error}") from None
    # Nobody can check an outside agent's reports. So they must not open the breaker of one of this
    # server's tools, or make a payee of such a tool count as known.
    if name in registry.tools or mcp_config.server_of(name) in registry.upstreams:
        raise ValidationError(f"This server has its own tool {name!r}. Give yours another name.")
    return outside_tool(name, versions.current())


def _lease_holder(caller: Caller, claimant: str = "") -> str:
    """Return the name under which a request holds the lease. The attempt shows it as its worker."""
    return f"{caller.actor.name}:{digest(claimant or secrets.token_hex())[:16]}"


def _call_and_go_ahead(
    caller: Caller, id: UUID, holder: str, execution: Execution | None
) -> tuple[OutsideCall, GoAhead | None]:
    """Return the call, and its go-ahead if this holder has it from now or from before."""
    request = execution.request if execution else None
    if execution and isinstance(request, ClaimRequest) and request.admitted_until:
        step = execution.steps[-1]
        go_ahead = GoAhead(step.tries, step.idempotency_key, request.admitted_until)
        return OutsideCall(execution.task, step), go_ahead

    call = call_status.find_call(caller, id)
    if call.step is None or call.status != Status.RUNNING:
        return call, None
    own_attempt = Attempt.objects.filter(
        step=call.step, outcome=Outcome.RUNNING, worker=holder, deadline__gt=Now()
    ).first()
    if own_attempt is None:
        return call, None
    return call, GoAhead(own_attempt.number, call.step.idempotency_key, own_attempt.deadline)


def _take_lease_and_execute(
    caller: Caller, id: UUID, holder: str, request: ClaimRequest | ReportRequest
) -> Execution | None:
    """Wait briefly for the task's lease, and then run an execution with the request.

    Returns None if the task is final, or if a claim finds that the call is already claimed.
    """
    caller.require(Permission.SUBMIT)
    submitter = submitter_for(caller)
    only_if = {
        "workflow": outside_workflow.name,
        "submitted_by_id": submitter.pk if submitter else None,
    }
    is_report = isinstance(request, ReportRequest)
    if not (is_report or caller.own_teams.is_all):
        # An agent that has left the team can still report on a call, but can claim none.
        call_status.find_call(caller, id)
    give_up_at = time.monotonic() + MAX_WAIT_FOR_LEASE_SECONDS
    while True:
        if task := leases.acquire(id, holder, is_report=is_report, **only_if):
            return _execute(task, request)
        call = call_status.find_call(caller, id)
        if call.task.submitted_by != submitter:
            raise PermissionDenied(
                "Only the user that proposed a call claims it and reports on it."
            )
        if call.task.workflow != outside_workflow.name:
            raise Conflict("The gateway makes this call itself.")
        if call.task.is_final or (call.status == Status.RUNNING and not is_report):
            return None
        if time.monotonic() > give_up_at:
            raise OperationalError("a worker holds the task")
        time.sleep(LEASE_POLL_SECONDS)


def _execute(task: Task, request: ClaimRequest | ReportRequest | None) -> Execution:
    """Run an execution of a task whose lease this request holds."""
    execution = Execution(task, worker.TIME_SLICE_SECONDS, lambda: False)
    execution.request = request
    # Nothing renews the lease, because the execution runs no code of an app and is soon over.
    worker.execute(execution)
    return execution
