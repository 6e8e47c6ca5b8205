# ruff: noqa: RUF001 - Letters that look like others are the subject here.

import pytest

from agentops import Money, tool, workflow
from agentops.guards import look_alikes
from agentops.tasks import pruning
from tests.driving import advance, usd

CYRILLIC_A, GREEK_O = "\N{CYRILLIC SMALL LETTER A}", "\N{GREEK SMALL LETTER OMICRON}"


@pytest.fixture
def pay(engine):
    """Starts a payment. One of under 10 USD needs no approval."""

    @tool(amount="amount", unique="reference", summary="Pay {amount} to {to}")
    def transfer(to: str, amount: Money, reference: str) -> None: ...

    @workflow(summary="Pay {reference}")
    def paying(run, to: str, amount: Money, reference: str) -> None:
        transfer(to, amount, reference)

    engine.apply_policy("rules: [{name: small, match: {amount_at_most: 9 USD}, then: allow}]")
    numbers = iter(range(1000))

    def start(to, amount=None):
        number = next(numbers)
        amount = usd(100 + number) if amount is None else amount
        return engine.run(paying, to=to, amount=amount, reference=f"INV-A{chr(65 + number)}")

    return start


@pytest.mark.parametrize("word", [f"{CYRILLIC_A}cme", f"n{GREEK_O}rth", "Ромaшка"])
def test_a_word_that_mixes_scripts_is_a_warning_even_with_no_history(pay, word):
    (warning,) = pay(f"{word}-ltd").warnings
    assert warning.startswith(f"“{word}” mixes alphabets")


def test_a_near_match_names_the_payee_that_was_paid(pay):
    pay("acme-ltd").approve()
    assert pay("acme-1td").warnings == [
        "“acme-1td” looks like “acme-ltd” from an earlier call, but is not the same."
    ]


def test_the_known_payee_gives_no_warning_although_the_references_are_alike(pay):
    pay("acme-ltd").approve()
    assert pay("acme-ltd").warnings == []


def test_a_payee_that_was_never_paid_is_not_known(pay):
    pay("acme-1td").reject()
    assert pay("acme-ltd").warnings == []


def test_a_small_payment_that_nobody_saw_does_not_make_a_twin_known(pay):
    pay("acme-ltd").approve()
    assert pay("acme-1td", usd(1)).state == "completed"
    assert len(pay("acme-1td").warnings) == 1
    assert pay("acme-ltd").warnings == []


def test_a_twin_that_a_person_has_approved_is_known(pay):
    pay("acme-ltd").approve()
    pay("acme-1td").approve()
    assert pay("acme-1td").warnings == []


def test_a_payee_is_known_after_pruning_and_behind_many_newer_calls(pay, monkeypatch):
    monkeypatch.setattr(look_alikes, "MAX_EVENTS", 2)
    pay("acme-ltd").approve()
    advance(30 * 24 * 3600)
    pruning.prune()
    for payee in ("birch", "cedar", "dogwood"):
        pay(payee, usd(1))
    assert len(pay("acme-1td").warnings) == 1


@pytest.mark.parametrize(
    ("amount", "warning"),
    [
        ("-5 USD", "The amount, -5 USD, is below zero."),
        ("10.001 USD", "10.001 USD has more decimal places than USD has, which is 2."),
        ("0.5 JPY", "0.5 JPY has more decimal places than JPY has, which is 0."),
        ("5 XYZ", "XYZ is not a known currency."),
        ("0 EUR", "The amount is zero."),
    ],
)
def test_an_odd_amount_is_a_warning(pay, amount, warning):
    assert pay("acme", Money(*amount.split())).warnings == [warning]


@pytest.mark.parametrize("amount", ["10.500 USD", "1.125 KWD", "0.0001 XAU"])
def test_an_amount_that_its_currency_can_hold_is_none(pay, amount):
    assert pay("acme", Money(*amount.split())).warnings == []


def test_an_empty_payee_is_a_warning(pay):
    assert pay(" ").warnings == ["It does not say whom it is for: “To” is empty."]


def test_the_same_call_is_pointed_out_with_what_became_of_it(pay):
    first = pay("acme", usd(50))
    second = pay("acme", usd(50))
    assert second.warnings == ["Another request that reads the same is waiting too."]
    first.approve()
    assert second.warnings == [
        "A similar call was made recently: Pay 50 USD to acme (done, cannot be undone)."
    ]
    second.reject()
    assert pay("acme", usd(50)).warnings[-1] == "A call that reads the same was recently rejected."


def test_a_test_reads_a_tasks_title_and_calls(pay):
    task = pay("acme")
    assert task.title == "Pay INV-AA"
    assert [call.state for call in task.calls] == ["not_sent"]
