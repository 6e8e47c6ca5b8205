"""The kill switch, which stops every new attempt. It needs only PostgreSQL.

People release it through `change_requests`, which asks a second operator.
"""

from collections import defaultdict

from django.db import transaction
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.exceptions import Conflict
from agentops.guards import admission_lock
from agentops.guards.models import Halt
from agentops.guards.wording import ChangeNote
from agentops.tasks.models import Attempt
from agentops.tasks.selectors import attempts_in_flight
from approvals import deadline_clock, kinds, requests
from audit import trail
from audit.actors import Actor
from audit.visibility import EVERYTHING, NO_TEAM


def current() -> Halt | None:
    """Return the halt in force, or None if the switch is not tripped."""
    return Halt.objects.first()


@transaction.atomic
def trip(caller: Caller, reason: str) -> list[Attempt]:
    """Trip the switch, and return the attempts in flight that the caller may see.

    Once this returns, no further attempt is admitted, for any team.
    """
    caller.require(Permission.SWITCH)
    reason = clean_reason(reason)
    admission_lock.acquire()
    Halt.objects.all().delete()
    Halt.objects.create(by=caller.actor.name, reason=reason)
    deadline_clock.stop()
    attempts = attempts_in_flight(EVERYTHING)
    by_team = defaultdict(list)
    for attempt in attempts:
        by_team[attempt.team].append(attempt)
    body = {"reason": reason, "in_flight": _listed(by_team.pop(NO_TEAM, []))}
    trail.append("kill_switch.tripped", caller.actor, body)
    # Everyone reads that event, so each team's attempts have one of their own.
    for team, own in by_team.items():
        body = {"in_flight": _listed(own), "team": team}
        trail.append("kill_switch.left_in_flight", caller.actor, body)
    requests.withdraw_changes(kinds.KILL_SWITCH_RELEASE, ChangeNote.SWITCH_TRIPPED_AGAIN())
    return [each for each in attempts if not each.team or each.team in caller.visible_teams]


def _listed(attempts: list[Attempt]) -> list[dict[str, str]]:
    return [{"task": str(each.step.task_id), "tool": each.step.tool} for each in attempts]


def halt_to_release(trip: str | None) -> Halt | None:
    """Lock the switch until the transaction ends, and return the halt in force, if any.

    Raises Conflict if `trip` names another trip, so that nobody lifts a halt they have not seen.
    """
    admission_lock.acquire()
    halt = current()
    if halt and trip is not None and trip != halt.trip:
        refusal = gettext("{person} tripped the switch again meanwhile: {reason}")
        raise Conflict(refusal.format(person=halt.by, reason=halt.reason))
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
    requests.withdraw_changes(kinds.KILL_SWITCH_RELEASE, ChangeNote.SWITCH_IS_RELEASED())
    return True
