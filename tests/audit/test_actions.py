from functools import partial

import pytest
from django.core.management import call_command
from django.db import transaction

from agentops import Permanent, Retry, Transient, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine import attempts, decisions, steps
from agentops.engine.tool_threads import Answer
from agentops.guards import change_requests, kill_switch
from agentops.tasks import actions, rerun
from agentops.tasks.call_states import CallState
from agentops.tasks.wording import ReportLine
from agentops.testing.database import execute_without_triggers
from audit import retention, sealing
from audit.actions import index
from audit.actors import SERVER
from audit.models import Action, ActionEvent, Event, Follower, Outcome
from tests.audit.conftest import add, archive_older_than, found, listed, verified
from tests.driving import (
    AT_ONCE,
    PAST_SETTLING,
    Desk,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    raising,
    run,
    run_all,
    set_clock,
    set_policy,
    start,
    usd,
)
from tests.pages import open_page

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


def calls(q=""):
    return list(map(str, listed(f"kind:call {q}")))


def outcome():
    (row,) = listed("kind:call")
    return row.outcome


def test_a_payment_is_one_row_that_follows_it_to_its_end(cast, desk):
    task = run(start(desk.pay, cast.agent))
    assert calls() == ["Pay 90 USD to acme [To decide] Asked by agent."]
    decide(cast.reviewer, task)
    assert outcome() == "not_sent"
    run(task)
    assert calls() == ["Pay 90 USD to acme [Done] Asked by agent. Approved by reviewer."]
    assert Action.objects.get(kind="call").at == Event.objects.get(action="attempt.succeeded").at


def test_reads_are_no_actions_unless_the_policy_stops_them():
    look = tool(name="look", effect="read")(lambda at: 1)
    run(begin(lambda run: look("a")))
    assert calls() == []
    set_policy("rules: [{name: never, match: {tool: look}, then: deny}]")
    run(begin(lambda run: look("b"), name="again"))
    assert calls() == ["Look: at b [Denied] Asked by a command on the server."]


@pytest.mark.parametrize(
    ("choice", "told"),
    [
        ("reject", "[Rejected] Asked by agent. Rejected by reviewer."),
        ("send_back", "[Sent back] Asked by agent. Sent back by reviewer."),
    ],
)
def test_a_call_that_was_turned_down_says_by_whom(cast, desk, choice, told):
    task = run(start(desk.pay, cast.agent))
    decide(cast.reviewer, task, choice, comment="no")
    run(task)
    assert calls() == [f"Pay 90 USD to acme {told}"]


def test_an_approval_that_was_recalled_is_not_a_payment_that_was(cast, desk):
    set_policy("rules: [{name: slow, match: {tool: transfer}, then: review, undo_window: 5m}]")
    task = run(start(desk.pay, cast.agent))
    request = decide(cast.reviewer, task)
    decisions.decide(cast.second_reviewer, request, "recall", digest=request.digest)
    run(task)
    (row,) = listed("kind:call")
    assert row.outcome == "recalled"
    assert row.review == "Approved by reviewer. Recalled by second_reviewer."


def test_an_edit_changes_the_sentence_and_voids_earlier_approvals(cast, desk, member):
    set_policy("rules: [{name: two, match: {tool: transfer}, then: review, stages: [{count: 2}]}]")
    task = run(start(desk.pay, cast.agent))
    decide(cast.reviewer, task)
    decide(cast.second_reviewer, task, "edit", args={"to": "zenith"})
    for name in ("ana", "bo"):
        decide(member(name), run(task))
    run(task)
    (row,) = listed("kind:call")
    assert row.sentence == "Pay 90 USD to zenith"
    assert row.approvers == ["ana", "bo"]
    assert calls("approver:reviewer") == []
    assert calls("person:reviewer") == calls("acme") == [str(row)]


