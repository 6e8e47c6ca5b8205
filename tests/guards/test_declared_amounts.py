"""The amount of an outside or MCP call, which the policy says how to read."""

import pytest
from django.core.exceptions import ValidationError

from agentops.guards import gate
from agentops.guards.call_facts import CallFacts
from agentops.guards.declared_tools import OutsideTool
from agentops.guards.policy.lint import warnings
from agentops.guards.policy.parser import parse
from agentops.guards.policy.versions import Version
from agentops.tasks.models import Step, Task

pytestmark = pytest.mark.usefixtures("db")

IN_MINOR_UNITS = "amount: amount, currency: args.currency, cents: true"
IN_DOLLARS = "amount: amount, currency: USD"


def judged(declared, **args):
    """The gate's verdict, under a policy that lets small amounts pass."""
    bounds = "[5000 USD, 5000 JPY, 5000 KWD, 5000 IDR]"
    version = Version(
        1,
        f"always_review_over: {bounds}\n"
        f"rules: [{{name: small, match: {{amount_at_most: {bounds}}}, then: allow}}]\n"
        f"tools: {{pay: {{{declared}}}}}",
    )
    return gate.judge(version, CallFacts(Task(), Step(input=args), OutsideTool("pay", version)))


def test_a_large_payment_in_yen_is_reviewed():
    assert judged(IN_MINOR_UNITS, amount=290_000, currency="jpy").decision == "review"


def test_a_small_payment_in_yen_is_allowed():
    assert judged(IN_MINOR_UNITS, amount=2_900, currency="jpy").decision == "allow"


@pytest.mark.parametrize(
    ("count", "currency", "money"),
    [
        (290_000, "jpy", "290,000 JPY"),
        (290_000, "KRW", "290,000 KRW"),
        (290_000, "usd", "2,900.00 USD"),
        (290_000, "kwd", "290.000 KWD"),
        ("1999", "usd", "19.99 USD"),
        (10**29 + 1, "usd", "1,000,000,000,000,000,000,000,000,000.01 USD"),
    ],
)
def test_each_currency_has_its_own_minor_unit(count, currency, money):
    assert str(judged(IN_MINOR_UNITS, amount=count, currency=currency).facts.amount) == money


@pytest.mark.parametrize(
    ("declared", "args", "why"),
    [
        (IN_MINOR_UNITS, {"amount": 5, "currency": "xyz"}, "no minor unit for XYZ"),
        (IN_MINOR_UNITS, {"amount": 5, "currency": "XAU"}, "no minor unit for XAU"),
        (IN_MINOR_UNITS, {"amount": 290_000, "currency": "idr"}, "IDR in different units"),
        (IN_MINOR_UNITS, {"amount": 9000.5, "currency": "usd"}, "not a whole number"),
        (IN_MINOR_UNITS, {"amount": 5}, "missing"),
        (IN_MINOR_UNITS, {"amount": -5, "currency": "usd"}, "negative"),
        (IN_MINOR_UNITS, {"amount": 5, "currency": "usd", "Currency": "kwd"}, "given twice"),
        (IN_DOLLARS, {"amount": 5, "AMOUNT": 90_000}, "given twice"),
        (IN_DOLLARS, {"amount": 5, "currency": "kwd"}, "names another currency"),
        ("amount: a.b, currency: USD", {"a": {"b": 5, "currency": "BTC"}}, "another currency"),
        (IN_DOLLARS, {"amount": "90.000"}, "may mark thousands"),
        (IN_DOLLARS, {"amount": "90000e-4"}, "not a plain number"),
        (IN_DOLLARS, {"amount": True}, "not a plain number"),
        (IN_DOLLARS, {"amount": None}, "not a plain number"),
        (IN_DOLLARS, {"amount": [5]}, "not a plain number"),
        ("amount: sum", {"sum": {"amount": "90.000", "currency": "USD"}}, "may mark thousands"),
    ],
)
def test_a_doubtful_amount_goes_to_a_person_who_is_told_why(declared, args, why):
    assert why in judged(declared, **args).reasons["always_review_over"]


@pytest.mark.parametrize(
    ("declared", "args"),
    [
        (IN_DOLLARS, {"amount": 5, "currency": "usd"}),
        (IN_DOLLARS, {"amount": 5, "currency": None}),
        (IN_DOLLARS, {"amount": 1.234}),
        (IN_MINOR_UNITS, {"amount": 1999.0, "currency": "usd"}),
        ("amount: amount, currency: KWD", {"amount": "1.250"}),
    ],
)
def test_an_amount_that_leaves_no_doubt_needs_nobody(declared, args):
    assert judged(declared, **args).decision == "allow"


def test_the_policy_can_say_how_its_provider_counts_a_currency():
    verdict = judged(f"{IN_MINOR_UNITS}, decimals: {{idr: 2}}", amount=290_000, currency="IDR")
    assert str(verdict.facts.amount) == "2,900.00 IDR"


def test_decimals_are_refused_without_cents():
    with pytest.raises(ValidationError, match="decimals goes with"):
        parse("tools: {pay: {amount: amount, currency: ISK, decimals: {ISK: 2}}}")


def test_a_tool_whose_amount_could_never_be_read_is_a_warning():
    (warning,) = warnings(parse("tools: {pay: {amount: amount, currency: ISK, cents: true}}"))
    assert "ISK in different units" in warning
