"""At each moment of a payment's life, every page has to agree with the bank's own ledger."""

from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

import pytest

from agentops.guards import kill_switch
from agentops.tasks import actions
from audit.actors import SERVER
from tests.driving import Pause, advance, begin, decide, fresh, nudge, pending, run, usd
from tests.pages import open_page, open_task

# The states that a page may give, by what the ledger has.
MAY_SAY = {
    "nothing": {"not_sent", "not_done", "in_flight", "unknown"},
    "paid": {"in_flight", "unknown", "done", "permanent", "being_undone", "undo_failed"},
    "recalled": {"being_undone", "undone"},
}
PAST_SETTLING = 200


class Payment:
    """500 USD to alice, approved, in a task that then stays open so that it can be cancelled."""

    def __init__(self, demo, cast, monkeypatch):
        self.demo, self.cast, self.monkeypatch = demo, cast, monkeypatch
        # Or a slow moment would time out the attempt that a test holds in flight.
        for tool in (demo.desk.transfer, demo.desk.recall):
            monkeypatch.setattr(tool, "timeout", 60)

    def approve(self, commit=False):
        def flow(run):
            self.demo.desk.transfer("alice", usd("500.00"), "INV-1")
            if commit:
                run.commit()
            run.wait_for("never")

        self.task = run(begin(flow, self.cast.agent))
        self.request = pending(self.task)
        decide(self.cast.reviewer, self.task)

    def pay(self, commit=False):
        self.approve(commit)
        run(self.task)

    def cancel(self):
        actions.cancel(self.cast.operator, self.task.pk)

    def halt(self):
        kill_switch.trip(self.cast.operator, "the bank is down")

    def ledger(self):
        transfers = self.demo.bank.main.transfers()
        assert [(each.payee, each.amount) for each in transfers] in ([], [("alice", Decimal(500))])
        if not transfers:
            return "nothing"
        return "recalled" if transfers[0].is_recalled else "paid"

    def around(self, method, before=lambda: None, after=lambda: None):
        """Make the bank do something more, the next time that this method is called."""
        bank = self.demo.bank.Bank
        real = getattr(bank, method)

        def wrapped(*args):
            self.monkeypatch.setattr(bank, method, real)
            before()
            result = real(*args)
            after()
            return result

        self.monkeypatch.setattr(bank, method, wrapped)

    @contextmanager
    def stopped_in(self, method, when):
        pause = Pause()
        self.around(method, **{when: pause})
        worker = pause.holding(self.task)
        yield
        pause.end()
        worker.result(60)


def drop_the_line():
    raise ConnectionResetError


def held(payment):
    payment.approve()
    payment.halt()
    run(payment.task)
    yield


def on_its_way_to_the_bank(payment):
    payment.approve()
    with payment.stopped_in("send", "before"):
        yield


def paid_but_not_answered(payment):
    payment.approve()
    with payment.stopped_in("send", "after"):
        yield


def in_doubt_and_paid(payment):
    payment.around("send", after=drop_the_line)
    payment.pay()
    yield


def in_doubt_and_not_paid(payment):
    payment.around("send", before=drop_the_line)
    payment.pay()
    yield


def in_doubt_and_halted(payment):
    payment.around("send", after=drop_the_line)
    payment.pay()
    payment.halt()
    advance(PAST_SETTLING)
    assert run(payment.task).waiting_for == "kill_switch"
    yield


def paid(payment):
    payment.pay()
    yield


def past_a_commit(payment):
    payment.pay(commit=True)
    yield


def recall_held(payment):
    payment.pay()
    payment.halt()
    payment.cancel()
    run(payment.task)
    yield


def recalled_but_not_answered(payment):
    payment.pay()
    payment.cancel()
    with payment.stopped_in("recall", "after"):
        yield


def recall_refused(payment):
    def refuse():
        raise payment.demo.bank.Declined("too late")

    payment.pay()
    payment.around("recall", before=refuse)
    payment.cancel()
    run(payment.task)
    yield


def recalled(payment):
    payment.pay()
    payment.cancel()
    run(payment.task)
    yield


@dataclass
class Expected:
    ledger: str
    state: str
    # Its section of the release page and of the cancel dialog. None if it is in none.
    on_release: str | None
    on_cancel: str | None


