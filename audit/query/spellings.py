"""Reads amounts and reference numbers as people type them, and gives their other spellings.

Stored events cannot be changed, so it is the search that has to try each spelling. All text here
is `folded`.
"""

import re
from decimal import Decimal
from typing import NamedTuple

from iso4217 import Currency

DOLLARS = ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "TWD")
CURRENCY_SIGNS = {
    "$": DOLLARS,
    "us$": ("USD",),
    "hk$": ("HKD",),
    "r$": ("BRL",),
    "€": ("EUR",),
    "£": ("GBP",),
    "¥": ("JPY", "CNY"),
    "₹": ("INR",),
    "₩": ("KRW",),
    "元": ("CNY",),
    "円": ("JPY",),
    "人民币": ("CNY",),
    "美元": ("USD",),
    "欧元": ("EUR",),
    "英镑": ("GBP",),
    "日元": ("JPY",),
    "港元": ("HKD",),
    "港币": ("HKD",),
    "rmb": ("CNY",),
    "dollars": DOLLARS,
    "euros": ("EUR",),
}
# Chinese counts in these powers of ten, as in 1.5万元.
MULTIPLES = {"万": 4, "亿": 8}
ISO_CODES = {currency.code for currency in Currency}
_CURRENCY = "|".join([*map(re.escape, CURRENCY_SIGNS), "[a-z]{3}"])
AMOUNT = re.compile(
    rf"(?P<minus>-?)(?P<before>{_CURRENCY})? ?(?P<number>-?[0-9](?:[0-9.,' _]{{0,58}}[0-9])?)"
    rf"(?: ?(?P<multiple>[{''.join(MULTIPLES)}]))? ?(?P<after>{_CURRENCY})?"
)
# By the decimal mark. In 1,250.00 it is a point, and in 1.250,00 a comma. India writes 1,25,000.
NUMBERS = {
    ".": re.compile(r"-?(?:[1-9]\d{0,2}(?:[,' _]\d\d\d?)*[,' _]\d{3}|\d+)(?:\.\d+)?"),
    ",": re.compile(r"-?(?:[1-9]\d{0,2}(?:[.' ]\d{3})+(?:,\d+)?|\d+,\d\d?)"),
}
# A smaller whole number in the text of an event is far more often a step or a count.
MIN_AMOUNT_IN_TEXT = 100

SEPARATORS = "-_/. #:\u2010\u2011\u2013\u2014"
ANY_SEPARATOR = re.compile(f"[{SEPARATORS}]+")
# What is left around a number that was copied from a sentence.
AROUND_A_NUMBER = "#()[]<>.,;:!?'\"。、"
# A reference without its separators: letters, and then at least one digit. An IBAN fits, and a
# task's id does not.
COMPACT_REFERENCE = re.compile(r"(?=.{4,31}$)(?P<letters>[a-z]+)(?P<rest>[0-9][a-z0-9]*)")
# One of digits alone, such as 2026-0042. A shorter one, or a date, is more often something else.
NUMERIC_REFERENCE = re.compile(r"(?!\d{4}-\d\d-\d\d$)(?=(?:[-/]?\d){6,31}$)[-/0-9]+")
REFERENCE_IN_TEXT = re.compile(
    # A space counts as a separator only in an IBAN, and in a whole value such as "inv 7781".
    r"\b[a-z]{2}[0-9]{2}(?: [a-z0-9]{4}\b)+(?: [0-9]{1,3}\b)?"
    r"|^[a-z]+(?: [0-9]+)+$"
    r"|(?<![\w/.-])[a-z0-9]+(?:[-_/.][a-z0-9]+)+",
    re.MULTILINE,
)
# The index of text knows groups of three characters.
MIN_INDEXED_CHARS = 3


class Amount(NamedTuple):
    """What a typed amount may mean."""

    # There are two in a case such as 1.250, whose point may mark either decimals or thousands.
    values: list[Decimal]
    # It is empty if no currency was typed.
    currencies: tuple[str, ...]
    # The code or the sign as it was typed.
    typed_currency: str


