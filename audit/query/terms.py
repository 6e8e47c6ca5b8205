"""Splits the text of a query into its terms, and puts qualifiers into such a text."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from django.core.exceptions import ValidationError

from audit.query import spellings
from audit.text import folded

FILTERS = (
    *("actor", "tool", "task", "action", "approver"),
    *("person", "workflow", "team", "kind", "outcome"),
)
QUALIFIERS = (*FILTERS, "amount", "since", "until")
COMPARISONS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "=": "exact", "": "exact"}
# Phones and word processors curl quotation marks. One with no partner is plain text.
VALUE = r'(?:["“”](?P<phrase>[^"“”]+)["“”](?!\S)|(?P<word>\S+))'
CODES = "|".join(sorted(spellings.ISO_CODES))
# A currency may follow its number after a space.
BOUND = rf'"[^"]+"(?!\S)|\S*\d (?:{CODES})(?!\S)|\S*'
# One term: a comparison of the amount, or else a value that may have a qualifier before it.
TERM = re.compile(
    rf"amount\s*(?=[<>=:]):?\s*(?P<sign>[<>]?=?)\s*(?P<amount>{BOUND})"
    rf"|(?:(?P<name>{'|'.join(QUALIFIERS)}):\s*|(?P<unknown>[a-z_]{{2,}}):(?=[^\s/]))?{VALUE}",
    re.IGNORECASE,
)
# As in "EUR 1 250 000,00".
MAX_WORDS_IN_AMOUNT = 5


class Comparison(NamedTuple):
    """A term such as `amount>1,000`."""

    lookup: str
    value: Decimal
    currencies: tuple[str, ...]


@dataclass
class Terms:
    """The parts of a query. Its phrases and words are folded."""

    phrases: list[str] = field(default_factory=list)
    # Each has one word, or several that together read as an amount, such as "1 250,00 €".
    words: list[list[str]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    qualifiers: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def parse(text: str) -> Terms:
    """Split the text of a query. Raises ValidationError."""
    terms, words = Terms(), []
    for term in TERM.finditer(text):
        value = term["phrase"] or term["word"]
        if term["amount"] is not None:
            terms.comparisons.append(_comparison(term))
        elif term["name"]:
            terms.qualifiers[term["name"].lower()].append(value)
        elif unknown := term["unknown"] or _misspelt_qualifier(term["word"]):
            nearest = get_close_matches(unknown.lower(), QUALIFIERS, n=1) or QUALIFIERS
            raise ValidationError(
                f"There is no qualifier {unknown} (try {':, '.join(nearest)}:). "
                "To search for this text, put it in quotes."
            )
        elif term["phrase"]:
            terms.phrases.append(folded(value))
        elif value.lower() in [f"{name}:" for name in QUALIFIERS]:
            raise ValidationError(f"{value} needs a value after it.")
        else:
            words.append(folded(value))
    terms.words = _group_amounts(words)
    return terms


def qualified(name: str, value: str) -> str:
    """Return a qualifier with its value, as it is typed."""
    return f'{name}:"{value}"' if re.search(r"\s", value) else f"{name}:{value}"


def names_in(text: str) -> set[str]:
    """Return the names of the qualifiers in a query, which need not be a valid one."""
    return {term["name"].lower() for term in TERM.finditer(text) if term["name"]}


def with_qualifiers(text: str, **values: str | None) -> str:
    """Return the query with these qualifiers in place of any that it has. None only removes one."""
    kept = [term[0] for term in TERM.finditer(text) if (term["name"] or "").lower() not in values]
    return " ".join([*kept, *(qualified(name, value) for name, value in values.items() if value)])


def _group_amounts(words: list[str]) -> list[list[str]]:
    groups = []
    while words:
        lengths = range(min(len(words), MAX_WORDS_IN_AMOUNT), 1, -1)
        length = next((n for n in lengths if spellings.read_amount(" ".join(words[:n]))), 1)
        groups.append(words[:length])
        words = words[length:]
    return groups


def _misspelt_qualifier(word: str | None) -> str | None:
    """Return the start of a word that was meant as a qualifier, as in `aprover: x` or `tool=x`.

    A word that is like no qualifier, such as "Rejected:" from an error, is just a word.
    """
    found = re.match(r"([a-z]+)(:$|=)", (word or "").lower())
    if not found:
        return None
    name, separator = found.groups()
    if name in QUALIFIERS and separator == ":":
        return None
    return found[0] if get_close_matches(name, QUALIFIERS, cutoff=0.8) else None


def _comparison(term: re.Match[str]) -> Comparison:
    amount = spellings.read_amount(folded(term["amount"]).strip('"'), any_code=True)
    # A word is searched for under each of its readings. A bound has to have just one.
    if amount is None or len(amount.values) > 1:
        raise ValidationError(
            f"Write an amount like amount>1,000 or amount<=12.50 USD; got {term[0]!r}."
        )
    return Comparison(COMPARISONS[term["sign"]], amount.values[0], amount.currencies)
