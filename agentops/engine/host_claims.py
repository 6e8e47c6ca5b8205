"""The web process's side of a hosted tool: a host claims a call, and reports what came of it.

Nothing here runs an app's code, or judges a call. A worker has done that for each offer, and
`hosted_calls` has its side. So an offer that is no longer fresh goes back to a worker.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Max, Q, QuerySet

from agentops.accounts.callers import Caller, Permission
from agentops.db.connections import connection_scope
from agentops.engine import admission, attempts, hosted_calls, leases
from agentops.engine.execution import Unwind, park, requeue
from agentops.engine.hosted_calls import Failure, Report
from agentops.exceptions import NotFound, explain
from agentops.guards import kill_switch
from agentops.sdk import registry
from agentops.sdk.values import digest
from agentops.tasks import audit_events
from agentops.tasks.files import access as file_access
from agentops.tasks.models import HostCall, Task, WaitingFor, lock_task
from agentops.tasks.models import HostCallStatus as Status
from agentops.tasks.queue import wake
from audit.now import Now, now

# After this long the workflow is replayed, and the call is checked and judged again. So a host that
# comes back after a day makes no call that today's code, rules or `check` would not allow.
OFFER_HOLDS_FOR = timedelta(seconds=10)
# While a worker renews such an offer, no later one is given out.
KEEPS_PLACE_FOR = timedelta(seconds=2)
# How many offers one claim tries, or hands back to the workers.
MAX_OFFERS_TRIED = 20
STATUS_OF_REFUSAL = {error: status for status, error in admission.ERRORS.items()}


def process_name(caller: Caller, process: str) -> str:
    """Return the name of a host's process. It is its heartbeat's, and its attempts' worker."""
    caller.require(Permission.SUBMIT)
    return f"{caller.actor.name}@{process}"


def offers(caller: Caller, functions: Collection[str]) -> QuerySet[HostCall]:
    """Return the calls of these functions that are on offer to the caller, and to nobody else."""
    own = HostCall.objects.filter(host=caller.actor.name, status=Status.OFFERED)
    return own.filter(function__in=functions)


@connection_scope()
def read_versions(keys: Collection[UUID]) -> dict[UUID, str]:
    """Return a value for each `hosted_calls.key_of` a host, which changes with its offers."""
    offered = HostCall.objects.filter(status=Status.OFFERED).values_list("host")
    rows = offered.annotate(Count("pk"), Max("offered_at"))
    versions = {hosted_calls.key_of(host): f"{count} {latest}" for host, count, latest in rows}
    return {key: versions.get(key, "") for key in keys}


def claim(
    caller: Caller, process: str, functions: Collection[str], claimant: str
) -> HostCall | None:
    """Return a call that the host is to make now, if there is one.

    A claimant that lost the response gets the same call again. Nobody else ever does.
    """
    holder = process_name(caller, process)
    claimant = digest([holder, claimant])
    if earlier := HostCall.objects.filter(claimant=claimant, status=Status.CLAIMED).first():
        return earlier
    own = HostCall.objects.filter(host=caller.actor.name, function__in=functions)
    being_renewed = Q(status=Status.RETURNED, keeps_place_until__gt=Now())
    in_order = own.filter(Q(status=Status.OFFERED) | being_renewed)
    in_order = in_order.order_by("-task__priority", "task__created_at")
    # Without this, a busy host would only ever find the newest offers fresh.
    is_behind_a_renewal = False
    for call in in_order.only("task", "status", "offered_at")[:MAX_OFFERS_TRIED]:
        is_stale = call.status == Status.RETURNED or _is_stale(call)
        is_behind_a_renewal |= is_stale
        if call.status == Status.RETURNED or (is_behind_a_renewal and not is_stale):
            continue
        # The lease keeps workers and other hosts out. If this process dies, a worker takes over.
        task = leases.acquire(call.task_id, holder, waiting_for=WaitingFor.HOST)
        if task and (claimed := _claim_with_lease(caller, task, call.pk, claimant)):
            return claimed
    return None


