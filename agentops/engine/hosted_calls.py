"""The worker's side of a hosted tool, whose function runs in another application's process.

1. The worker does all that comes before an attempt. It then offers the attempt, and parks the task.
2. A host claims it (`host_claims`). That is its admission, so the kill switch, the policy's
   version, the breakers and the limits are checked then.
3. The host's report is stored, and wakes the task. The worker records it as any tool's answer.
   Without a report by the deadline, the attempt has timed out.

A hook goes the same way, but has no admission. Each time that the task wakes, it starts again from
the step's first hook. So the answers of its hooks are kept for as long as it waits for a host.
"""

from collections.abc import Callable
from datetime import timedelta
from enum import StrEnum
from typing import Any, NoReturn, TypedDict
from uuid import NAMESPACE_OID, UUID, uuid5

from django.db import transaction
from django.db.models import QuerySet

from agentops.db import statements
from agentops.engine import admission, live_updates, steps
from agentops.engine.admission import Clearance
from agentops.engine.execution import Execution, park, park_for_kill_switch
from agentops.engine.tool_threads import Answer, NotCalled
from agentops.guards import kill_switch
from agentops.sdk import errors
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.sdk.values.tags import RESERVED, has_tags, untagged
from agentops.tasks import hosts
from agentops.tasks.audit_events import EventBody
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import HostCall, Step, Task, WaitingFor
from agentops.tasks.models import HostCallStatus as Status
from agentops.tasks.wording import WaitingNote
from audit.now import now
from audit.visibility import ALL_TEAMS

# An older answer of `check` is asked for again, because it may no longer be true.
CHECK_HOLDS_FOR = timedelta(minutes=5)
# If no host has taken `verify` by then, an operator is asked whether the call happened.
VERIFY_WAITS_FOR = timedelta(minutes=10)


class Failure(StrEnum):
    """How a host's function has failed. The first six say that nothing happened."""

    NOT_DONE = "not_done"
    NOT_CALLED = "not_called"
    PERMANENT = "permanent"
    TRANSIENT = "transient"
    RATE_LIMITED = "rate_limited"
    AUTH_EXPIRED = "auth_expired"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    OTHER = "other"
    # It returned, but its result could not be sent.
    LOST_RESULT = "lost_result"


class Report(TypedDict):
    """What came of a function, as its host has said."""

    result: Json
    # None if it returned.
    failure: Failure | None
    error: str
    retry_after: float | None


class HostError(Exception):
    """Stands for an error of a host's function, which may have come after its effect."""


ERRORS: dict[str, type[Exception]] = {
    Failure.NOT_DONE: errors.Permanent,
    Failure.PERMANENT: errors.Permanent,
    Failure.TRANSIENT: errors.Transient,
    Failure.RATE_LIMITED: errors.RateLimited,
    Failure.AUTH_EXPIRED: errors.AuthExpired,
    Failure.TIMEOUT: TimeoutError,
    Failure.CONNECTION: ConnectionError,
    Failure.OTHER: HostError,
}


def withdraw_offer(task: Task) -> None:
    """Take back what a task has on offer, as each execution begins. It may make a new offer."""
    if task.waiting_for == WaitingFor.HOST:
        task.host_calls.filter(status=Status.OFFERED).delete()


def offer_attempt(
    execution: Execution, tool: Tool[..., Any], step: Step, clearance: Clearance, body: EventBody
) -> NoReturn:
    """Offer the step's next attempt to its host, and park. Raises `admission.NotAdmitted`."""
    fields = statements.as_sent(admission.prepare(execution, step, tool, clearance, body))
    earlier = execution.task.host_calls.attempts().filter(status=Status.RETURNED).first()
    if earlier and earlier.refusal and _is_about_the_same(earlier.admission, fields):
        with execution.lock_task():
            earlier.delete()
        # As if admission had refused this worker, which then waits for the breaker or the limit.
        raise admission.ERRORS[earlier.refusal[0]](earlier.refusal[1])
    with execution.lock_or_requeue() as task:
        if kill_switch.current():
            park_for_kill_switch(task, step, is_cleared=True)
        arguments = untagged(step.input, with_hidden=True)
        _offer(task, tool, step, tool.name, arguments, attempt=step.tries + 1, admission=fields)


def _is_about_the_same(earlier: dict[str, Json], fields: dict[str, Json]) -> bool:
    return all(earlier[key] == fields[key] for key in ("place", "number", "policy", "demands"))


def has_running_attempt(task: Task, step: Step) -> bool:
    """Whether the step's attempt was offered to a host. A deploy may have moved its tool since."""
    return _of_attempt(task, step).exists()


def await_answer(execution: Execution, tool: Tool[..., Any], step: Step) -> Answer:
    """Return the answer of the step's running attempt, or its timeout. Until then, park."""
    with execution.lock_task() as task:
        call = _of_attempt(task, step).get()
        if call.claimed_at is None:
            # The web process stopped in the middle of the claim, so no host was ever told.
            return Answer(returned=False, error=NotCalled())
        if call.report is None:
            _park_until_deadline(task, step, call)
            # From here on, a report is a late one.
            _of_attempt(task, step).update(status=Status.CLOSED)
            return _timeout(call)
    return answer_of(call, tool.signature.accept_result)


