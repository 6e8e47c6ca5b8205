"""One decision covers many lines, and each line keeps its own makers, stages and deadline."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import DatabaseError

from agentops.accounts import deputies
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.engine.batches import batch_step
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.guards.policy import rechecks
from agentops.tasks import actions
from agentops.tasks.models import Task
from agentops.web.event_sentences import sentence
from approvals.checkers import checkable_by
from approvals.models import Approval, Decision
from audit.models import Event
from audit.now import now
from tests.batches.payables import BY_LINE, approve_and_start, lines_of, reviewed
from tests.driving import advance, fresh, run_all, set_policy

ALLOWED = "rules: [{name: all, match: {tool: transfer}, then: allow}]\nalways_review_over: 1000 GBP"


def last_sentence():
    return sentence(Event.objects.filter(action__startswith="approval.").latest("pk"))


def is_in_inbox_of(caller):
    return Approval.objects.filter(checkable_by(caller.checker), status="pending").exists()


def test_one_approval_sends_every_line_once(payables, cast):
    task = payables.start(lines_of(10, 20, 30))
    assert task.waiting_for == "approval"
    assert Approval.objects.get().summary == "December: 3 lines, 60 GBP"
    assert payables.paid == []

    task = payables.decide(cast.reviewer)

    assert task.result == ["succeeded"] * 3
    assert task.degraded == []
    assert [line.result for line in payables.results] == [f"receipt-INV-{n}" for n in (1, 2, 3)]
    assert len(set(payables.keys)) == len(payables.keys) == 3
    assert Approval.objects.count() == 1


def test_a_line_that_a_rule_allows_still_needs_a_reviewer(payables):
    set_policy(ALLOWED)
    assert payables.start(lines_of(1)).waiting_for == "approval"
    assert payables.paid == []


def test_a_maker_cannot_decide_it(payables, cast):
    payables.start(lines_of(10), by=cast.maker)
    with pytest.raises(PermissionDenied, match="maker"):
        payables.decide(cast.maker)
    with pytest.raises(DatabaseError, match="maker"):
        Decision.objects.create(approval=payables.approval, checker=cast.maker.user, tranches=[1])


def test_large_lines_go_on_to_the_next_group_as_the_same_batch(payables, finance, treasury):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000, 20))
    assert not is_in_inbox_of(treasury)
    with pytest.raises(PermissionDenied, match="turn of the group finance"):
        payables.decide(treasury)

    payables.decide(finance)
    assert payables.statuses() == ["succeeded", "pending", "succeeded"]
    assert is_in_inbox_of(treasury)
    assert not is_in_inbox_of(finance)
    with pytest.raises(Conflict, match="counts once"):
        payables.decide(finance)

    assert payables.decide(treasury).result == ["succeeded"] * 3
    assert Approval.objects.get().status == "approved"
    sent = Event.objects.filter(action="attempt.succeeded")
    checkers = {event.body["line"]: event.body["approved_by"] for event in sent}
    assert checkers == {1: ["fay"], 2: ["fay", "tom"], 3: ["fay"]}


def test_someone_in_both_groups_counts_once_on_a_line(payables, member):
    set_policy(BY_LINE)
    both = member("bo", "finance", "treasury")
    payables.start(lines_of(10, 5000))
    payables.decide(both)
    with pytest.raises(Conflict, match="counts once"):
        payables.decide(both)
    assert payables.references == ["INV-1"]


def test_a_person_votes_again_when_other_lines_reach_them(payables, finance, treasury):
    set_policy("""
        rules:
          - {name: large, match: {amount_over: 1000 GBP}, then: review, batch_total: false,
             stages: [{group: treasury}]}
          - {name: payments, match: {tool: transfer}, then: review, stages: [{group: finance}]}
    """)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    payables.decide(treasury)
    assert payables.references == ["INV-1"]
    assert payables.decide(finance).result == ["succeeded"] * 2


def test_a_deputy_and_the_absent_person_count_as_one(payables, member, finance):
    set_policy(reviewed("stages: [{group: finance, count: 2}]"))
    deputy = member("dee")
    deputies.name(THE_SERVER, "fay", "dee", last_day=(now() + timedelta(days=2)).date())
    payables.start(lines_of(10))
    payables.decide(Caller(deputy.actor, deputy.user))
    assert payables.approval.decisions.get().by == "dee for fay"
    with pytest.raises(Conflict, match="count as one"):
        payables.decide(Caller(finance.actor, finance.user))


def test_dropping_clears_no_vote_and_makes_no_maker(payables, finance, treasury):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000, 6000, 20))
    payables.decide(finance, drop=[1], comment="a duplicate")
    assert payables.approval.summary == "December: 3 lines, 11,020 GBP"
    assert payables.approval.makers == []

    task = payables.decide(treasury, drop=[3])

    assert task.result == ["dropped", "succeeded", "dropped", "succeeded"]
    assert payables.results[0].error == "Dropped by fay: a duplicate"
    assert task.degraded == ["Not every line of “December” was done: 2 succeeded, 2 dropped."]
    assert Task.objects.filter(parent=task).count() == 2


def test_a_drop_changes_the_digest_and_a_plain_vote_does_not(payables, member):
    set_policy(reviewed("stages: [{count: 3}]"))
    payables.start(lines_of(10, 20))
    digest = payables.approval.digest
    payables.decide(member("one"))
    payables.decide(member("two"), digest=digest, drop=[1])
    with pytest.raises(Conflict, match="not the one that you were shown"):
        payables.decide(member("three"), digest=digest)


def test_dropping_every_line_ends_the_batch(payables, cast):
    payables.start(lines_of(10, 20))
    assert payables.decide(cast.reviewer, drop=[1, 2]).result == ["dropped"] * 2
    assert last_sentence().startswith("reviewer dropped every line that was theirs")
    assert payables.approval.status == "rejected"


@pytest.mark.parametrize("line", [1, 9])
def test_only_a_line_that_waits_for_the_person_can_be_dropped(payables, finance, treasury, line):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    with pytest.raises(ValidationError, match=f"Line {line}: only a line that waits"):
        payables.decide(treasury, drop=[line, 2])
    assert payables.statuses() == ["succeeded", "pending"]
    assert payables.approval.decisions.count() == 1


def test_a_line_cannot_be_edited(payables, cast):
    payables.start(lines_of(10))
    with pytest.raises(ValidationError, match="must be approve or reject"):
        payables.decide(cast.reviewer, "edit", args={"to": "mallory"})


def test_a_rejection_raises_nothing_in_the_workflow(payables, cast):
    payables.start(lines_of(10, 20))
    task = payables.decide(cast.reviewer, "reject", comment="wrong month")
    assert task.result == ["rejected"] * 2
    assert payables.results[0].error == "Rejected: reviewer said: wrong month"
    assert payables.approval.status == "rejected"


@pytest.mark.parametrize("objector", ["finance", "treasury"])
def test_a_later_rejection_leaves_what_was_approved(payables, finance, objector, request):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    task = payables.decide(request.getfixturevalue(objector), "reject", comment="too much")
    assert task.result == ["succeeded", "rejected"]
    assert payables.approval.summary == "December: 1 line, 10 GBP"
    assert payables.approval.status == "approved"


def test_lines_that_the_policy_denies_are_left_out(payables, cast):
    set_policy("rules: [{name: no, match: {when: \"args.to == 'supplier-2'\"}, then: deny}]")
    payables.start(lines_of(10, 20))
    assert payables.approval.summary == "December: 1 line, 10 GBP"
    assert payables.decide(cast.reviewer).result == ["succeeded", "denied"]
    assert payables.results[1].error == 'Denied: The rule "no" denies it.'
    assert Event.objects.get(action="batch.lines_denied").body["lines"] == "Line 2"


def test_nobody_is_asked_if_every_line_is_denied(payables):
    set_policy("rules: [{name: no, match: {tool: transfer}, then: deny}]")
    assert payables.start(lines_of(10, 20)).result == ["denied"] * 2
    assert not Approval.objects.exists()


def test_each_line_expires_by_its_own_deadline(payables, finance):
    set_policy(BY_LINE + "    risk: high\n    timeout: 1h\n")
    payables.start(lines_of(10, 5000))
    advance(3601)
    run_all()
    assert payables.statuses() == ["pending", "expired"]
    assert payables.decide(finance).result == ["succeeded", "expired"]


@pytest.mark.parametrize(
    ("risk", "state", "status"),
    [
        ("low", "completed", "expired"),
        ("medium", "waiting", "pending"),
        ("high", "failed", "expired"),
    ],
)
def test_silence_never_approves(payables, risk, state, status):
    set_policy(reviewed(f"risk: {risk}, timeout: 1h"))
    task = payables.start(lines_of(10))
    advance(3601)
    assert run_all(task).state == state
    assert payables.statuses() == [status]
    assert payables.approval.status == status
    assert payables.approval.is_overdue == (risk == "medium")


def test_lines_wait_for_the_undo_window(payables, cast):
    set_policy(reviewed("undo_window: 10m"))
    task = payables.start(lines_of(10, 20))
    payables.decide(cast.reviewer)
    advance(590)
    run_all()
    assert payables.paid == []
    advance(11)
    assert run_all(task).result == ["succeeded"] * 2
    with pytest.raises(Conflict, match="undo window"):
        payables.decide(cast.reviewer, "recall")


def test_a_maker_can_recall_it_in_the_undo_window(payables, cast):
    set_policy(reviewed("undo_window: 10m"))
    payables.start(lines_of(10, 20), by=cast.maker)
    payables.decide(cast.reviewer)
    with pytest.raises(PermissionDenied):
        payables.decide(cast.auditor, "recall")
    assert payables.decide(cast.maker, "recall").result == ["rejected"] * 2
    assert payables.approval.outcome == "Recalled"


def test_a_stricter_policy_opens_unsent_lines_again_as_the_same_batch(payables, finance, treasury):
    set_policy(reviewed("stages: [{group: finance}]"))
    task = payables.start(lines_of(10, 5000, 6000))
    payables.decide_only(finance)
    set_policy(BY_LINE)

    run_all()
    assert payables.statuses() == ["succeeded", "pending", "pending"]
    assert Event.objects.filter(action="approval.revised").count() == 1
    payables.decide(finance)
    payables.decide(treasury)
    assert fresh(task).result == ["succeeded"] * 3


def test_a_milder_policy_keeps_the_votes(payables, finance):
    set_policy(BY_LINE)
    task = payables.start(lines_of(5000))
    payables.decide(finance)
    set_policy(reviewed("stages: [{group: finance}]"))
    assert run_all(task).result == ["succeeded"]


def test_it_cannot_be_approved_before_a_new_policy_has_been_applied_to_it(payables, finance):
    payables.start(lines_of(5000))
    set_policy(BY_LINE)
    with pytest.raises(Conflict, match="being checked"):
        payables.decide_only(finance)


def test_a_new_policy_is_applied_to_it_ahead_of_single_calls(payables, monkeypatch):
    monkeypatch.setattr(rechecks, "MAX_AT_ONCE", 0)
    task = payables.start(lines_of(5000))
    set_policy(BY_LINE)
    assert fresh(task).wake_at


def test_an_unrelated_policy_changes_nothing(payables):
    payables.start(lines_of(10))
    digest = payables.approval.digest
    set_policy("rules: [{name: other, match: {tool: other}, then: deny}]")
    run_all()
    assert payables.approval.digest == digest


def test_auto_approve_covers_a_batch_and_says_so(payables, settings):
    settings.AGENTOPS_AUTO_APPROVE = True
    assert payables.start(lines_of(10)).result == ["succeeded"]
    assert payables.approval.is_automatic
    assert Event.objects.get(action="attempt.started").body["auto_approved"]


def test_whoever_drops_their_only_line_has_approved_nothing(payables, finance, treasury):
    set_policy(BY_LINE)
    payables.start(lines_of(10, 5000))
    payables.decide(finance)
    assert last_sentence().startswith("fay approved 2 of its lines, and more approvals were needed")
    payables.decide(treasury, drop=[2])
    assert [vote.by for vote in payables.approval.votes] == ["fay"]


def test_the_totals_follow_a_line_that_a_new_policy_denies(payables, cast):
    payables.start(lines_of(10, 5000))
    set_policy("rules: [{name: cap, match: {amount_over: 1000 GBP}, then: deny}]")
    run_all()
    payables.decide(cast.reviewer)
    assert last_sentence() == "reviewer approved 1 of its lines: December: 1 line, 10 GBP"


def test_a_rejection_reaches_the_lines_that_are_being_judged_again(payables, cast, monkeypatch):
    payables.start(lines_of(1, 2))
    set_policy("rules: [{name: one, match: {when: amount == 1}, then: review}]")
    judge = batch_step._judge_lines

    def judge_and_then_reject(*args):
        judge(*args)
        payables.decide_only(cast.reviewer, "reject", comment="fraud")
        monkeypatch.setattr(batch_step, "_judge_lines", judge)

    monkeypatch.setattr(batch_step, "_judge_lines", judge_and_then_reject)
    assert run_all(payables.task).result == ["rejected"] * 2


@pytest.mark.parametrize("before", ["timeout: 1h", "risk: low, timeout: 90h"])
def test_new_terms_bring_their_own_deadline(payables, before):
    set_policy(reviewed(before))
    task = payables.start(lines_of(1))
    advance(4000)
    run_all()
    set_policy(reviewed("risk: low, timeout: 2h"))
    run_all()
    advance(7100)
    assert run_all(task).waiting_for == "approval"
    advance(101)
    assert run_all(task).result == ["expired"]


def test_a_batch_with_a_paid_line_closes_as_approved_when_it_is_cancelled(payables, finance, cast):
    set_policy(BY_LINE)
    task = payables.start(lines_of(10, 5000))
    payables.decide(finance)
    actions.cancel(cast.operator, task.pk, undo=False)
    assert payables.approval.status == "approved"


def test_nothing_is_left_to_recall_after_a_cancel(payables, cast):
    set_policy(reviewed("undo_window: 1h"))
    task = payables.start(lines_of(10))
    payables.decide(cast.reviewer)
    actions.cancel(cast.operator, task.pk)
    run_all()
    with pytest.raises(Conflict, match="still open"):
        payables.decide(cast.reviewer, "recall")


def test_a_new_undo_window_lets_the_unsent_lines_be_recalled(payables, cast):
    set_policy(reviewed("risk: low"))
    payables.start(lines_of(1, 2, 3), at_once=1)
    approve_and_start(payables, cast.reviewer)
    run_task(payables.line(1).task_id)
    set_policy(reviewed("undo_window: 1h"))
    run_all()
    assert payables.decide(cast.reviewer, "recall").result == ["succeeded", "rejected", "rejected"]
    assert payables.approval.outcome == "Approved"
