"""The global stop. It needs only PostgreSQL. People release it through `changes`."""

from django.db import transaction

from agentops.accounts.callers import Caller, Permission
from agentops.guards import admission, lapsing
from agentops.guards.models import Halt
from agentops.tasks.in_flight import in_flight
from agentops.tasks.models import Attempt
from agentops.tasks.reasons import checked_reason
from approvals import deadlines
from approvals.decisions import Conflict
from audit import trail
from audit.actors import Actor


def current() -> Halt | None:
    return Halt.objects.first()


@transaction.atomic
def trip(caller: Caller, reason: str) -> list[Attempt]:
    """Once this returns no attempt is admitted. Returns those that already were."""
    caller.require(Permission.SWITCH)
    reason = checked_reason(reason)
    admission.shut()
    Halt.objects.all().delete()
    Halt.objects.create(by=caller.actor.name, reason=reason)
    deadlines.stop()
    attempts = in_flight()
    flying = [{"task": str(each.step.task_id), "tool": each.step.tool} for each in attempts]
    trail.append("kill_switch.tripped", caller.actor, {"reason": reason, "in_flight": flying})
    lapsing.lapse(lapsing.RELEASE, "The switch was tripped again.")
    return attempts


def halt_to_release(trip: str | None) -> Halt | None:
    """Lock the switch until the transaction ends, and return the halt in force, if any.

    Raises Conflict if `trip` names another trip, so that nobody lifts a halt they have not seen.
    """
    admission.shut()
    halt = current()
    if halt and trip is not None and trip != halt.trip:
        raise Conflict(f"{halt.by} tripped the switch again meanwhile: {halt.reason}")
    return halt


@transaction.atomic
def release(actor: Actor, reason: str, *, trip: str | None = None, **details: object) -> bool:
    """Release the switch, and return whether it was tripped. Raises Conflict for another `trip`."""
    reason = checked_reason(reason)
    if (halt := halt_to_release(trip)) is None:
        return False
    halt.delete()
    deadlines.resume()
    trail.append("kill_switch.released", actor, {"reason": reason} | details)
    lapsing.lapse(lapsing.RELEASE, "The switch has been released.")
    return True
