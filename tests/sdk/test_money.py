from decimal import Decimal

import pytest

from agentops import Money
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import Codec

codec = Codec(Money)


def test_money_is_exact_in_json():
    assert Money("12.50", "USD").amount == Decimal("12.50")
    assert codec.encode(Money("12.50", "USD")) == {"amount": "12.50", "currency": "USD"}


@pytest.mark.parametrize("amount", ["1200", " 1200 ", 1200, "1.2e3"])
def test_money_as_people_type_it(amount):
    assert str(codec.decode({"amount": amount, "currency": " usd"})) == "1,200 USD"


@pytest.mark.parametrize("amount", ["NaN", "Infinity", "1e999999999", "1e-99", "1,200", "", None])
def test_what_is_not_an_amount_is_refused(amount):
    with pytest.raises(ValueError, match="an amount is"):
        Money(amount, "USD")
    with pytest.raises(Unstorable, match="amount"):
        codec.decode({"amount": amount, "currency": "USD"})


@pytest.mark.parametrize("currency", ["$", "dollars", "", 840])
def test_what_is_not_a_currency_is_refused(currency):
    with pytest.raises(ValueError, match="three letters"):
        Money("1", currency)


def test_a_number_that_json_may_have_rounded_is_refused():
    assert (
        str(codec.decode({"amount": 1234567890123.45, "currency": "USD"}).amount)
        == "1234567890123.45"
    )
    with pytest.raises(Unstorable, match="as a string"):
        codec.decode({"amount": 12345678901234567.89, "currency": "USD"})
