from agentops.agents.outside.call_status import OPEN_STATUSES, STATUS_OF_BLOCKED_CALL
from agentops.tasks.models import BLOCKING_ERRORS


def test_exactly_the_kinds_that_block_a_call_have_a_status_for_outside_agents():
    assert STATUS_OF_BLOCKED_CALL.keys() == BLOCKING_ERRORS.keys()


def test_a_blocked_call_is_never_open():
    assert not OPEN_STATUSES.intersection(STATUS_OF_BLOCKED_CALL.values())
