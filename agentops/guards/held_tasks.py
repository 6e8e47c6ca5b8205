"""Wakes the tasks that wait for a breaker or a limit.

1. Before a task parks, a `Hold` records which breaker or limit it waits for.
2. The clock calls `wake_held_tasks`, which works out how much room each of those has now.
3. It wakes only as many tasks as could pass, by priority and then by age.

This depends only on the present state, so no wake-up can be lost. Admission checks each woken task
again, and one that finds no room is held again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

from django.db.models import Q, QuerySet, Window
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import RowNumber

from agentops.guards import breakers
from agentops.guards.call_facts import CallFacts
from agentops.guards.limits import EXACT, LimitCheck, used_by_key
from agentops.guards.models import Cause, Hold
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Limit
from agentops.sdk.values import Json
from agentops.tasks import jobs
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import wake_all
from approvals.models import Status
from audit.now import now

MAX_BATCH = 500
QUEUE_ORDER = ["-task__priority", "task__created_at"]
# With more keys waiting at a limit, one query for all its keys is quicker than one for each.
MAX_KEYS_SUMMED_APART = 50
# A throttle saves up this much of its allowance, as `agentops_admit` does.
BURST = timedelta(seconds=1)
HAS_WORK = Condition(
    f"""EXISTS (
        SELECT FROM tasks_task WHERE waiting_for IN ('{WaitingFor.BREAKER}', '{WaitingFor.LIMIT}')
    ) OR EXISTS (
        SELECT FROM guards_breaker WHERE cause = '{Cause.AMOUNT}' AND '{Status.PENDING}'
            IS DISTINCT FROM (SELECT status FROM approvals_approval WHERE id = approval_id)
    )"""
)


def place_at_breaker(task: Task, breaker_id: int) -> None:
    """Record that the task is about to wait for this breaker."""
    Hold(task=task, breaker_id=breaker_id).save()


def place_at_limit(task: Task, check: LimitCheck, policy_version: int | None) -> None:
    """Record that the task is about to wait for room in this limit."""
    Hold(
        task=task, policy_version=policy_version, cost=check.cost or 0, **_queue_fields(check)
    ).save()


def is_queue_ahead(task: Task, check: LimitCheck) -> bool:
    """Whether a task that goes before this one already waits for the same limit.

    A new call has to wait behind it, or small calls could keep a large one waiting for ever.
    """
    asleep = Hold.objects.filter(
        task__waiting_for=WaitingFor.LIMIT, task__wake_at=None, task__lease_expires_at=None
    )
    older = Q(task__priority=task.priority, task__created_at__lt=task.created_at)
    return asleep.filter(
        Q(task__priority__gt=task.priority) | older, **_queue_fields(check)
    ).exists()


def wake_held_tasks() -> None:
    """Wake as many held tasks as their breakers and limits have room for."""
    jobs.handle_each(
        {
            "the holds for unusual amounts": breakers.close_for_decided_amounts,
            "the tasks that breakers hold": _wake_from_breakers,
            "the tasks that limits hold": _wake_from_limits,
        }
    )


def prune() -> None:
    """Delete the holds of the tasks that have ended."""
    Hold.objects.filter(task__finished_at__isnull=False).delete()


def _wake_from_breakers() -> None:
    holds = Hold.objects.filter(task__waiting_for=WaitingFor.BREAKER)

    def wake_from(breaker_id: int | None) -> None:
        # Tasks that are already on their way to a worker keep their places, and so their room.
        waiting = holds.filter(breaker_id=breaker_id).order_by(*QUEUE_ORDER)
        _wake(WaitingFor.BREAKER, waiting.values_list("pk", flat=True)[: _room_at(breaker_id)])

    ids = holds.values_list("breaker_id", flat=True).distinct()
    jobs.handle_each({f"the breaker with id {id}": partial(wake_from, id) for id in ids})


def _room_at(breaker_id: int | None) -> int:
    """Return how many attempts the breaker would admit now."""
    breaker, moment = breakers.open_breakers().filter(pk=breaker_id or 0).first(), now()
    if breaker is None:
        return MAX_BATCH
    if not (breaker.next_at and breaker.gap and breaker.next_at <= moment):
        return 0
    if breaker.cause != Cause.PACE:
        # Only the probe may pass.
        return 1
    saved_up = min(moment - breaker.next_at, BURST) // breaker.gap
    return min(1 + saved_up, MAX_BATCH)


def _wake_from_limits() -> None:
    holds = Hold.objects.filter(task__waiting_for=WaitingFor.LIMIT)
    if not holds.exists():
        return
    version = versions.current()
    # Under a new policy their limits may be different or gone, so the gate judges them again.
    outdated = holds.exclude(policy_version=version.number)
    _wake(WaitingFor.LIMIT, outdated.values_list("pk", flat=True))
    holds = holds.filter(policy_version=version.number)
    limits = {limit.name: limit for limit in version.policy.limits}

    def wake_from(name: str, currency: str) -> None:
        waiting = holds.filter(limit=name, currency=currency)
        _wake(WaitingFor.LIMIT, _tasks_that_fit(limits[name], currency, waiting))

    jobs.handle_each(
        {
            f"the {currency or 'call'} queues of the limit {name}": partial(
                wake_from, name, currency
            )
            for name, currency in holds.values_list("limit", "currency").distinct()
        }
    )


def _tasks_that_fit(limit: Limit, currency: str, holds: QuerySet[Hold]) -> Iterator[UUID]:
    """Yield the tasks at the front of each key's queue, for as long as the limit has room."""
    place = Window(RowNumber(), partition_by="marks", order_by=QUEUE_ORDER)
    fronts = holds.annotate(place=place).filter(place__lte=MAX_BATCH).order_by("place")
    mark_name = CallFacts.loose_mark_name(limit.by)
    queues: defaultdict[str | None, list[tuple[UUID, Decimal]]] = defaultdict(list)
    for id, cost, mark in fronts.values_list("pk", "cost", KeyTextTransform(mark_name, "marks")):
        queues[mark].append((id, cost))

    has_many_keys = len(queues) > MAX_KEYS_SUMMED_APART
    used_by = used_by_key(limit, currency) if has_many_keys else {}
    for mark, queue in queues.items():
        check = LimitCheck(limit, {mark_name: mark} if mark else {}, currency, None)
        used = used_by.get(f"{currency} {mark}", Decimal(0)) if has_many_keys else check.used_now()
        for id, cost in queue:
            if not replace(check, cost=cost).fits(used):
                break
            used = EXACT.add(used, cost)
            yield id


def _wake(waiting_for: WaitingFor, task_ids: Iterable[UUID]) -> None:
    if ids := list(task_ids):
        wake_all(waiting_for, among=ids)


def _queue_fields(check: LimitCheck) -> dict[str, Json]:
    return {"limit": check.limit.name, "marks": check.marks, "currency": check.currency}
