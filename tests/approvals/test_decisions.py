import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import DatabaseError, transaction

from agentops import Rejected, SentBack, workflow
from agentops.engine import decisions
from agentops.exceptions import Conflict
from approvals.models import Decision
from audit import search_columns
from audit.models import Event
from tests.driving import begin, decide, in_thread, pending, run, start, until_blocked


@pytest.fixture
def task(cast, desk):
    return run(start(desk.pay, cast.maker))


def test_an_approved_call_runs_once_and_the_trail_says_who_allowed_it(cast, desk, task):
    assert pending(task).summary == "Pay 90 USD to acme"
    assert desk.paid == []
    decide(cast.reviewer, task, comment="matches the order")
    assert (run(task).state, desk.paid) == ("completed", ["acme"])
    approved = Event.objects.get(action="approval.approved")
    assert (approved.actor, approved.body["comment"]) == ("reviewer", "matches the order")
    assert Event.objects.get(action="attempt.started").body["approved_by"] == ["reviewer"]


def test_a_rejection_fails_the_task_with_its_comment(cast, desk, task):
    decide(cast.reviewer, task, "reject", comment="wrong payee")
    task = run(task)
    assert (task.state, desk.paid) == ("failed", [])
    assert task.error == "transfer: Rejected: reviewer said: wrong payee"


def test_a_rejection_is_a_checkpoint_that_a_workflow_can_catch(cast, desk):
    @workflow
    def flow(run):
        try:
            return desk.pay(run, "first")
        except Rejected:
            return desk.pay(run, "second")

    task = run(start(flow))
    decide(cast.reviewer, task, "reject", comment="no")
    decide(cast.reviewer, run(task))
    assert (run(task).state, desk.paid) == ("completed", ["second"])


def test_a_call_that_is_sent_back_hands_its_comment_to_the_workflow(cast, desk):
    def flow(run):
        try:
            return desk.pay(run)
        except SentBack as error:
            return desk.pay(run, error.comment)

    task = run(begin(flow))
    assert decide(cast.reviewer, task, "send_back", comment="north").status == "sent_back"
    decide(cast.reviewer, run(task))
    assert (run(task).state, desk.paid) == ("completed", ["north"])


def test_the_same_call_twice_needs_two_approvals(cast, desk):
    task = run(start(workflow(name="twice")(lambda run: [desk.pay(run), desk.pay(run)])))
    first = decide(cast.reviewer, task)
    assert (run(task).waiting_for, desk.paid) == ("approval", ["acme"])
    with pytest.raises(Conflict, match="not the one that you were shown"):
        decisions.decide(cast.reviewer, pending(task), "approve", digest=first.digest)


@pytest.mark.parametrize("choice", ["approve", "reject"])
def test_a_maker_with_every_role_cannot_decide(cast, task, choice):
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.maker, task, choice, comment="mine")


def test_whoever_the_task_runs_for_is_a_maker_however_the_name_is_typed(cast, desk):
    task = run(start(desk.pay, cast.agent, on_behalf_of=" Reviewer "))
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.reviewer, task)
    assert decide(cast.second_reviewer, task).status == "approved"


def test_the_database_also_refuses_a_maker(cast, task):
    with pytest.raises(DatabaseError, match="maker cannot check"):
        Decision.objects.create(approval=pending(task), checker=cast.maker.user, choice="approve")


@pytest.mark.parametrize("who", ["agent", "operator", "auditor"])
def test_a_call_takes_a_reviewer(cast, task, who):
    with pytest.raises(PermissionDenied, match="reviewer role"):
        decide(getattr(cast, who), task)


@pytest.mark.parametrize(
    ("choice", "details", "cause"),
    [
        ("reject", {"comment": " "}, "why you reject"),
        ("happened", {}, "approve or reject"),
        ("approve", {"comment": "x" * 2001}, "2,000"),
        ("approve", {"results": [1]}, "takes no result"),
    ],
)
def test_a_bad_decision_leaves_the_request_open(cast, task, choice, details, cause):
    with pytest.raises(ValidationError, match=cause):
        decide(cast.reviewer, task, choice, **details)
    assert not pending(task).decisions.exists()


@pytest.mark.parametrize(
    ("rival", "choice"), [("second_reviewer", "reject"), ("reviewer", "approve")]
)
def test_the_loser_of_a_race_is_told_who_won(cast, desk, task, rival, choice):
    with transaction.atomic():
        decide(cast.reviewer, task)
        loser = in_thread(decide, getattr(cast, rival), task, choice, comment="no")
        until_blocked()
    with pytest.raises(Conflict, match="already approved by reviewer"):
        loser.result()
    assert (run(task).state, desk.paid) == ("completed", ["acme"])


def test_a_decision_without_its_event_does_not_commit(cast, task, monkeypatch):
    monkeypatch.setattr(
        search_columns, "derive", lambda *_: search_columns.SearchColumns(*[None] * 6)
    )
    with pytest.raises(DatabaseError):
        decide(cast.reviewer, task)
    assert not pending(task).decisions.exists()