MOMENTS = {
    held: Expected("nothing", "not_sent", "to_be_sent", "never_sent"),
    on_its_way_to_the_bank: Expected("nothing", "in_flight", "may_have_happened", "uncertain"),
    paid_but_not_answered: Expected("paid", "in_flight", "may_have_happened", "uncertain"),
    in_doubt_and_paid: Expected("paid", "unknown", "may_have_happened", "uncertain"),
    in_doubt_and_not_paid: Expected("nothing", "unknown", "may_have_happened", "uncertain"),
    in_doubt_and_halted: Expected("paid", "unknown", "may_have_happened", "uncertain"),
    paid: Expected("paid", "done", None, "undone"),
    past_a_commit: Expected("paid", "permanent", None, "stays"),
    recall_held: Expected("paid", "being_undone", "being_undone", "undone"),
    recalled_but_not_answered: Expected("recalled", "being_undone", "being_undone", "undone"),
    recall_refused: Expected("paid", "undo_failed", "being_undone", "stays"),
    recalled: Expected("recalled", "undone", None, None),
}
# What the ledger may have once a cancel with undo has run its course, by what the dialog said.
AFTER_CANCEL = {
    "never_sent": {"nothing"},
    "uncertain": {"nothing", "recalled"},
    "undone": {"recalled"},
    "stays": {"paid"},
}


@pytest.fixture
def payment(demo, cast, monkeypatch):
    return Payment(demo, cast, monkeypatch)


def sections_with_a_call(page, attribute):
    found = page.html.select(f"[{attribute}]:has([data-call-state])")
    return [section[attribute] for section in found]


@pytest.mark.parametrize("moment", MOMENTS)
def test_every_page_agrees_with_the_ledger(payment, web, moment):
    expected = MOMENTS[moment]
    with contextmanager(moment)(payment):
        if not kill_switch.current():
            payment.halt()
        ledger = payment.ledger()
        task_list = open_page(web.operator, "/tasks/")
        task_page = open_task(web.operator, payment.task)
        request = open_page(web.reviewer, f"/approvals/{payment.request.pk}/")
        release = open_page(web.operator, "/controls/release/")
        audit = open_page(web.auditor, "/audit/?q=alice+kind:call")

    assert ledger == expected.ledger
    (in_the_trail,) = (each["data-outcome"] for each in audit.html.select("[data-outcome]"))
    assert in_the_trail in MAY_SAY[ledger]
    said = {
        "task list": task_list.call_states(),
        "task page": task_page.call_states("#calls"),
        "timeline": task_page.call_states("#step-1"),
        "request": request.call_states("#action"),
    }
    if expected.on_release:
        said["release page"] = release.call_states()
    if expected.on_cancel:
        said["cancel dialog"] = task_page.call_states("#do-cancel")
    assert said == {place: [expected.state] for place in said}
    assert expected.state in MAY_SAY[ledger]
    assert sections_with_a_call(release, "data-group") == [*filter(None, [expected.on_release])]
    assert sections_with_a_call(task_page, "data-forecast") == [*filter(None, [expected.on_cancel])]
    for page in (task_list, task_page, request, release):
        assert "Next:" not in page.words()
    if expected.state in ("done", "permanent", "undone"):
        receipt = payment.demo.bank.main.transfers()[0].receipt
        assert f"Bank receipt: {receipt}" in task_page.words("#calls")
        assert f"Bank receipt: {receipt}" in request.words("#action")


@pytest.mark.parametrize("moment", [moment for moment in MOMENTS if MOMENTS[moment].on_cancel])
def test_a_cancel_does_what_its_dialog_said(payment, web, moment):
    with contextmanager(moment)(payment):
        (forecast,) = sections_with_a_call(open_task(web.operator, payment.task), "data-forecast")
        payment.cancel()
    kill_switch.release(SERVER, "over")
    nudge(payment.task)
    advance(PAST_SETTLING)
    run(payment.task)

    assert payment.ledger() in AFTER_CANCEL[forecast]
    assert fresh(payment.task).is_final or moment is recall_refused
    (state,) = open_task(web.operator, payment.task).call_states("#calls")
    assert state in MAY_SAY[payment.ledger()] - {"in_flight", "unknown", "being_undone", "not_sent"}


def test_the_release_page_never_adds_a_recall_or_a_sent_payment_to_what_will_be_paid(
    payment, web, cast, engine
):
    engine.apply_policy("rules: [{name: small, match: {amount_at_most: 100 USD}, then: allow}]")
    pay = payment.demo.desk.send_payment
    payment.pay()
    payment.around("send", after=drop_the_line)
    engine.run(pay, to="in-doubt", amount=usd("7.00"))
    approved = [
        engine.run(pay, to=to, amount=usd(sum)) for to, sum in (("b", "200.00"), ("c", "300.50"))
    ]
    payment.halt()
    payment.cancel()
    for task in approved:
        task.approve()
    engine.run(pay, to="not-judged-yet", amount=usd("9000.00"))

    page = open_page(web.operator, "/controls/release/")
    assert page.words("[data-group=to_be_sent] .totals") == "Not sent: 2 calls, 500.50 USD"
    assert "500.00 USD" in page.words("[data-group=being_undone]")
    assert "9,000.00 USD" in page.words("[data-group=to_be_judged]")
    assert "7.00 USD" in page.words("[data-group=may_have_happened]")