class Reference(NamedTuple):
    """A reference number such as INV-1001, in the groups that it was typed in."""

    groups: list[str]

    @property
    def compact(self) -> str:
        return "".join(self.groups)

    def pattern(self) -> str | None:
        """Return a regular expression for it with any separator, or none, between its groups.

        It is None if there is one group, or if the last, which tells it from others, is too short
        for the index.
        """
        is_indexed = len(self.groups) > 1 and len(self.groups[-1]) >= MIN_INDEXED_CHARS
        return f"[{SEPARATORS}]?".join(self.groups) if is_indexed else None

    def spellings_in(self, text: str) -> list[str]:
        """Return each way in which the text has it, however that is grouped."""
        return re.findall(f"[{SEPARATORS}]?".join(self.compact), text)


def read_amount(text: str, *, any_code: bool = False) -> Amount | None:
    """Read a text such as "$1,250", "4100usd", "1 250,00 €" or "3万元". None if it is no amount.

    Three letters count as a currency only if ISO 4217 has them, unless `any_code` is set.
    """
    found = AMOUNT.fullmatch(text)
    if not found or (found["before"] and found["after"] and found["before"] not in CURRENCY_SIGNS):
        return None
    typed = found["after"] or found["before"] or ""
    currencies = CURRENCY_SIGNS.get(typed, (typed.upper(),) if typed else ())
    if not (any_code or ISO_CODES.issuperset(currencies)):
        return None
    number = found["minus"] + found["number"]
    exponent = f"e{MULTIPLES[found['multiple']]}" if found["multiple"] else ""
    values = [
        Decimal(re.sub(f"[^-0-9{mark}]", "", number).replace(",", ".") + exponent)
        for mark, pattern in NUMBERS.items()
        if pattern.fullmatch(number)
    ]
    return Amount(list(dict.fromkeys(values)), currencies, typed) if values else None


def amount_pattern(value: Decimal) -> str | None:
    """Return a regular expression for this number in a text, with or without commas and zeros."""
    whole, _, fraction = f"{abs(value):,f}".partition(".")
    if not (fraction := fraction.rstrip("0")) and abs(value) < MIN_AMOUNT_IN_TEXT:
        return None
    digits = f"(?:{whole}|{whole.replace(',', '')})"
    decimals = rf"\.{fraction}0*" if fraction else r"(?:\.0+)?"
    sign = "-" if value < 0 else ""
    return rf"(?:^|[\n $€£¥(]){sign}{digits}{decimals}(?:$|[\n );]|[.,](?:$|[\n ]))"


def read_reference(word: str) -> Reference | None:
    """Read a word such as "#inv-1001" or "inv1001". Returns None if it is no reference."""
    bare = word.strip(AROUND_A_NUMBER)
    groups = ANY_SEPARATOR.split(bare)
    if NUMERIC_REFERENCE.fullmatch(bare) and all(groups):
        return Reference(groups)
    if not (found := COMPACT_REFERENCE.fullmatch("".join(groups))):
        return None
    return Reference(groups if len(groups) > 1 else [found["letters"], found["rest"]])


def plain_spellings(word: str) -> list[str]:
    """Return the word. A reference is returned without what is around it, and also compact."""
    bare = word.strip(AROUND_A_NUMBER)
    if reference := read_reference(word):
        return list(dict.fromkeys([bare, reference.compact]))
    # "#1001", "#4WQ150" and "#NQNUSR" are references too, but have no groups to set apart.
    is_marked = f"#{bare}" in word and re.fullmatch(r"\w[-/\w]{2,}", bare)
    return [bare] if is_marked else [word]


def compact_references(text: str) -> list[str]:
    """Return each reference with separators in the text, without them."""
    references = filter(None, map(read_reference, REFERENCE_IN_TEXT.findall(text)))
    return list(dict.fromkeys(reference.compact for reference in references))