def test_a_fallback_is_part_of_its_call():
    @tool(category="internal", summary="Wire to {to}")
    def wire(to: str) -> str:
        return "wired"

    @tool(category="internal", summary="Send to {to}", fallback=wire)
    def send(to: str) -> str:
        raise Permanent("closed")

    run(begin(lambda run: send("acme")))
    (row,) = listed("kind:call")
    assert (row.sentence, row.outcome) == ("Wire to acme", "done")
    assert calls("tool:send") == calls("tool:WIRE") == [str(row)]


def test_a_lost_answer_is_unknown_until_it_is_settled_and_a_late_one_overrules_that(cast):
    task = run(start(Desk(raising(OSError()), category="internal").pay))
    assert outcome() == "unknown"
    actions.cancel(THE_SERVER, task.pk)
    advance(PAST_SETTLING)
    decide(cast.operator, run(task), "did_not_happen")
    run(task)
    assert outcome() == "not_done"
    assert listed("kind:call")[0].review.endswith("Settled by operator.")
    step = task.steps.get()
    attempts.record_late_answer(step, 1, steps.event_body(step), Answer(True, output="receipt-1"))
    assert outcome() == "done"


@pytest.fixture
def ruled_out(cast):
    """A payment whose first try was ruled out, and a function that makes that try answer late."""
    desk = Desk(raising(OSError()), retry=AT_ONCE)
    desk.transfer.compensate(lambda receipt: None)
    task = run(begin(lambda run: [desk.transfer("acme", usd(90)), run.wait_for("never")]))
    decide(cast.reviewer, task)
    step = run(task).steps.get()
    first_try = attempts.event_body(fresh(task), step, 1)
    advance(PAST_SETTLING)
    decide(cast.operator, run(task), "did_not_happen")
    return run(task), partial(attempts.record_late_answer, step, 1, first_try)


def test_a_late_failure_of_an_earlier_form_does_not_describe_the_payment(cast, web, ruled_out):
    task, answer_late = ruled_out
    decide(cast.reviewer, task, "edit", args={"to": "zenith"})
    decide(cast.second_reviewer, run(task))
    run(task)
    before = calls()
    answer_late(Answer(False, error=OSError()))
    assert calls() == before
    assert before[0].startswith("Pay 90 USD to zenith [Done]")
    assert "acme" not in open_page(web.auditor, f"/audit/tasks/{task.pk}/").words("#effects")


def test_a_late_success_of_an_earlier_form_is_what_happened_and_has_its_own_approver(
    cast, ruled_out
):
    task, answer_late = ruled_out
    decide(cast.second_reviewer, task, "edit", args={"to": "zenith"})
    answer_late(Answer(True, output="receipt-1"))
    (row,) = listed("kind:call")
    assert (row.sentence, row.outcome, row.approvers) == (
        "Pay 90 USD to acme",
        "done",
        ["reviewer"],
    )


def test_a_payment_that_was_made_twice_is_never_called_undone(cast, web, ruled_out):
    task, answer_late = ruled_out
    decide(cast.reviewer, task)
    run(task)
    answer_late(Answer(True, output="receipt-1"))
    assert outcome() == "doubled"
    actions.cancel(THE_SERVER, task.pk)
    (advice,) = run(task).report["next"]
    assert ReportLine.CHECK_LATE_SUCCESS.made(advice)
    story = open_page(web.auditor, f"/audit/actions/{listed('outcome:doubled')[0].action.pk}/")
    assert "may have happened twice. Only one was undone" in story.words("#outcome")


def test_one_approval_of_two_is_not_called_an_approval(cast, desk):
    set_policy("rules: [{name: two, match: {tool: transfer}, then: review, stages: [{count: 2}]}]")
    task = run(start(desk.pay))
    decide(cast.reviewer, task)
    assert listed("kind:call")[0].review == "Approved by reviewer, which was not enough."
    decide(cast.second_reviewer, task)
    assert listed("kind:call")[0].review == "Approved by reviewer, second_reviewer."


def test_a_refusal_does_not_settle_an_earlier_try_that_may_have_happened():
    faults, retry = raising(OSError(), Transient("busy")), Retry(attempts=3, delay=60)
    task = run(start(Desk(faults, effect="idempotent", category="internal", retry=retry).pay))
    advance(200)
    run(task)
    assert Event.objects.filter(action="attempt.failed").count() == 1
    assert outcome() == "unknown"