def _claim_with_lease(caller: Caller, leased: Task, id: UUID, claimant: str) -> HostCall | None:
    """Admit the call if it is still on offer, and let the lease go in any case."""
    call = HostCall.objects.filter(pk=id, status=Status.OFFERED).first()
    if call and _is_fit_to_claim(leased, call):
        try:
            _start(leased, call, claimant)
        except admission.NotAdmitted as refusal:
            call.refusal = [STATUS_OF_REFUSAL[type(refusal)], refusal.args[0]]
        except Unwind:
            return None
    with transaction.atomic(), suppress(Unwind):
        task = lock_task(leased.pk)
        if task.fence != leased.fence:
            return None
        # The events of a wait say nothing that could be a secret.
        audit_events.collect_secrets(task, [])
        if call and call.status == Status.CLAIMED:
            call.save()
            file_access.lend(caller, call.arguments)
            summary = task.steps.values_list("summary", flat=True).get(position=call.position)
            note = hosted_calls.note_while_running(call, summary)
            park(task, WaitingFor.HOST, note, until=call.deadline)
        if call:
            _hand_back(call)
        requeue(task)
    return call if call and call.status == Status.CLAIMED else None


def _is_stale(call: HostCall) -> bool:
    return now() - call.offered_at > OFFER_HOLDS_FOR


def _is_fit_to_claim(task: Task, call: HostCall) -> bool:
    if _is_stale(call) or (task.ending and call.function.endswith(".check")):
        return False
    # For an attempt, admission looks at these under its lock.
    return not (call.is_hook and (task.pause or kill_switch.current()))


def _start(task: Task, call: HostCall, claimant: str) -> None:
    """Admit an attempt, and mark the call as claimed in memory. Raises what `admit` raises."""
    timeout = timedelta(seconds=call.timeout)
    admitted = None if call.is_hook else admission.admit_prepared(task, call.admission)
    deadline = admitted.at if admitted else now() + timeout
    call.status, call.claimant = Status.CLAIMED, claimant
    call.claimed_at, call.deadline = deadline - timeout, deadline


def _hand_back(call: HostCall) -> None:
    call.status = Status.RETURNED
    call.keeps_place_until = now() + KEEPS_PLACE_FOR if _is_stale(call) else None
    call.save(update_fields=["status", "refusal", "keeps_place_until"])
    if not (call.is_hook or call.refusal):
        # It has waited too long, and so has the answer of its check.
        HostCall.objects.filter(task=call.task_id).hooks().delete()


@transaction.atomic
def report(caller: Caller, id: UUID, said: Report) -> None:
    """Store what came of a claimed call, and wake its task. A second report changes nothing.

    A report that comes after the attempt was given up is kept as evidence of its outcome.
    """
    caller.require(Permission.SUBMIT)
    claimed = HostCall.objects.filter(pk=id, host=caller.actor.name).exclude(claimed_at=None)
    task_id = claimed.values_list("task", flat=True).first()
    task = lock_task(task_id) if task_id else None
    if task is None or (call := claimed.first()) is None:
        raise NotFound("This host has claimed no such call.")
    if call.answered_at:
        return
    try:
        file_access.give_to_task(caller, task, said["result"])
    except ValidationError as error:
        said = Report(result=None, failure=Failure.LOST_RESULT, error=explain(error), retry_after=0)
    call.report, call.answered_at = said, now()
    if call.status == Status.CLOSED:
        _record_late(task, call)
        claimed.update(answered_at=Now())
    else:
        call.status = Status.ANSWERED
        call.save(update_fields=["status", "report", "answered_at"])
        wake(task)


def _record_late(task: Task, call: HostCall) -> None:
    # What `verify` has said is out of date now.
    task.host_calls.hooks().delete()
    step = task.steps.get(position=call.position)
    tool = registry.find_tool(task.workflow, call.function)
    answer = hosted_calls.answer_of(call, tool.signature.accept_result if tool else lambda it: it)
    body = attempts.event_body(task, step, call.attempt)
    attempts.record_late_answer(step, call.attempt, body, answer)
