import pytest
from django.db import connection, transaction

from agentops import Money, Permanent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine.worker import run_task
from agentops.tasks import actions, pruning
from agentops.tasks.models import Step
from approvals.models import Approval
from tests.driving import (
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    pending,
    raising,
    run,
    run_all,
    start,
    start_calling,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")
NEXT_LOOK = 16


def test_two_tasks_paying_one_invoice_at_once_make_one_payment_and_both_get_its_result():
    desk = Desk(category="internal", unique="to")
    tasks = [start(desk.pay), start(desk.pay)]
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("LOCK tasks_claim")
        workers = [in_thread(run_task, task.pk) for task in tasks]
        until_blocked(2)
    for worker in workers:
        worker.result()
    advance(NEXT_LOOK)
    assert ([run(task).result for task in tasks], desk.paid) == (["receipt-1"] * 2, ["acme"])


def test_a_repeat_waits_for_the_first_and_asks_no_reviewer(cast):
    desk = Desk(unique="to")
    first, second = run(start(desk.pay)), run(start(desk.pay))
    assert str(first.pk)[:8] in second.waiting_note
    decide(cast.reviewer, first)
    run(first)
    advance(NEXT_LOOK)
    assert (run(second).result, Approval.objects.count()) == ("receipt-1", 1)
    assert "Not made again" in fresh(second).report["done"][0]["note"]


@pytest.mark.parametrize(
    "end",
    [
        lambda cast, task: decide(cast.reviewer, task, "reject", comment="no"),
        lambda cast, task: actions.cancel(cast.operator, task.pk),
    ],
)
def test_if_the_first_does_not_happen_the_second_is_reviewed_for_itself(cast, end):
    desk = Desk(unique="to")
    first, second = run(start(desk.pay)), run(start(desk.pay))
    end(cast, first)
    run(first)
    advance(NEXT_LOOK)
    assert (run(second).waiting_for, desk.paid) == ("approval", [])


def test_an_unknown_outcome_keeps_a_repeat_waiting():
    desk = Desk(raising(TimeoutError()), category="internal", unique="to")
    run(start(desk.pay))
    second = run(start(desk.pay))
    advance(3600)
    assert (run_all(second).waiting_for, desk.paid) == ("timer", ["acme"])


@pytest.mark.parametrize(
    "other", [{"amount": {"amount": "91", "currency": "USD"}}, {"to": " ACME"}]
)
def test_a_repeat_with_other_arguments_goes_to_a_person(cast, other):
    desk = Desk(category="internal", unique="to")
    run(start(desk.pay))
    task = run(start(desk.pay, **other))
    assert "same to with other arguments: Pay 90 USD to acme" in pending(task).reasons[0]
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-2"


def test_what_a_fallback_paid_is_not_paid_again():
    @tool(category="internal")
    def wire(to: str, amount: Money) -> str:
        return "wired"

    desk = Desk(raising(Permanent()), category="internal", unique="to", fallback=[wire])
    assert [run(start(desk.pay)).result for _ in range(2)] == ["wired"] * 2
    assert len(desk.paid) == 1


def test_it_is_remembered_after_pruning():
    desk = Desk(category="internal", unique="to")
    run(start(desk.pay))
    advance(8 * 86400)
    pruning.prune()
    assert not Step.objects.exists()
    assert (run(start(desk.pay)).result, desk.paid) == ("receipt-1", ["acme"])


def test_what_is_being_undone_is_not_handed_out_and_can_then_be_done_again():
    pause = Pause()
    shop = Shop(on_undo=lambda _: pause(), unique="item")
    first = start(shop.shop, items="a unsold")
    run_task(first.pk)
    undoing = pause.holding(first)
    second = run(start(shop.shop, items="a"))
    assert second.waiting_for == "timer"
    pause.end()
    undoing.result()
    advance(NEXT_LOOK)
    assert (run(second).state, shop.log) == ("completed", ["a", "-a", "a"])


def test_a_repeat_does_not_undo_what_another_task_did():
    shop = Shop(unique="item")
    run(start(shop.shop, items="a"))
    assert (run(start(shop.shop, items="a unsold")).state, shop.log) == ("failed", ["a"])


def test_an_effect_that_another_task_counts_on_is_not_undone():
    shop = Shop(unique="item")
    first = run(begin(lambda run: [shop.buy("a"), run.sleep(60)]))
    second = run(start(shop.shop, items="a"))
    actions.cancel(THE_SERVER, first.pk)
    assert str(second.pk)[:8] in run(first).report["done"][0]["note"]
    assert shop.log == ["a"]


def test_a_request_is_opened_again_once_a_later_one_for_its_object_has_paid(cast):
    desk = Desk(unique="to")
    earlier, later = run(start(desk.pay)), run(start(desk.pay, amount=Money("110", "USD")))
    for task in (later, earlier):
        decide(cast.reviewer, task)
        run(task)
    assert ("110 USD" in pending(earlier).reasons[-1], desk.paid) == (True, ["acme"])


def test_a_repeat_that_was_rolled_back_counts_on_nothing():
    shop = Shop(unique="item")
    payer = run(begin(lambda run: [shop.buy("a"), run.sleep(60)]))
    repeater = run(start(shop.shop, items="a unsold"))
    actions.cancel(THE_SERVER, payer.pk)
    assert (run(payer).state, shop.log, repeater.report["done"]) == ("cancelled", ["a", "-a"], [])


def test_nor_does_one_that_was_the_first_step_of_a_continuation():
    shop = Shop(unique="item")
    payer = run(begin(lambda run: [shop.buy("a"), run.sleep(60)]))

    def repeat(run, is_continued: bool = False):
        if not is_continued:
            run.continue_as_new(is_continued=True)
        shop.buy("a")
        shop.buy("unsold")

    run_all(begin(repeat, name="repeat"))
    actions.cancel(THE_SERVER, payer.pk)
    run(payer)
    assert shop.log == ["a", "-a"]


def test_a_committed_repeat_keeps_the_effect_from_its_own_familys_rollback():
    shop = Shop(unique="item")

    def flow(run):
        for items in ("a", "a commit"):
            run.join([run.spawn(shop.shop, {"items": items})])
        shop.buy("unsold")

    assert (run_all(begin(flow)).state, shop.log) == ("failed", ["a"])


def test_a_repeat_gets_a_fallbacks_result_as_the_fallbacks_type():
    @tool(category="internal")
    def cheque(invoice: str) -> int:
        return 42

    @tool(category="internal", unique="invoice", fallback=[cheque])
    def wire(invoice: str) -> str:
        raise Permanent

    first = run(start_calling(wire, invoice="7"))
    assert (first.result, run(begin(lambda run: wire("7"))).result) == (42, 42)