def test_a_call_that_another_task_had_made_is_not_counted_as_made_again():
    desk = Desk(category="internal", unique="to")
    run(start(desk.pay))
    run(start(desk.pay))
    assert [row.outcome for row in listed("kind:call")] == ["done", "not_repeated"]


def test_a_parent_undoes_the_action_of_its_child():
    shop = Shop()

    def flow(run):
        run.join([run.spawn(shop.shop, {"items": "lamp"})])
        shop.buy("unsold")

    run_all(begin(flow))
    lamp, unsold = listed("kind:call")
    assert (lamp.sentence, lamp.outcome) == ("Buy lamp", "undone")
    assert lamp.action.undone_at > lamp.action.at
    assert unsold.outcome == "not_done"


def test_a_rerun_undoes_the_action_of_the_first_run(cast):
    shop = Shop()
    look = tool(name="look", effect="read")(raising(Permanent("down")))

    def flow(run):
        shop.buy("lamp")
        with run.escalating():
            look()
        run.wait_for("never")

    first = run(begin(flow))
    decide(cast.operator, first, "fail")
    second = run(rerun.rerun(cast.operator, run(first).pk))
    actions.cancel(cast.operator, second.pk)
    run(second)
    assert [row.action.task for row in listed("outcome:undone lamp")] == [first.pk]


def test_an_undoing_that_fails_leaves_the_call_in_effect_until_a_person_does_it(cast):
    task = run(start(Shop(on_undo=raising(Permanent("gone"))).shop, items="lamp unsold"))
    assert listed("lamp outcome:undo_failed")
    decide(cast.operator, task, "supply")
    run(task)
    assert [row.sentence for row in listed("outcome:undone")] == ["Buy lamp"]


def test_a_search_that_finds_a_payment_finds_its_recall():
    @tool(category="internal", retry=AT_ONCE)
    def pay(to: str) -> str:
        return "TR-1"

    @pay.compensate
    def recall(receipt: str) -> None: ...

    task = run(begin(lambda run: [pay("alice"), run.wait_for("never")]))
    actions.cancel(THE_SERVER, task.pk)
    run(task)
    index.catch_up()
    assert found(q="alice")[-1].tool == "pay.undo"
    assert "alice" not in found(q="alice")[-1].search


def test_a_change_is_one_row_with_its_request(cast):
    request = change_requests.propose_policy(cast.operator, "min_confidence: 0.5", "tighter")
    decisions.decide(cast.maker, request, "approve", digest=request.digest)
    assert list(map(str, listed("kind:policy"))) == [
        "Replace version 0 of the policy [Done] Asked by operator. Approved by maker."
    ]


def test_what_people_do_to_tasks_and_switches_are_actions(cast, desk):
    task = run(start(desk.pay, cast.agent))
    actions.pause(cast.operator, task.pk, "wait")
    kill_switch.trip(cast.operator, "drill")
    assert [row.sentence for row in listed("actor:operator")] == [
        "operator paused the task",
        "operator halted all agents",
    ]


def test_a_question_is_an_action(cast):
    task = run(begin(lambda run: run.ask("Which account?"), cast.agent))
    decide(cast.reviewer, task, "answer", results=["savings"])
    run(task)
    assert list(map(str, listed("kind:question"))) == [
        "Which account? [Answered] Asked by agent. Answered by reviewer."
    ]


def test_an_outcome_that_is_also_a_state_of_a_call_has_the_same_label():
    shared = set(Outcome.values) & set(CallState.values)
    assert set(CallState.values) - shared == {"permanent"}
    assert [Outcome(code).label for code in shared] == [CallState(code).label for code in shared]


def test_a_long_backlog_is_left_to_the_clock_and_is_told(monkeypatch):
    monkeypatch.setattr(index, "MAX_BATCH", 4)
    add(9)
    assert index.catch_up() == 9
    index.follow_to_the_end()
    assert index.catch_up() == 0
    assert Action.objects.count() == 9


