"""`Money`: an exact amount in one currency, and how one is read from text."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

# Without a bound, "1e999999999" would be written out in full on a reviewer's page.
MAX_DIGITS = 30
# A float with more digits than this may already have been rounded.
FLOAT_DIGITS = 15
# Groups of digits are thousands, or lakhs. "12,50" is refused, and never read as 1250.
NUMBER = r"-?(?:[1-9]\d{0,2}(?:[,_'\s]\d{2,3})*[,_'\s]\d{3}|\d+)(?:\.\d+)?"
NUMBER_THEN_CODE = re.compile(rf"(?P<number>{NUMBER})\s*(?P<code>[A-Za-z]{{3}})")
CODE_THEN_NUMBER = re.compile(rf"(?P<code>[A-Za-z]{{3}})\s*(?P<number>{NUMBER})")


def _refuse_long_float(amount: Any) -> Any:
    """Return the amount as it is, unless it is a float that may have been rounded."""
    if isinstance(amount, float) and len(Decimal(str(amount)).as_tuple().digits) > FLOAT_DIGITS:
        raise ValueError("an amount is too long to be exact as a number; write it as a string")
    return amount


@dataclass(frozen=True, init=False)
class Money:
    """An exact amount in one currency: `Money("12.50", "USD")`."""

    __pydantic_config__ = {"extra": "forbid"}

    amount: Annotated[Decimal, Field(allow_inf_nan=False), BeforeValidator(_refuse_long_float)]
    currency: str

    def __init__(self, amount: str | int | Decimal, currency: str) -> None:
        object.__setattr__(self, "amount", amount)
        object.__setattr__(self, "currency", currency)
        self.__post_init__()

    def __post_init__(self) -> None:
        # Pydantic fills the fields without __init__, and then calls this.
        object.__setattr__(self, "amount", _exact_amount(self.amount))
        object.__setattr__(self, "currency", _currency_code(self.currency))

    def __str__(self) -> str:
        return f"{self.amount:,f} {self.currency}"


def parse_money(text: str) -> Money:
    """Read an amount as people write it, such as "10,000 USD" or "usd 10000".

    Raises ValueError.
    """
    found = NUMBER_THEN_CODE.fullmatch(text.strip()) or CODE_THEN_NUMBER.fullmatch(text.strip())
    if not found:
        raise ValueError(f"write an amount and its currency like 1,250.50 USD; got {text[:50]!r}")
    return Money(plain_digits(found["number"], text), found["code"])


def plain_digits(number: str, typed: str) -> str:
    """Return a NUMBER without the marks between its thousands. `typed` is the text that has it.

    Raises ValueError if it could be read in two ways.
    """
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number):
        raise ValueError(
            f"{typed.strip()!r} is ambiguous, because its point may mark thousands. "
            "Leave the point out if it does, and add a zero at the end if it does not"
        )
    return re.sub(r"[,_'\s]", "", number)


def _exact_amount(amount: Any) -> Decimal:
    try:
        exact = Decimal(str(_refuse_long_float(amount)))
    except InvalidOperation:
        raise ValueError(f'an amount is a number such as "1250.00"; got {amount!r}') from None
    _, digits, exponent = exact.as_tuple()
    # The exponent of NaN and of infinity is a letter.
    if not isinstance(exponent, int) or max(len(digits) + max(exponent, 0), -exponent) > MAX_DIGITS:
        raise ValueError(f"an amount is finite and has at most {MAX_DIGITS} digits")
    return Decimal(f"{exact:f}")


def _currency_code(currency: Any) -> str:
    if not isinstance(currency, str) or not re.fullmatch(r"[A-Za-z]{3}", currency.strip()):
        raise ValueError(f'a currency is three letters such as "USD"; got {currency!r}')
    return currency.strip().upper()
