"""Each layer of recovery, as the demo shows it."""

from types import SimpleNamespace

import pytest

from agentops import Money
from tests.driving import Pause
from tests.waiting import until

PAID, NOTHING = "312.75", "0.00"


@pytest.fixture
def pay(engine, demo):
    def approved():
        task = engine.run(demo.desk.pay_invoice, number="INV-1004")
        task.approve()
        engine.advance(60)
        return task

    return approved


def test_a_flaky_bank_is_tried_again(demo, pay):
    demo.make("bank", "flaky")
    task = pay()
    task.approve()
    assert (task.result, task.steps[1].tries, demo.spent()) == ("TR-00001", 3, [PAID, NOTHING])


@pytest.mark.parametrize("trouble", ["slow", "lossy"])
def test_a_lost_answer_is_settled_by_verify(demo, pay, trouble, monkeypatch):
    assert demo.desk.transfer.timeout < demo.bank.SLOW_SECONDS
    slowness = Pause()
    monkeypatch.setattr(demo.bank, "time", SimpleNamespace(sleep=lambda _: slowness()))
    demo.make("bank", trouble)
    task = pay()
    task.approve()
    assert (task.result, demo.spent()) == ("TR-00001", [PAID, NOTHING])
    assert "verify" in task.steps[1].note
    slowness.end()
    until(lambda: not task.steps[1].attempts.filter(abandoned=True, late_outcome=""))


def test_the_reserve_bank_stands_in(demo, pay):
    demo.make("bank", "down")
    task = pay()
    assert task.approval.tool == "wire_from_reserve"
    task.approve()
    task.approve()
    assert (task.result, demo.spent()) == ("RS-00001", [NOTHING, PAID])
    assert "stood in" in task.degraded[0]


def test_with_both_banks_down_an_operator_is_asked(engine, demo, pay):
    demo.make("bank", "down")
    demo.make("reserve-bank", "down")
    task = pay()
    task.approve()
    engine.advance(60)
    assert task.approval.kind == "escalation"
    demo.make("bank", "none")
    task.decide("retry")
    task.approve()
    task.approve()
    assert (task.result, demo.spent()) == ("TR-00001", [PAID, NOTHING])


def test_an_email_follows_when_mail_is_back(engine, demo, pay):
    demo.make("mail", "down")
    task = pay()
    task.approve()
    engine.advance(60)
    assert (task.state, len(task.degraded), demo.outbox()) == ("completed", 1, [])
    task.approve()
    demo.make("mail", "none")
    engine.advance(60)
    assert ["INV-1004 is paid" in text for text in demo.outbox()] == [True]


def test_an_invoice_is_paid_once(engine, demo, pay):
    pay().approve()
    again = engine.run(demo.desk.pay_invoice, number="INV-1004")
    again.reject()
    assert (again.result, demo.spent()) == ("TR-00001", [PAID, NOTHING])


def test_all_or_none_recalls_the_first_payment(engine, demo):
    task = engine.run(demo.desk.pay_all_or_none)
    task.approve()
    assert (task.state, demo.spent()) == ("rolled_back", [NOTHING, NOTHING])


def test_two_invoices_of_three_are_an_outcome(engine, demo):
    task = engine.run(demo.desk.pay_each)
    for _ in range(4):
        task.approve()
    assert task.result == ["TR-00001", "TR-00002", None]


def test_a_person_chooses_the_amount_after_the_delivery(engine, demo):
    task = engine.run(demo.desk.pay_on_delivery, number="INV-1003")
    task.send("delivered")
    task.decide("answer", Money("700.00", "USD"))
    task.approve()
    assert demo.spent() == ["700.00", NOTHING]
