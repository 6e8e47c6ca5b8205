"""Wakes the tasks that breakers and limits hold: only as many as could pass, the oldest first.

It goes by how things stand, so no wake-up is lost. Admission has the last word.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentops.guards import breakers
from agentops.guards.limits import EXACT, LimitCheck
from agentops.guards.models import Cause, Hold, Use
from agentops.guards.policy import versions
from agentops.sdk.values import Json, digest
from agentops.tasks import jobs
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import wake_all
from audit.now import now

MAX_BATCH = 500
# A throttle saves up this much of its allowance, as `agentops_admit` does.
BURST = timedelta(seconds=1)


def place_at_breaker(task: Task, breaker_id: int) -> None:
    Hold(task=task, breaker_id=breaker_id).save()


def place_at_limit(task: Task, demand: LimitCheck, policy_version: int | None) -> None:
    Hold(task=task, policy_version=policy_version, cost=demand.cost or 0, **_queue(demand)).save()


def is_queue_ahead(task: Task, demand: LimitCheck) -> bool:
    """Or small newcomers would keep a large call waiting for ever."""
    asleep = Hold.objects.filter(
        task__waiting_for=WaitingFor.LIMIT, task__wake_at=None, task__lease_expires_at=None
    )
    older = Q(task__priority=task.priority, task__created_at__lt=task.created_at)
    return asleep.filter(Q(task__priority__gt=task.priority) | older, **_queue(demand)).exists()


def wake_held_tasks() -> None:
    jobs.handle_each(
        {
            "the holds for unusual amounts": breakers.end_decided_holds,
            "the tasks that breakers hold": _release_from_breakers,
            "the tasks that limits hold": _release_from_limits,
        }
    )


def prune() -> None:
    Hold.objects.filter(task__finished_at__isnull=False).delete()


def _release_from_breakers() -> None:
    holds = Hold.objects.filter(task__waiting_for=WaitingFor.BREAKER)

    def release_from(breaker_id: int | None) -> None:
        waiting = _in_turn(holds.filter(breaker_id=breaker_id)).values_list("pk", flat=True)
        _wake(WaitingFor.BREAKER, waiting[: _room_at(breaker_id)])

    ids = holds.values_list("breaker_id", flat=True).distinct()
    jobs.handle_each({f"the breaker with id {id}": partial(release_from, id) for id in ids})


def _room_at(breaker_id: int | None) -> int:
    breaker, moment = breakers.open_breakers().filter(pk=breaker_id or 0).first(), now()
    if breaker is None:
        return MAX_BATCH
    if not (breaker.next_at and breaker.gap and breaker.next_at <= moment):
        return 0
    saved_up = min(moment - breaker.next_at, BURST) // breaker.gap
    return min(1 + saved_up * (breaker.cause == Cause.PACE), MAX_BATCH)


def _release_from_limits() -> None:
    holds = Hold.objects.filter(task__waiting_for=WaitingFor.LIMIT)
    if not holds.exists():
        return
    version = versions.current()
    outdated = holds.exclude(policy_version=version.number)
    _wake(WaitingFor.LIMIT, outdated.values_list("pk", flat=True))
    holds = holds.filter(policy_version=version.number)
    limits = {limit.name: limit for limit in version.policy.limits}

    def release_from(queue: Mapping[str, Any]) -> None:
        share = LimitCheck(limits[queue["limit"]], queue["marks"], queue["currency"], None)
        _wake(WaitingFor.LIMIT, _that_fit(share, holds.filter(**queue)))

    # A limit has a queue for each key and currency. The digest tells them apart, and shows no key.
    queues = holds.values("limit", "marks", "currency").distinct()
    jobs.handle_each(
        {
            f"the queue {digest(dict(queue))[:12]} of the limit {queue['limit']}": partial(
                release_from, queue
            )
            for queue in queues
        }
    )


def _that_fit(share: LimitCheck, holds: QuerySet[Hold]) -> Iterator[UUID]:
    used = share.used(Use.objects.all())
    for id, cost in _in_turn(holds).values_list("pk", "cost")[:MAX_BATCH]:
        if not replace(share, cost=cost).fits(used):
            break
        used = EXACT.add(used, cost)
        yield id


def _wake(waiting_for: WaitingFor, task_ids: Iterable[UUID]) -> None:
    if ids := list(task_ids):
        wake_all(waiting_for, among=ids)


def _queue(demand: LimitCheck) -> dict[str, Json]:
    return {"limit": demand.limit.name, "marks": demand.marks, "currency": demand.currency}


def _in_turn(holds: QuerySet[Hold]) -> QuerySet[Hold]:
    """Those that are already on their way to a worker keep their places, and so their room."""
    return holds.order_by("-task__priority", "task__created_at")
