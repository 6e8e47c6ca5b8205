"""Reads the amount of an outside or MCP call from its arguments, as the policy declares it.

The tool runs elsewhere, so its own reading of the arguments is the one that moves the money.
Whatever that tool might read differently is an unknown amount here, and goes to a person.
"""

import re
from collections.abc import Mapping
from decimal import Decimal

from iso4217 import Currency

from agentops.guards.policy.schema import Declaration
from agentops.sdk.money import Money, parse_money
from agentops.sdk.values import Json
from approvals.reasons import UnknownAmount

# Stripe (ISK, MGA, UGX) and Adyen (CLP, CVE, IDR, ISK) count these in other units than ISO 4217
# does, so the same number can mean a hundred times as much.
DISPUTED_CURRENCIES = {"CLP", "CVE", "IDR", "ISK", "MGA", "UGX"}
# Python also reads "5000e-3" and "1_0". Other languages stop at the first letter, or refuse.
PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
MAY_MARK_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class UnreadableAmount(ValueError):
    """Says why an amount is unknown. It quotes no amount, because the argument may be redacted."""


def read_amount(declaration: Declaration, args: Mapping[str, Json]) -> Money:
    """Return the money that a call moves. Raises ValueError or TypeError if that is not certain."""
    try:
        value = argument_at(declaration.amount, args)
        currency = _currency(declaration, args)
    except (LookupError, TypeError):
        raise UnreadableAmount(UnknownAmount.AMOUNT_IS_MISSING()) from None
    if declaration.currency:
        money = _bare_number(value, currency)
        return _from_minor_units(money, declaration) if declaration.cents else money
    if isinstance(value, str):
        return parse_money(value)
    if isinstance(value, dict) and value.keys() == {"amount", "currency"}:
        return _bare_number(value["amount"], value["currency"])
    raise UnreadableAmount(UnknownAmount.NOT_AN_AMOUNT())


def decimals_of(currency: str, declaration: Declaration) -> int:
    """Return how many decimal places the tool's minor unit has. Raises UnreadableAmount."""
    if currency in declaration.decimals:
        return declaration.decimals[currency]
    if currency in DISPUTED_CURRENCIES:
        raise UnreadableAmount(UnknownAmount.MINOR_UNIT_IS_DISPUTED(currency=currency))
    if (decimals := _iso_decimals(currency)) is None:
        raise UnreadableAmount(UnknownAmount.NO_MINOR_UNIT(currency=currency))
    return decimals


def argument_at(path: str, args: Mapping[str, Json]) -> Json:
    """Return the value at a path such as "args.charge.total"."""
    value: Json = {"args": args}
    for key in path.split("."):
        parent, value = value, value[key]
        # Some servers, such as those in Go, ignore the case of keys and take the last one.
        if sum(other.casefold() == key.casefold() for other in parent) > 1:
            raise UnreadableAmount(UnknownAmount.KEY_IS_GIVEN_TWICE(key=key))
    return value


def _currency(declaration: Declaration, args: Mapping[str, Json]) -> Json:
    if declaration.currency.startswith("args."):
        return argument_at(declaration.currency, args)
    if declaration.currency:
        beside_the_amount = argument_at(declaration.amount.rpartition(".")[0], args)
        for key, named in [*args.items(), *beside_the_amount.items()]:
            is_named = key.casefold() == "currency" and named not in (None, "")
            if is_named and str(named).strip().upper() != declaration.currency:
                raise UnreadableAmount(
                    UnknownAmount.NAMES_ANOTHER_CURRENCY(currency=declaration.currency)
                )
    return declaration.currency


def _bare_number(value: Json, currency: Json) -> Money:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_text = isinstance(value, str) and PLAIN_NUMBER.fullmatch(value.strip())
    if not is_number and not is_text:
        raise UnreadableAmount(UnknownAmount.NOT_A_PLAIN_NUMBER())
    money = Money(str(value), currency)
    has_thousandths = _iso_decimals(money.currency) == 3
    if is_text and MAY_MARK_THOUSANDS.fullmatch(value.strip()) and not has_thousandths:
        raise UnreadableAmount(UnknownAmount.POINT_MAY_MARK_THOUSANDS())
    return money


def _from_minor_units(count: Money, declaration: Declaration) -> Money:
    # 19.99 "cents" is more likely 19.99 dollars than a fraction of a cent.
    if count.amount != count.amount.to_integral_value():
        raise UnreadableAmount(UnknownAmount.FRACTION_OF_MINOR_UNIT())
    decimals = decimals_of(count.currency, declaration)
    # Through text, because arithmetic would round a long number.
    return Money(Decimal(f"{count.amount:f}e-{decimals}"), count.currency)


def _iso_decimals(currency: str) -> int | None:
    try:
        return Currency(currency).exponent
    except ValueError:
        return None