def close_attempt(task: Task, step: Step) -> None:
    """Drop the values of an attempt that has been recorded. Its row stays, for a late report."""
    emptied = dict.fromkeys(["arguments", "admission", "report"])
    _of_attempt(task, step).update(status=Status.CLOSED, **emptied)


def _of_attempt(task: Task, step: Step) -> QuerySet[HostCall]:
    calls = task.host_calls.attempts().exclude(status=Status.RETURNED)
    return calls.filter(position=step.position, attempt=step.tries)


def ask_hook(
    execution: Execution,
    tool: Tool[..., Any],
    kind: str,
    input: dict[str, Json] | None,
    step: Step,
    attempt: int,
    encode: Callable[[Json], Json],
) -> Answer:
    """Return the host's answer for a hook. Until there is one, park."""
    function, arguments = tool.hooks[kind].owner, untagged(input or {}, with_hidden=True)
    question = digest([function, arguments, step.position, attempt, step.failed_checks])
    with execution.lock_or_requeue() as task:
        hooks = task.host_calls.hooks()
        if execution.task.waiting_for != WaitingFor.HOST:
            # It has waited for something else since, such as a review.
            hooks.delete()
        if kind == "check":
            hooks.filter(answered_at__lt=now() - CHECK_HOLDS_FOR).delete()
        call = hooks.filter(question=question).exclude(claimed_at=None).first()
        # It is stored again only with a further offer, so a halt starts the wait afresh.
        until, step.offered_until = step.offered_until, None
        if call is None and kill_switch.current():
            steps.save(step)
            park_for_kill_switch(task, step, is_cleared=False)
        if call is None and until and until <= now():
            return Answer(False, error=errors.Timeout(ErrorText.NOT_TAKEN_BY_HOST(host=tool.host)))
        if call is None:
            step.offered_until = (until or now() + VERIFY_WAITS_FOR) if kind == "verify" else None
            _offer(task, tool, step, function, arguments, attempt=attempt, question=question)
        if call.report is None:
            _park_until_deadline(task, step, call)
            return _timeout(call)
    return answer_of(call, encode, is_verify=kind == "verify")


def _offer(
    task: Task, tool: Tool[..., Any], step: Step, function: str, arguments: Json, **fields: Any
) -> NoReturn:
    """Put the call in place of any that the locked task has on offer, and park."""
    task.host_calls.filter(claimed_at=None).delete()
    steps.save(step)
    call = HostCall.objects.create(
        task=task,
        position=step.position,
        host=hosts.host_of(tool),
        function=function,
        arguments=arguments,
        idempotency_key=step.idempotency_key,
        timeout=tool.timeout,
        **fields,
    )
    transaction.on_commit(lambda: live_updates.announce_progress(key_of(call.host), ALL_TEAMS))
    note = WaitingNote.HOST_TO_CLAIM(host=call.host, function=function, summary=step.summary)
    park(task, WaitingFor.HOST, note, until=step.offered_until)


def key_of(host: str) -> UUID:
    """Return the id under which new work for this host is announced, as a task's changes are."""
    return uuid5(NAMESPACE_OID, f"host {host}")


def _park_until_deadline(task: Task, step: Step, call: HostCall) -> None:
    if call.deadline and now() < call.deadline:
        park(task, WaitingFor.HOST, note_while_running(call, step.summary), until=call.deadline)


def note_while_running(call: HostCall, summary: str) -> str:
    """Return the note of a task whose host has claimed this call."""
    return WaitingNote.HOST_TO_REPORT(host=call.host, function=call.function, summary=summary)


def _timeout(call: HostCall) -> Answer:
    error = errors.Timeout(ErrorText.NO_ANSWER_FROM_HOST(seconds=f"{call.timeout:g}"))
    return Answer(False, error=error, duration=timedelta(seconds=call.timeout), abandoned=True)


def answer_of(call: HostCall, encode: Callable[[Json], Json], *, is_verify: bool = False) -> Answer:
    """Return the call's report as an answer. `encode` gives the stored form of a result."""
    assert call.answered_at is not None
    assert call.claimed_at is not None
    report: Report = call.report
    failure, duration = report["failure"], call.answered_at - call.claimed_at
    if failure not in (None, Failure.LOST_RESULT):
        return Answer(returned=False, error=_error_of(report, is_verify), duration=duration)
    try:
        if failure or has_tags(report["result"]):
            raise errors.Unstorable(report["error"] or RESERVED)
        return Answer(returned=True, output=encode(report["result"]), duration=duration)
    except Exception as cause:  # Also the app's own validators.
        lost = errors.Unstorable(ErrorText.RESULT_NOT_STORED(tool=call.function, cause=cause))
        return Answer(returned=True, error=lost, duration=duration)


def _error_of(report: Report, is_verify: bool) -> Exception:
    failure, message = report["failure"], report["error"]
    if failure == Failure.NOT_CALLED:
        return NotCalled()
    if failure == Failure.NOT_DONE and is_verify:
        return errors.NotDone(message)
    error = ERRORS[failure or Failure.OTHER](message)
    if isinstance(error, errors.Transient):
        error.retry_after = report["retry_after"]
    return error