def test_new_rules_make_the_list_again(monkeypatch):
    add(3)
    index.follow_to_the_end()
    Action.objects.update(outcome="as the old rules had it")
    monkeypatch.setattr(index, "READER", "actions 2")
    assert [row.action.outcome for row in listed()] == ["done"] * 3


@pytest.fixture
def recalled(cast):
    """A reviewed payment of 400 days ago, which was undone today."""
    set_clock(-400 * DAY)
    desk = Desk()
    desk.transfer.compensate(lambda receipt: None)
    task = run(begin(lambda run: [desk.transfer("acme", usd(90)), run.wait_for("never")]))
    decide(cast.reviewer, task)
    run(task)
    set_clock(0)
    actions.cancel(cast.operator, task.pk)
    run(task)
    sealing.seal()
    index.follow_to_the_end()
    return task


def findings():
    return [text for text in verified().findings if "past time" not in text]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_action SET outcome = 'done' WHERE kind = 'call'",
        "UPDATE audit_action SET approvers = '{operator}' WHERE kind = 'call'",
        "UPDATE audit_action SET search = '' WHERE kind = 'call'",
        "UPDATE audit_action SET at = 'infinity' WHERE kind = 'call'",
        "UPDATE audit_action SET id = id + 1000000 WHERE kind = 'call'",
        "DELETE FROM audit_action WHERE kind = 'call'",
        "DELETE FROM audit_actionevent WHERE is_undo",
        "UPDATE audit_actionevent SET is_undo = false",
        "INSERT INTO audit_actionevent VALUES (-5, -5, '', false)",
    ],
)
def test_verification_finds_a_changed_list_and_reindex_mends_it(recalled, statement):
    assert findings() == []
    execute_without_triggers(statement)
    assert {text.partition(",")[0] for text in findings()} == {
        "The list of actions differs from the events"
    }
    call_command("audit", "reindex")
    assert findings() == []
    assert outcome() == "undone"


def test_verification_finds_events_that_the_list_was_made_to_skip():
    add(2)
    index.follow_to_the_end()
    add(2)
    Follower.objects.update(taken=4)
    assert "list of actions differs" in verified().findings[0]


def test_an_event_that_a_reader_linked_out_of_turn_is_no_finding_and_is_put_right(desk):
    run(start(Desk(category="internal").pay))
    started, succeeded = Event.objects.filter(tool="transfer").order_by("pk")
    # As if the first had been sealed between the reader's two looks.
    for event in (succeeded, started):
        with transaction.atomic():
            index._lock()
            index._index([event.pk])
    assert Action.objects.filter(kind="call").count() == 2
    assert index.wrong_entries(None, None) == set()
    sealing.seal()
    index.follow_to_the_end()
    assert outcome() == "done"


def test_the_list_keeps_nothing_of_archived_events_and_has_them_again_once_restored(recalled):
    before = calls()
    archives = archive_older_than(365)
    assert not Action.objects.filter(search__contains="acme").exists()
    assert ActionEvent.objects.exclude(pk__in=Event.objects.values("pk")).count() == 0
    (row,) = listed("kind:call")
    assert (row.outcome, row.review) == ("undone", "")
    assert findings() == []
    for archive in archives:
        retention.restore(SERVER, archive.name)
    assert calls() == before
    assert findings() == []


def test_a_test_reads_what_an_auditor_would(engine):
    task = engine.run(Desk().pay)
    task.approve()
    (row,) = task.actions
    assert (row.sentence, row.outcome, row.approvers) == (
        "Pay 90 USD to acme",
        "done",
        ["checker-1"],
    )


def test_the_command_prints_actions_and_hints(cast, desk, capsys):
    decide(cast.reviewer, run(start(desk.pay, cast.agent)))
    call_command("audit", "search", "--actions", "$90")
    assert capsys.readouterr().out.endswith("[Not sent] Asked by agent. Approved by reviewer.\n")
    call_command("audit", "search", "action:approved")
    assert "Try action:approval.approved" in capsys.readouterr().err
