"""Runs the turns of a conversation in order."""

from datetime import timedelta

from agentops.engine.execution import Execution, park
from agentops.tasks import audit_events, choosers, conversations
from agentops.tasks.models import LARGE_FIELDS, WaitingFor
from agentops.tasks.wording import WaitingNote
from audit.now import now

# A turn that ends wakes the next, but cannot see one that is being submitted at that moment.
RECHECK = timedelta(seconds=30)


def wait_for_earlier_turns(execution: Execution) -> None:
    """Park a turn that has not begun until those before it have ended."""
    with execution.lock_or_requeue() as task:
        earlier = conversations.earlier_turns(task).defer(*LARGE_FIELDS)
        if still_open := earlier.filter(finished_at=None).first():
            note = WaitingNote.EARLIER_TURN(number=still_open.turn_number)
            park(task, WaitingFor.TURN, note, until=now() + RECHECK)
        # The model may repeat what it read or was told there. Whoever had a say is then a maker.
        for turn in earlier.only("makers", "choosers", "known_secrets"):
            audit_events.store_secrets(task, turn.known_secrets)
            choosers.add(task, {*turn.makers, *turn.choosers} - {*task.makers})
        execution.task.choosers = task.choosers
