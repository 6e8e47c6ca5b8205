"""The attempt of a tool that an outside agent calls for itself.

1. Once the gate allows the call, the agent is offered the go-ahead, and the task parks.
2. The agent claims it. That is the attempt's admission, so the kill switch, the policy and the
   limits are checked then. The agent holds the task's lease until the attempt's deadline.
3. The agent reports what happened. If it stays silent, the outcome is unknown.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from django.db.models import Q, QuerySet

from agentops.db.compiled_queries import prepared
from agentops.engine import admission, attempts, steps
from agentops.engine.admission import Clearance
from agentops.engine.claims_and_reports import ClaimRequest, ReportRequest
from agentops.engine.execution import Execution, Unwind, park
from agentops.engine.tool_threads import Answer
from agentops.guards import breakers, kill_switch, limits
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import OutsideTool
from agentops.guards.limits import LimitCheck
from agentops.guards.models import Scope
from agentops.guards.policy import versions
from agentops.sdk.errors import Timeout
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Attempt, ErrorKind, Step, Task, WaitingFor
from agentops.tasks.wording import WaitingNote
from audit.now import Now, now
from audit.visibility import Visibility


def is_offered(task: Task) -> bool:
    """Whether the task waits for its agent to claim the go-ahead."""
    return WaitingNote.GO_AHEAD_OFFERED.made(task.waiting_note)


def offer_or_admit(
    execution: Execution, tool: OutsideTool, step: Step, clearance: Clearance
) -> None:
    """Offer the go-ahead, or give it to the request that claims it.

    Returns only if the offer has lapsed. Raises `admission.NotAdmitted` if the call is held.
    """
    # After any other wait, such as a halt, it is a new offer.
    offered_until = step.offered_until if is_offered(execution.task) else None
    if offered_until and offered_until <= now():
        with execution.lock_or_requeue() as task:
            if step.may_have_happened():
                steps.mark_unknown(task, step)
            else:
                steps.fail(task, step, ErrorKind.EXPIRED, ErrorText.GO_AHEAD_NOT_CLAIMED())
    elif isinstance(request := execution.request, ClaimRequest):
        body = attempts.next_event_body(execution.task, step, clearance)
        request.admitted_until = admission.admit(execution, step, tool, clearance, body).at
        # The lease stays with the agent.
        raise Unwind
    else:
        require_not_held(execution.task, tool, step, clearance.limit_checks)
        with execution.lock_or_requeue() as task:
            step.offered_until = offered_until or now() + tool.declaration.claim_within
            steps.save(step)
            park(task, WaitingFor.EVENT, WaitingNote.GO_AHEAD_OFFERED(), until=step.offered_until)


def await_report(execution: Execution, tool: OutsideTool, step: Step) -> None:
    """Return once the running attempt is reported or its deadline has passed. Until then, park."""
    ((started_at, deadline, moment),) = _times_of_attempt(step.pk, step.tries)
    report = execution.request
    if isinstance(report, ReportRequest) and report.attempt in (None, step.tries):
        answer = replace(report.answer(tool), duration=moment - started_at)
        attempts.end_earlier_attempt(execution, tool, step, None, answer)
        report.is_recorded = True
    elif moment < deadline:
        with execution.lock_task() as task:
            park(task, WaitingFor.EVENT, WaitingNote.GO_AHEAD_CLAIMED(), until=deadline)
    else:
        answer = Answer(False, error=Timeout(ErrorText.NO_REPORT_FROM_AGENT()), abandoned=True)
        attempts.end_earlier_attempt(execution, tool, step, None, answer)


@prepared
def _times_of_attempt(step_id: int, number: int) -> QuerySet[Attempt, tuple[datetime, ...]]:
    attempt = Attempt.objects.filter(step=step_id, number=number)
    return attempt.values_list("started_at", "deadline", Now())


def require_not_held(
    task: Task, tool: OutsideTool, step: Step, limit_checks: Iterable[LimitCheck]
) -> None:
    """Raise `admission.Halted`, `BreakerOpen` or `LimitFull` if a claim would now be held.

    This takes no lock and reserves nothing. Claiming is the admission, which has the last word.
    """
    if kill_switch.current():
        raise admission.Halted
    names = {Scope.TOOL: tool.name, Scope.WORKFLOW: task.workflow, Scope.TEAM: task.team}
    covers = Q(*(Q(scope=scope, name=name) for scope, name in names.items()), _connector=Q.OR)
    holding = breakers.open_breakers().filter(covers, Visibility.of(task.team).condition())
    # One that is due to let an attempt through holds nothing. A tool's comes last.
    rows = holding.exclude(next_at__lte=Now()).order_by("scope")
    if breaker := min(rows, key=lambda row: row.scope == Scope.TOOL, default=None):
        raise admission.BreakerOpen(breaker.pk)
    for check in limit_checks:
        if check.limit.over == "wait" and not check.fits(check.used_now(step.idempotency_key)):
            raise admission.LimitFull(check.limit.name)


def why_held(task: Task, step: Step) -> WaitingFor | None:
    """Return what has come in the way of a call since it was offered, if anything has."""
    version = versions.current()
    tool = OutsideTool(task.tool, version)
    limit_checks = limits.checks_for(version.policy.limits, CallFacts(task, step, tool))
    try:
        require_not_held(task, tool, step, limit_checks)
    except admission.Halted:
        return WaitingFor.KILL_SWITCH
    except admission.BreakerOpen:
        return WaitingFor.BREAKER
    except admission.LimitFull:
        return WaitingFor.LIMIT
    return None
