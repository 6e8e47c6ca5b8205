"""The attempt of a tool that its outside agent calls: offered, claimed, and then reported."""

from collections.abc import Iterable
from dataclasses import replace

from django.db.models import Q

from agentops.engine import attempts, hot_path, steps
from agentops.engine.calling import Answer
from agentops.engine.clearance import Clearance
from agentops.engine.leases import Unwind
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.engine.visits import Claiming, Reporting
from agentops.guards import breakers, kill_switch, limits
from agentops.guards.declared import OutsideTool
from agentops.guards.facts import Facts
from agentops.guards.limits import Demand
from agentops.guards.models import Scope, Use
from agentops.guards.policy import versions
from agentops.sdk.errors import Timeout
from agentops.tasks.models import Step, Task, WaitingFor
from audit.now import Now, now

OFFERED = "It may run, and waits for its agent to claim the go-ahead."
CLAIMED = "Its agent has the go-ahead, and has yet to report."


def offer(turn: Turn, tool: OutsideTool, step: Step, clearance: Clearance) -> None:
    """Offer the go-ahead, or give it to a request that claims it.

    Raises `hot_path.Broken` or `Full` if a breaker or a limit holds the call.
    """
    # After any other wait, such as a halt, it is a new offer.
    stands_until = step.offered_until if turn.task.waiting_note == OFFERED else None
    if stands_until and stands_until <= now():
        with turn.advancing() as task:
            if step.may_have_happened():
                steps.doubt(task, step)
            else:
                steps.fail(task, step, "Expired", "its go-ahead was not claimed in time")
    elif isinstance(turn.visit, Claiming):
        about = attempts.cleared(turn.task, step, clearance)
        turn.visit.admitted_until = attempts.admit(turn, tool, step, clearance, about).at
        raise Unwind
    else:
        try:
            check_way(turn.task, tool, step, clearance.demands)
        except hot_path.Halted:
            turn.park(WaitingFor.KILL_SWITCH, f"Next: {step.summary}")
        with turn.advancing() as task:
            step.offered_until = stands_until or now() + tool.declaration.claim_within
            steps.save(step)
            park(task, WaitingFor.EVENT, OFFERED, until=step.offered_until)


def check_way(task: Task, tool: OutsideTool, step: Step, demands: Iterable[Demand]) -> None:
    """Raise `hot_path.Halted`, `Broken` or `Full` if a claim would now be held.

    This takes no lock and reserves nothing. Claiming is the admission, which has the last word.
    """
    if kill_switch.current():
        raise hot_path.Halted
    covers = Q(scope=Scope.TOOL, name=tool.name) | Q(scope=Scope.WORKFLOW, name=task.workflow)
    # One that is due to let an attempt through holds nothing. A workflow's goes before a tool's.
    holding = breakers.opened().filter(covers).exclude(next_at__lte=Now()).order_by("-scope")
    if breaker := holding.first():
        raise hot_path.Broken(breaker.pk)
    others = Use.objects.exclude(key=step.idempotency_key)
    for demand in demands:
        if demand.limit.over == "wait" and not demand.fits(demand.used(others)):
            raise hot_path.Full(demand.limit.name)


def why_held(task: Task, step: Step) -> WaitingFor | None:
    """What has come in the way of a call since it was offered, if anything has."""
    version = versions.current()
    tool = OutsideTool(task.tool, version)
    try:
        check_way(task, tool, step, limits.demands(version.policy.limits, Facts(task, step, tool)))
    except hot_path.Halted:
        return WaitingFor.KILL_SWITCH
    except hot_path.Broken:
        return WaitingFor.BREAKER
    except hot_path.Full:
        return WaitingFor.LIMIT
    return None


def hear(turn: Turn, tool: OutsideTool, step: Step) -> None:
    """Returns once the running attempt is reported, or its deadline has passed."""
    attempt = step.attempts.annotate(now=Now()).get(number=step.tries)
    if isinstance(report := turn.visit, Reporting) and report.attempt in (None, step.tries):
        answer = replace(report.answer(tool), duration=attempt.now - attempt.started_at)
        attempts.end(turn, tool, step, None, answer)
        report.is_recorded = True
    elif attempt.now < attempt.deadline:
        turn.park(WaitingFor.EVENT, CLAIMED, attempt.deadline)
    else:
        answer = Answer(False, error=Timeout("its agent never reported"), abandoned=True)
        attempts.end(turn, tool, step, None, answer)
