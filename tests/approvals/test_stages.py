import pytest
from django.core.exceptions import PermissionDenied
from django.core.management import call_command
from django.db import IntegrityError, transaction

from agentops import Rejected, SentBack
from agentops.accounts.available_checkers import describe_shortage_for
from agentops.engine import decisions
from agentops.exceptions import Conflict
from approvals.checkers import checkable_by
from approvals.models import Approval, Decision
from audit import sealing
from audit.models import Event
from tests.driving import (
    Desk,
    advance,
    beating,
    begin,
    decide,
    fresh,
    in_thread,
    nudge,
    pending,
    run,
    set_policy,
    start,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")
TWO_STAGES = "stages: [{group: finance}, {group: treasury, count: 2}]"


def review(terms):
    set_policy(f"rules: [{{name: r, match: {{}}, then: review, {terms}}}]")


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


def test_a_call_that_is_sent_back_hands_its_comment_to_the_workflow(cast):
    desk = Desk()

    def flow(run):
        try:
            return desk.pay(run)
        except SentBack as error:
            return desk.pay(run, error.comment)

    task = run(begin(flow))
    assert decide(cast.reviewer, task, "send_back", comment="north").status == "sent_back"
    decide(cast.reviewer, run(task))
    assert (run(task).state, desk.paid) == ("completed", ["north"])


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


def test_a_voter_can_still_reject(cast):
    review("stages: {count: 2}")
    task = run(start(Desk().pay))
    decide(cast.reviewer, task)
    assert decide(cast.reviewer, task, "reject", comment="on second thoughts").status == "rejected"
