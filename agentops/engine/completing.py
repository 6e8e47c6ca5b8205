"""Stores the result of a workflow that has returned."""

from typing import NoReturn

from agentops.engine import parking
from agentops.engine.leases import Unwind
from agentops.engine.turn import Turn
from agentops.sdk.values import Json
from agentops.tasks import rows
from agentops.tasks.models import Task

# Nobody has stopped it, it has no parent to wake, and no breaker is waiting to hear of it.
CONCERNS_NO_OTHER = """
    lease_expires_at IS NOT NULL AND pause = '' AND ending = '' AND parent_id IS NULL
    AND NOT EXISTS (
        SELECT FROM guards_breaker
        WHERE (scope, name) = ('workflow', task.workflow) AND failures > 0
    )
"""


def complete(turn: Turn, result: Json, notes: list[str]) -> NoReturn:
    def transition(task: Task) -> None:
        task.degraded = notes
        task.proceed()
        task.complete(result)

    # Most tasks need no lock. A parent does, or its report could miss a child that is ending.
    is_parent = any(step.spawns for step in turn.steps)
    seen = None if is_parent else rows.read(turn.task.pk, CONCERNS_NO_OTHER)
    if seen and seen.meets_condition and seen.task.fence == turn.lease.fence:
        transition(turn.lease.adopt(seen.task))
        event = parking.sum_up(seen.task, turn.steps, seen.at)
        if rows.write(seen, parking.FINISHED, [event]):
            raise Unwind
    with turn.advancing(with_ancestors=bool(turn.task.parent_id)) as task:
        transition(task)
        parking.finish(task, turn.steps)
    raise Unwind
