"""The attempt of a tool that its outside agent calls: offered, claimed, and then reported."""

from dataclasses import replace

from agentops.engine import attempts, steps
from agentops.engine.calling import Answer
from agentops.engine.clearance import Clearance
from agentops.engine.leases import Unwind
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.engine.visits import Claiming, Reporting
from agentops.guards.declared import OutsideTool
from agentops.sdk.errors import Timeout
from agentops.tasks.models import Step, WaitingFor
from audit.now import Now, now

OFFERED = "It may run, and waits for its agent to claim the go-ahead."
CLAIMED = "Its agent has the go-ahead, and has yet to report."


def offer(turn: Turn, tool: OutsideTool, step: Step, clearance: Clearance) -> None:
    """Claiming is the admission, so the switch, the policy and the limits are checked then."""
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
        with turn.advancing() as task:
            step.offered_until = stands_until or now() + tool.declaration.claim_within
            steps.save(step)
            park(task, WaitingFor.EVENT, OFFERED, until=step.offered_until)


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
