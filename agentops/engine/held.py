"""A step that admission has held back for a breaker or a limit."""

from collections.abc import Callable

from agentops.engine import steps
from agentops.engine.clearance import Clearance
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.guards import breakers, holds
from agentops.guards.limits import described
from agentops.guards.models import Scope
from agentops.tasks.models import Step, WaitingFor


def by_breaker(
    turn: Turn, step: Step, breaker_id: int, has_a_way_round: Callable[[], bool]
) -> None:
    """Fails the step if its call can do without it, and otherwise waits."""
    with turn.advancing() as task:
        if (breaker := breakers.opened().filter(pk=breaker_id).first()) is None:
            return
        why = f"{breaker} is open. {breaker.reason}"
        if breaker.scope == Scope.TOOL and not step.may_have_happened() and has_a_way_round():
            steps.fail(task, step, "BreakerOpen", why)
        else:
            holds.place_at_breaker(task, breaker.pk)
            park(task, WaitingFor.BREAKER, f"Next: {step.summary}. For now {why}")


def by_queue(turn: Turn, step: Step, clearance: Clearance) -> None:
    """Calls at once are left out: they are all of one size, and the clock would slow them."""
    for demand in clearance.demands:
        if (
            demand.limit.over == "wait"
            and demand.limit.per
            and holds.is_queue_ahead(turn.task, demand)
        ):
            by_limit(turn, step, clearance, demand.limit.name)


def by_limit(turn: Turn, step: Step, clearance: Clearance, name: str) -> None:
    """Unless the limit is one to wait for, the gate sees for itself that it is full."""
    demand = next(each for each in clearance.demands if each.limit.name == name)
    if demand.limit.over == "wait":
        with turn.advancing() as task:
            holds.place_at_limit(task, demand, clearance.policy_version)
            why = f'The limit "{name}" of {described(demand.limit)} is used up.'
            park(task, WaitingFor.LIMIT, f"Next: {step.summary}. {why}")
