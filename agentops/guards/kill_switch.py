"""The kill switch, which stops every new attempt. It needs only PostgreSQL.

People release it through `change_requests`, which asks a second operator.
"""

from django.db import transaction

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict
from agentops.guards import admission_lock
from agentops.guards.models import Halt
from agentops.tasks.models import Attempt
from agentops.tasks.selectors import attempts_in_flight
from approvals import deadline_clock, kinds, requests
from audit import trail
from audit.actors import Actor


def current() -> Halt | None:
    """Return the halt in force, or None if the switch is not tripped."""
    return Halt.objects.first()


@transaction.atomic
def trip(caller: Caller, reason: str) -> list[Attempt]:
    """Trip the switch, and return the attempts that are already in flight.

    Once this returns, no further attempt is admitted.
    """
    caller.require(Permission.SWITCH)
    reason = clean_reason(reason)
    admission_lock.acquire()
    Halt.objects.all().delete()
    Halt.objects.create(by=caller.actor.name, reason=reason)
    deadline_clock.stop()
    attempts = attempts_in_flight()
    in_flight = [
        {"task": str(attempt.step.task_id), "tool": attempt.step.tool} for attempt in attempts
    ]
    trail.append("kill_switch.tripped", caller.actor, {"reason": reason, "in_flight": in_flight})
    requests.withdraw_changes(kinds.KILL_SWITCH_RELEASE, "The switch was tripped again.")
    return attempts


def halt_to_release(trip: str | None) -> Halt | None:
    """Lock the switch until the transaction ends, and return the halt in force, if any.

    Raises Conflict if `trip` names another trip, so that nobody lifts a halt they have not seen.
    """
    admission_lock.acquire()
    halt = current()
    if halt and trip is not None and trip != halt.trip:
        raise Conflict(f"{halt.by} tripped the switch again meanwhile: {halt.reason}")
    return halt


@transaction.atomic
def release(actor: Actor, reason: str, *, trip: str | None = None, **details: object) -> bool:
    """Release the switch, and return whether it was tripped. Raises Conflict for another `trip`."""
    reason = clean_reason(reason)
    if (halt := halt_to_release(trip)) is None:
        return False
    halt.delete()
    deadline_clock.resume()
    trail.append("kill_switch.released", actor, {"reason": reason} | details)
    requests.withdraw_changes(kinds.KILL_SWITCH_RELEASE, "The switch has been released.")
    return True
