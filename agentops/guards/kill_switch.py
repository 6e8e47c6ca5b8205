"""The global stop. It needs only PostgreSQL."""

from django.db import connection, transaction

from agentops.accounts.callers import Caller, Permission
from agentops.guards.models import Halt
from agentops.tasks.in_flight import in_flight
from agentops.tasks.models import Attempt
from agentops.tasks.reasons import checked_reason
from approvals.decisions import Conflict
from audit import trail

# Admission holds this advisory lock shared. Unlike a row lock it queues fairly, so a stream of
# admissions cannot keep a trip waiting.
LOCK = "hashtext('agentops.kill_switch')"


def current() -> Halt | None:
    return Halt.objects.first()


@transaction.atomic
def trip(caller: Caller, reason: str) -> list[Attempt]:
    """Once this returns no attempt is admitted. Returns those that already were."""
    reason = _begin(caller, reason)
    halt = Halt(by=caller.actor.name, reason=reason)
    Halt.objects.all().delete()
    halt.save(force_insert=True)
    attempts = in_flight()
    flying = [{"task": str(each.step.task_id), "tool": each.step.tool} for each in attempts]
    trail.append("kill_switch.tripped", caller.actor, {"reason": reason, "in_flight": flying})
    return attempts


@transaction.atomic
def release(caller: Caller, reason: str, *, trip: str | None = None) -> bool:
    """Returns whether it was tripped. If `trip` names one, a newer trip stays in force."""
    reason = _begin(caller, reason)
    halt = current()
    if halt is None:
        return False
    if trip is not None and trip != halt.trip:
        raise Conflict(f"{halt.by} tripped the switch again meanwhile: {halt.reason}")
    halt.delete()
    trail.append("kill_switch.released", caller.actor, {"reason": reason})
    return True


def _begin(caller: Caller, reason: str) -> str:
    caller.require(Permission.SWITCH)
    reason = checked_reason(reason)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock({LOCK})")
    return reason
