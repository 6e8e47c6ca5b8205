"""The rarer states of a call. tests/demo/test_pages_agree_with_the_bank.py has the usual ones."""

import random

import pytest
from django.db import transaction

from agentops import Money, Permanent, Retry, Transient, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import attempts, steps
from agentops.engine.tool_threads import Answer
from agentops.guards import breakers, kill_switch
from agentops.tasks import actions, call_descriptions, consequences, endings, pruning, rerun
from agentops.tasks.call_states import totals
from agentops.tasks.models import Ending, Task, lock_task
from agentops.tasks.wording import WaitingNote
from approvals.models import Approval
from audit.visibility import EVERYTHING
from tests.driving import (
    PAST_SETTLING,
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    pending,
    raising,
    run,
    run_all,
    set_policy,
    start,
    start_calling,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")


def calls(task, **options):
    return call_descriptions.of_tasks([fresh(task)], **options)[task.pk].calls


def states(task):
    return [call.state for call in calls(task)]


def test_reads_are_left_out():
    look = tool(name="look", effect="read")(lambda: 1)
    shop = Shop()
    assert states(run(begin(lambda run: [look(), shop.buy("a")]))) == ["done"]


def test_an_allowed_call_that_is_held_has_no_step_and_is_described_all_the_same():
    kill_switch.trip(THE_SERVER, "drill")
    task = run(start(Desk(category="internal").pay))
    assert not task.steps.exists()
    (call,) = calls(task)
    assert str(call) == "Pay 90 USD to acme [Not sent] It waits for the release of the halt."
    assert call.amount == usd(90)


def test_a_held_call_is_described_from_the_note_of_an_earlier_version():
    kill_switch.trip(THE_SERVER, "drill")
    task = run(start(Desk(category="internal").pay))
    Task.objects.update(waiting_note=WaitingNote.NEXT_CALL(summary="Pay 90 USD to acme"))
    assert [call.summary for call in calls(task)] == ["Pay 90 USD to acme"]


def test_a_redacted_amount_is_in_no_description():
    kill_switch.trip(THE_SERVER, "drill")
    (call,) = calls(run(start(Desk(category="internal", redact=["amount"]).pay)))
    assert call.amount is None


def test_a_call_behind_a_breaker_says_so():
    desk = Desk(category="internal")
    breakers.trip(THE_SERVER, "tool", "transfer", "bank outage")
    (call,) = calls(run(start(desk.pay)))
    assert call.state == "not_sent"
    assert "bank outage" in call.detail


def test_a_refused_try_is_not_sent_and_a_lost_one_is_unknown():
    retry = Retry(attempts=3, delay=60)
    desk = Desk(
        raising(Transient("busy"), OSError()), effect="idempotent", category="internal", retry=retry
    )
    task = run(start(desk.pay))
    assert str(calls(task)[0]).endswith(
        "[Not sent] It will be tried again. The last try failed: busy"
    )
    advance(200)
    assert states(run(task)) == ["unknown"]


def test_the_note_of_a_held_call_in_doubt_does_not_call_it_the_next_payment():
    desk = Desk(raising(OSError()), effect="idempotent", category="internal", retry=Retry(delay=60))
    task = run(start(desk.pay))
    kill_switch.trip(THE_SERVER, "drill")
    advance(200)
    assert run(task).waiting_note == "Next: find out whether this has happened: Pay 90 USD to acme"


def test_an_attempt_whose_worker_is_silent_past_its_deadline_is_no_longer_in_flight():
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    worker = pause.holding(task)
    before = states(task)
    advance(31)
    after = states(task)
    pause.end()
    worker.result(60)
    assert before == ["in_flight"]
    assert after == ["unknown"]


def test_a_failed_call_that_reports_success_late_has_happened(cast):
    task = run(start(Desk(raising(OSError()), category="internal").pay))
    actions.cancel(THE_SERVER, task.pk)
    advance(PAST_SETTLING)
    decide(cast.operator, run(task), "did_not_happen")
    assert states(run(task)) == ["not_done"]
    step = task.steps.get()
    attempts.record_late_answer(step, 1, steps.event_body(step), Answer(True, output="receipt-1"))
    assert states(task) == ["permanent"]
    advance(30 * 24 * 3600)
    pruning.prune()
    assert not task.steps.exists()
    assert states(task) == ["permanent"]


def test_a_rejection_shows_before_a_worker_has_acted_on_it(cast, desk):
    task = run(start(desk.pay))
    decide(cast.reviewer, task, "reject", comment="wrong payee")
    assert states(task) == ["not_done"]
    assert calls(run(task))[0].detail == "It was turned down. reviewer said: wrong payee"


def test_a_request_shows_an_edit_before_a_worker_has_copied_it(cast, desk):
    task = run(start(desk.pay))
    decide(cast.reviewer, task, "edit", args={"amount": {"amount": "1200.50", "currency": "EUR"}})
    (call,) = call_descriptions.of_requests([pending(task)]).values()
    assert call.summary == "Pay 1,200.50 EUR to acme"
    assert call.amount == Money("1200.50", "EUR")


def test_a_call_that_fell_back_is_one_call_and_its_first_request_follows_it(cast):
    @tool(category="internal", summary="Wire {amount} to {to}")
    def wire(to: str, amount: Money) -> str:
        return "wired"

    task = run(start(Desk(raising(Permanent("no route")), fallback=[wire]).pay))
    decide(cast.reviewer, task)
    (call,) = calls(run(task))
    assert call.summary == "Wire 90 USD to acme"
    assert call.stands_in_for == "In place of: Pay 90 USD to acme. That did not happen: no route"
    assert list(call_descriptions.of_requests(Approval.objects.all()).values()) == [call]


def test_a_repeat_is_not_counted_as_money_and_keeps_the_first_from_being_undone():
    desk = Desk(category="internal", unique="to")
    desk.transfer.compensate(lambda receipt: None)
    first = run(start(desk.pay))
    assert states(first) == ["done"]
    second = run(start(desk.pay))
    assert list(map(str, totals(calls(second)))) == ["Already done: 1 call"]
    assert states(first) == ["permanent"]


def test_a_childs_call_is_undone_once_its_parent_has_undone_it():
    shop = Shop()
    task = run_all(
        begin(lambda run: [run.join([run.spawn(shop.shop, {"items": "a"})]), run.wait_for("x")])
    )
    child = task.children.get()
    assert states(child) == ["done"]
    actions.cancel(THE_SERVER, task.pk)
    run_all()
    assert states(child) == ["undone"]


def test_the_first_run_follows_a_call_that_its_rerun_has_undone():
    shop = Shop()
    first = run(begin(lambda run: [shop.buy("a"), run.wait_for("x")]))
    with transaction.atomic():
        endings.request_ending(lock_task(first.pk), Ending.FAIL, "stopped by the test")
    second = run(rerun.rerun(THE_SERVER, run(first).pk))
    actions.cancel(THE_SERVER, second.pk)
    run(second)
    assert shop.log == ["a", "-a"]
    assert states(first) == ["undone"]


def test_a_pruned_task_is_described_from_its_report():
    task = run(start(Shop().shop, items="a commit b unsold"))
    before = [(call.summary, call.state) for call in calls(task)]
    advance(30 * 24 * 3600)
    pruning.prune()
    assert not task.steps.exists()
    assert before == [("Buy a", "permanent"), ("Buy b", "undone"), ("Buy unsold", "not_done")]
    assert [(call.summary, call.state) for call in calls(task)] == before


def test_a_long_task_gives_its_latest_calls_and_says_that_there_are_more():
    task = run(start(Shop().shop, items="a b c d"))
    found = call_descriptions.of_tasks([task], limit=2)[task.pk]
    assert [call.summary for call in found.calls] == ["Buy c", "Buy d"]
    assert not found.is_complete


def test_totals_keep_states_and_currencies_apart():
    set_policy("""
        always_review_over: [9 USD, 9 EUR]
        rules: [{name: closed, match: {when: 'args.to == "x"'}, then: deny}]
    """)
    desk = Desk(category="internal")
    payments = [("a", "1.10 USD"), ("b", "2.20 USD"), ("c", "4 EUR"), ("x", "8 USD")]
    tasks = [
        run(start_calling(desk.transfer, to=to, amount=Money(*text.split())))
        for to, text in payments
    ]
    assert list(map(str, totals(call for task in tasks for call in calls(task)))) == [
        "Done, cannot be undone: 3 calls, 4 EUR, 3.30 USD",
        "Did not happen: 1 call, 8 USD",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_the_preview_of_a_cancel_is_what_then_happens_in_any_family(seed):
    """Each task of a random family buys, commits and spawns, and then ends or waits."""
    chance, shop, items = random.Random(seed), Shop(), iter(range(1000))

    def script(depth):
        moves = chance.choices(["buy", "commit", "spawn"], [4, 1, 3 * (depth < 2)], k=4)
        details = {
            "buy": lambda: f"item-{next(items)}",
            "commit": lambda: None,
            "spawn": lambda: script(depth + 1),
        }
        ending = [["wait", None]] if depth == 0 or chance.random() < 0.5 else []
        return [[move, details[move]()] for move in moves] + ending

    @workflow
    def member(run, moves: list):
        for move, detail in moves:
            match move:
                case "buy":
                    shop.buy(detail)
                case "commit":
                    run.commit()
                case "spawn":
                    run.spawn(member, {"moves": detail})
                case "wait":
                    run.wait_for("never")

    root = run_all(start(member, moves=script(0)))
    preview = consequences.preview_cancel([root])
    actions.cancel(THE_SERVER, root.pk)
    run_all()

    bought = {f"Buy {line}" for line in shop.log if not line.startswith("-")}
    given_back = {f"Buy {line[1:]}" for line in shop.log if line.startswith("-")}
    assert {call.summary for call in preview.undone} == given_back
    assert {call.summary for call in preview.staying} == bought - given_back


def test_an_edit_of_a_paused_tasks_call_shows_everywhere(cast, desk):
    task = run(start(desk.pay))
    actions.pause(THE_SERVER, task.pk)
    decide(
        cast.reviewer,
        task,
        "edit",
        args={"to": "bob", "amount": {"amount": "9", "currency": "USD"}},
    )
    (call,) = calls(run(task))
    assert call.summary == "Pay 9 USD to bob"
    assert call.amount == usd(9)


@pytest.mark.parametrize(
    ("error", "choice", "state"),
    [
        (Permanent(), "supply", "permanent"),
        (Permanent(), "fail", "not_done"),
        (Permanent(), "retry", "not_sent"),
        (OSError(), "happened", "done"),
        (OSError(), "did_not_happen", "not_sent"),
    ],
)
def test_an_operators_decision_counts_while_the_task_is_paused(cast, error, choice, state):
    desk = Desk(raising(error), category="internal")
    desk.transfer.compensate(lambda receipt: None)

    def flow(run):
        with run.escalating():
            desk.pay(run)

    task = run(begin(flow))
    advance(PAST_SETTLING)
    actions.pause(THE_SERVER, run(task).pk)
    decide(cast.operator, task, choice, results=["R-1"] if choice in ("supply", "happened") else [])
    assert states(run(task)) == [state]


def test_a_release_lists_every_effect_that_a_held_rollback_has_yet_to_undo():
    shop = Shop()

    def flow(run):
        shop.shop(run, "kept commit a")
        run.join([run.spawn(shop.shop, {"items": "b"})])
        shop.buy("c")
        run.wait_for("never")

    task = run_all(begin(flow))
    kill_switch.trip(THE_SERVER, "drill")
    actions.cancel(THE_SERVER, task.pk)
    run_all()
    listed = consequences.open_calls(EVERYTHING).being_undone
    assert [call.summary for call in listed] == ["Buy a", "Buy b", "Buy c"]


def test_a_release_says_that_a_call_in_doubt_is_sent_again_unless_it_is_paused():
    desk = Desk(raising(OSError()), effect="idempotent", category="internal", retry=Retry(delay=60))
    task = run(start(desk.pay))
    kill_switch.trip(THE_SERVER, "drill")
    advance(200)
    run(task)
    assert len(consequences.open_calls(EVERYTHING).to_be_repeated) == 1
    actions.pause(THE_SERVER, task.pk)
    assert consequences.open_calls(EVERYTHING).to_be_repeated == []
    assert len(consequences.open_calls(EVERYTHING).may_have_happened) == 1


def test_a_release_does_not_promise_a_call_that_a_breaker_holds():
    desk = Desk(category="internal")
    breakers.trip(THE_SERVER, "tool", "transfer", "bank outage")
    run(start(desk.pay))
    kill_switch.trip(THE_SERVER, "drill")
    assert consequences.open_calls(EVERYTHING).to_be_sent == []
    assert len(consequences.open_calls(EVERYTHING).kept_back) == 1
