"""Wakes the tasks that breakers and limits hold: only as many as could pass, the oldest first.

It goes by how things stand, so no wake-up is lost. Admission has the last word.
"""

from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.db.models import QuerySet

from agentops.guards import breakers
from agentops.guards.limits import EXACT, Demand
from agentops.guards.models import Cause, Hold, Use
from agentops.guards.policy import versions
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.waking import wake_all
from audit.now import now

MAX_BATCH = 500
# A throttle saves up this much of its allowance, as `agentops_admit` does.
BURST = timedelta(seconds=1)


def place(task: Task, cause: Demand | int) -> None:
    """The cause is a demand on a limit, or the id of a breaker."""
    if isinstance(cause, int):
        Hold(task=task, breaker_id=cause).save()
    else:
        share = {"marks": cause.marks, "currency": cause.currency, "cost": cause.cost}
        Hold(task=task, limit=cause.limit.name, **share).save()


def release() -> None:
    breakers.end_decided_holds()
    for waiting_for, free in ((WaitingFor.BREAKER, _past_breakers), (WaitingFor.LIMIT, _in_limits)):
        if ids := list(free(Hold.objects.filter(task__waiting_for=waiting_for))):
            wake_all(waiting_for, among=ids)


def prune() -> None:
    Hold.objects.filter(task__finished_at__isnull=False).delete()


def _past_breakers(holds: QuerySet[Hold]) -> Iterator[UUID]:
    for breaker_id in holds.values_list("breaker_id", flat=True).distinct():
        room = _room_at(breaker_id)
        yield from _in_turn(holds.filter(breaker_id=breaker_id)).values_list("pk", flat=True)[:room]


def _room_at(breaker_id: int | None) -> int:
    breaker, moment = breakers.opened().filter(pk=breaker_id or 0).first(), now()
    if breaker is None:
        return MAX_BATCH
    if not (breaker.next_at and breaker.gap and breaker.next_at <= moment):
        return 0
    saved_up = min(moment - breaker.next_at, BURST) // breaker.gap
    return min(1 + saved_up * (breaker.cause == Cause.PACE), MAX_BATCH)


def _in_limits(holds: QuerySet[Hold]) -> Iterator[UUID]:
    if not (queues := list(holds.values("limit", "marks", "currency").distinct())):
        return
    limits = {each.name: each for each in versions.current().policy.limits if each.over == "wait"}
    for queue in queues:
        waiting = _in_turn(holds.filter(**queue)).values_list("pk", "cost")[:MAX_BATCH]
        limit = limits.get(queue["limit"])
        # The policy has changed under them, so the gate has to look again.
        if limit is None or (limit.by == "all") == bool(queue["marks"]):
            yield from (id for id, _ in waiting)
            continue
        used = Demand(limit, queue["marks"], queue["currency"], None).used(Use.objects.all())
        for id, cost in waiting:
            demand = Demand(limit, queue["marks"], queue["currency"], cost)
            if demand.fits() and not demand.fits(used):
                break
            used = EXACT.add(used, cost if demand.fits() else 0)
            yield id


def _in_turn(holds: QuerySet[Hold]) -> QuerySet[Hold]:
    """Those that are already on their way to a worker keep their places, and so their room."""
    return holds.order_by("-task__priority", "task__created_at")
