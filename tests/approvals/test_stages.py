import pytest
from django.core.exceptions import PermissionDenied
from django.core.management import call_command
from django.db import IntegrityError, transaction

from agentops.accounts.available_checkers import describe_shortage_for
from agentops.engine import decisions
from agentops.exceptions import Conflict
from approvals.checkers import checkable_by
from approvals.models import Approval, Decision
from audit import sealing
from audit.models import Event
from tests.approvals.conftest import review
from tests.driving import (
    Desk,
    beating,
    decide,
    in_thread,
    pending,
    run,
    start,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")
TWO_STAGES = "stages: [{group: finance}, {group: treasury, count: 2}]"


def test_stages_are_taken_in_order(member):
    review(TWO_STAGES)
    finance, first, second = (
        member("f", "Finance"),
        member("t1", "treasury"),
        member("t2", "treasury"),
    )
    desk = Desk()
    task = run(start(desk.pay))
    with pytest.raises(PermissionDenied, match="turn of the group finance"):
        decide(first, task)
    for voter, waiting in [(finance, first), (first, second), (second, None)]:
        assert (run(task).waiting_for, desk.paid) == ("approval", [])
        decide(voter, task)
        mine = Approval.objects.filter(status="pending")
        assert not mine.filter(checkable_by(voter.checker))
        assert not waiting or mine.filter(checkable_by(waiting.checker))
    assert (run(task).state, desk.paid) == ("completed", ["acme"])
    assert Event.objects.get(action="attempt.started").body["approved_by"] == ["f", "t1", "t2"]


def test_one_person_in_both_groups_counts_once(member):
    review("stages: [{group: finance}, {group: treasury}]")
    both, task = member("both", "finance", "treasury"), run(start(Desk().pay))
    assert "2 reviewers from finance and treasury, and 1 can vote" in describe_shortage_for(
        pending(task)
    )
    decide(both, task)
    with pytest.raises(Conflict, match="counts once"):
        decide(both, task)
    request = pending(task)
    with pytest.raises(IntegrityError, match="one_vote_per_checker"):
        Decision.objects.create(
            approval=request, checker=both.user, choice="approve", digest=request.digest
        )


def test_two_votes_at_once_both_count(cast):
    review("stages: {count: 2}")
    task = run(start(Desk().pay))
    with transaction.atomic():
        decide(cast.reviewer, task)
        second = in_thread(decide, cast.second_reviewer, task)
        until_blocked()
    assert (second.result().status, run(task).state) == ("approved", "completed")


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_rule_that_rises_while_a_call_waits_has_to_be_met(cast, is_approved):
    desk = Desk()
    task = run(start(desk.pay))
    shown = decide(cast.reviewer, task) if is_approved else pending(task)
    review("stages: {count: 2}")
    assert (run(task).waiting_for, pending(task).pk) == ("approval", shown.pk)
    with pytest.raises(Conflict, match="not the one that you were shown"):
        decisions.decide(cast.second_reviewer, shown, "approve", digest=shown.digest)
    decide(cast.second_reviewer, task)
    assert (run(task).waiting_for, desk.paid) == ("approval", [])
    decide(cast.reviewer, task)
    assert run(task).state == "completed"


def test_a_change_to_another_rule_keeps_the_votes(cast):
    review("stages: {count: 2}")
    task = run(start(Desk().pay))
    decide(cast.reviewer, task)
    review("stages: [{count: 2}]")
    assert pending(run(task)).voters == [cast.reviewer.user.pk]


def test_doctor_says_that_nobody_is_eligible_and_a_new_policy_mends_it(cast, capsys):
    review("stages: {group: finanse}")
    task = run(start(Desk().pay))
    sealing.seal()
    beating()
    call_command("doctor")
    assert capsys.readouterr().out.count("user add NAME --role reviewer --group finanse") == 2
    review("risk: medium")
    assert describe_shortage_for(pending(run(task))) is None


def test_a_voter_can_still_reject(cast):
    review("stages: {count: 2}")
    task = run(start(Desk().pay))
    decide(cast.reviewer, task)
    assert decide(cast.reviewer, task, "reject", comment="on second thoughts").status == "rejected"
