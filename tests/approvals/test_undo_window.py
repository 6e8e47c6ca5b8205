"""An approved call waits out its undo window, in which it can be recalled."""

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction

from agentops import Rejected
from agentops.engine import decisions
from agentops.exceptions import Conflict
from tests.approvals.conftest import review
from tests.driving import (
    Desk,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    nudge,
    run,
    start,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def approved(cast):
    review("undo_window: 5m")
    desk = Desk()

    def flow(run):
        try:
            return desk.pay(run)
        except Rejected as error:
            return str(error)

    task = run(begin(flow, cast.agent))
    approval = decide(cast.reviewer, task)
    advance(299)
    assert (run(task).waiting_for, desk.paid) == ("timer", [])
    return desk, task, lambda who: decisions.decide(who, approval, "recall", digest=approval.digest)


@pytest.mark.parametrize("who", ["agent", "reviewer", "second_reviewer"])
def test_a_maker_or_a_checker_recalls_a_call_in_its_undo_window(cast, approved, who):
    desk, task, recall = approved
    with pytest.raises(PermissionDenied):
        recall(cast.auditor)
    recall(getattr(cast, who))
    assert (run(task).result, desk.paid) == (f"transfer: Rejected: {who} recalled it", [])
    with pytest.raises(Conflict, match=f"already recalled by {who}"):
        recall(cast.agent)


def test_a_recall_is_refused_once_the_window_has_closed(cast, approved):
    desk, task, recall = approved
    advance(2)
    with pytest.raises(Conflict, match="too late"):
        recall(cast.agent)
    assert (run(task).result, desk.paid) == ("receipt-1", ["acme"])


def test_a_recall_that_commits_as_the_window_closes_wins(cast, approved):
    desk, task, recall = approved
    with transaction.atomic():
        recall(cast.agent)
        in_thread(advance, 2).result()
        worker = in_thread(run, fresh(task))
        until_blocked()
    assert ("recalled" in worker.result().result, desk.paid) == (True, [])


def test_a_new_undo_window_holds_a_call_that_was_already_approved(cast):
    review("risk: low")
    task = run(start(Desk().pay))
    decide(cast.reviewer, task)
    review("undo_window: 1h")
    assert nudge(task).waiting_for == "timer"
    advance(3600)
    assert run(task).state == "completed"
