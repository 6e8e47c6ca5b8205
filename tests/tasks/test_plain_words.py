from string import Formatter

import pytest

from agentops import Money, tool
from agentops.tasks import plain_words
from tests.driving import Desk, decide, pending, run, set_policy, start, start_calling, usd


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("Transient: the bank is busy", "the bank is busy"),
        ("ConnectionResetError: the line dropped", "connection reset error: the line dropped"),
        ("OSError", "os error"),
        ("transfer: CheckFailed: Permanent: no funds", "transfer: check failed: no funds"),
        ("a: Timeout: late; then b: CardDeclined: no", "a: late; then b: card declined: no"),
        (
            "5 attempts in a row failed, the last with Timeout: late",
            "5 attempts in a row failed. The last error: late",
        ),
        ("Cancelled by ana: PayPal: down", "Cancelled by ana: PayPal: down"),
    ],
)
def test_an_error_has_no_names_of_classes(stored, shown):
    assert plain_words.plain_error(stored) == shown


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ('send_mail(to="a, b=c", urgent=true)', "Send mail: to a, b=c, urgent yes"),
        ('Undo: pay(amount={"amount": "5", "currency": "USD"})', "Undo: Pay: amount 5 USD"),
        ("ping()", "Ping"),
        ('mail(to=["a@b.c"], body="Dear…', "Mail: to a@b.c, body …"),
        ("Pay(pal)", "Pay(pal)"),
        ("Pay 5 USD (urgent)", "Pay 5 USD (urgent)"),
    ],
)
def test_the_summary_of_a_tool_without_one_is_not_json(stored, shown):
    assert plain_words.plain_summary(stored) == shown


@pytest.mark.parametrize("wording", plain_words.PLAINER, ids=lambda wording: wording.name)
def test_a_plainer_wording_needs_no_value_that_is_not_stored(wording):
    def fields(template):
        return {field for _, field, _, _ in Formatter().parse(template) if field}

    assert fields(str(plain_words.PLAINER[wording])) <= fields(wording.value)


def test_reasons_are_plain_with_the_most_serious_first(db):
    set_policy("""
        rules:
          - {name: big, match: {amount_over: 50 USD}, then: review, reason: Large sums are checked.}
          - {name: new, match: {first_seen: to}, then: review}
        limits: [{name: each, amount: 60 USD, per: day, by: to}]
    """)
    task = run(start(Desk(irreversible=True).pay, to="ridge-freight"))
    assert plain_words.plain_reasons(pending(task)) == [
        "It cannot be undone.",
        'It would pass the limit "each" of 60 USD in 1 d for each payee.',
        "First payment to ridge-freight.",
        "Large sums are checked.",
        "It acts on an outside system.",
    ]


def test_a_payee_that_another_tool_has_paid_is_new_only_to_this_route(cast):
    set_policy("rules: [{name: new, match: {first_seen: to}, then: review}]")

    @tool(amount="amount")
    def wire(to: str, amount: Money) -> str: ...

    paid = run(start(Desk().pay))
    decide(cast.reviewer, paid)
    run(paid)
    task = run(start_calling(wire, to="acme", amount=usd(5)))
    assert plain_words.plain_reasons(pending(task))[0] == "First payment to acme by this route."


def test_a_new_value_that_is_no_payee_is_named_by_its_label(db):
    set_policy("rules: [{name: new, match: {first_seen: table_name}, then: review}]")
    task = run(start_calling(tool(name="drop")(lambda table_name: None), table_name="users"))
    first = plain_words.plain_reasons(pending(task))[0]
    assert first == "First call of this kind with table name users."


def test_a_rule_that_denies_gives_its_own_reason(db):
    set_policy("rules: [{name: closed, match: {}, then: deny, reason: 'It is {closed}.'}]")
    assert run(start(Desk().pay)).error.endswith('The rule "closed" denies it: It is {closed}.')
