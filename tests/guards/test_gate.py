import pytest

from agentops import Money, tool, workflow
from tests.driving import Desk, pending, run, start, start_calling

pytestmark = pytest.mark.usefixtures("db")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "outside system"),
        ({"effect": "idempotent", "category": "data_write"}, "stored data"),
        ({"category": "user_output"}, "to a person"),
        ({"category": "internal", "irreversible": True}, "cannot be undone"),
        ({"effect": "read", "sensitive": True}, "sensitive"),
    ],
)
def test_what_needs_a_person(options, reason):
    desk = Desk(**options)
    task = run(start(desk.pay))
    assert reason in " ".join(pending(task).reasons)
    assert desk.paid == []


@pytest.mark.parametrize("options", [{"effect": "read"}, {"category": "internal"}])
def test_what_needs_nobody(options):
    assert run(start(Desk(**options).pay, amount=Money("10000.00", "USD"))).state == "completed"


@pytest.mark.parametrize(
    ("amount", "reason"),
    [
        (Money("10000.01", "USD"), "over"),
        (Money("-1", "USD"), "negative"),
        (Money("1", "XTS"), "XTS"),
    ],
)
def test_an_amount_never_passes_as_small_unless_it_is(amount, reason):
    task = run(start(Desk(category="internal").pay, amount=amount))
    assert reason in pending(task).reasons[0]


@pytest.mark.parametrize("amount", [lambda cents: Money("NaN", "USD"), lambda cents: cents])
def test_an_amount_that_cannot_be_worked_out_goes_to_a_person(amount):
    charge = tool(name="charge", category="internal", amount=amount)(lambda cents: None)
    assert "amount is unknown" in pending(run(start_calling(charge, cents=5))).reasons[0]


@pytest.mark.parametrize(("confidence", "state"), [(0.69, "waiting"), (0.7, "completed")])
def test_low_confidence_is_not_hidden_by_an_inner_block(confidence, state):
    desk = Desk(category="internal")

    @workflow
    def flow(run):
        with run.because("a guess", confidence=confidence), run.because("sure", confidence=1):
            desk.pay(run)

    assert run(start(flow)).state == state
