import pytest

from agentops import Money, tool
from audit.actions import index
from tests.audit.conftest import found, listed
from tests.driving import begin, decide, run

PAYMENTS = [
    ("alice", "1250.00", "USD", "INV-1001"),
    ("bruno", "4100", "USD", "inv_2002"),
    ("chen", "4100", "EUR", "INV3003"),
    ("dara", "90.50", "GBP", "PO-2026-0042"),
    ("emeka", "1250000", "JPY", "7781"),
    ("gita", "11", "USD", "Invoice ABC 5512 for March"),
    ("hana", "12", "USD", "2026-0077"),
    ("ivo", "13", "USD", "20260099"),
    ("juno", "14", "USD", "RF18 5390 0754 7034"),
]


@pytest.fixture(autouse=True)
def _paid(cast):
    # With no sentence, its events hold the amount in one spelling, as those of old versions do.
    @tool(amount="amount", category="internal")
    def pay(to: str, amount: Money, reference: str) -> None: ...

    @tool(category="internal")
    def credit(to: str, points: float) -> None: ...

    def flow(run):
        for to, amount, currency, reference in PAYMENTS:
            pay(to, Money(amount, currency), reference)
        credit("farid", 7300.5)

    task = run(begin(flow))
    while task.state != "completed":
        decide(cast.reviewer, task)
        task = run(task)
    index.catch_up()


SPELLINGS = {
    "alice": [
        *("$1,250", "1,250.00", "1.250,00", "1250.0", "1 250,00 $", "$ 1,250", "USD 1,250"),
        *("1,250 USD", "1250usd", "US$1250", "1'250.00", "\uff04\uff11\uff0c\uff12\uff15\uff10"),
        *("1\u202f250,00", "$1,250.", "amount:$1,250", 'amount:"1 250,00 USD"'),
        *("#INV-1001", "INV1001", "inv_1001", "INV/1001", "inv 1001", "INV\u20131001"),
        *("(INV-1001),", "#1001", "($1,250)", "$1,250?"),
    ],
    "bruno": ["4100USD", "4,100 usd", "$4100.00", "INV-2002", "INV2002"],
    "chen": ["€4.100", "4100 EUR", "4.100,00€", "INV-3003", "#inv-3003", "amount>4000 EUR"],
    "dara": ["£90.5", "90,50", "amount=90,50", "PO20260042", "po-20260042", "PO/2026/0042"],
    "emeka": ["¥1,250,000", "1.250.000", "12,50,000", "1 250 000 円", "#7781"],
    "gita": ["ABC5512", "abc-5512"],
    "hana": ["20260077", "2026/0077"],
    "ivo": ["2026-0099"],
    "juno": ["RF18539007547034", "RF18 5390 0754 7034"],
    "farid": ["7,300.50", "$7300.5"],
    "": ["£1,250", "$125", "4100 CHF", "INV-1002", "INV-100-2", "$7300", '"$1,250"', "$3"],
}


def test_an_amount_or_a_reference_is_found_however_it_is_typed():
    wrong = {}
    for payee, spellings in SPELLINGS.items():
        for typed in spellings:
            successes = [each for each in found(q=typed) if each.action == "attempt.succeeded"]
            in_events = [event.body["input"]["to"] for event in successes]
            in_actions = [row.sentence.split()[2].rstrip(",") for row in listed(typed)]
            if not in_events == in_actions == [payee][: bool(payee)]:
                wrong[typed] = (in_events, in_actions)
    assert wrong == {}, wrong


def test_an_amount_that_can_be_read_in_two_ways_is_looked_for_in_both():
    assert len(listed("1.250")) == 1
    assert listed("1.250")[0].amount == "1250.00"


@pytest.mark.parametrize("code", ["4WQ150", "NQNUSR", "ZFA04Y"])
def test_a_booking_code_is_found_behind_a_number_sign_whatever_it_starts_with(code):
    book = tool(name="book", category="internal")(lambda booking: None)
    run(begin(lambda run: book(code), name="booking"))
    for typed in (f"#{code}", f"(#{code.lower()}),"):
        assert [row.action.tools for row in listed(typed)] == [["book"]]
