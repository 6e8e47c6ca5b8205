"""Splits the text of a query into its terms, and puts qualifiers into such a text."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from string import ascii_letters, digits, punctuation
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from audit import phrases
from audit.query import spellings
from audit.text import folded

FILTERS = (
    *("actor", "tool", "task", "action", "approver"),
    *("person", "workflow", "team", "kind", "outcome"),
)
QUALIFIERS = (*FILTERS, "amount", "since", "until")
COMPARISONS = {
    **{">": "gt", ">=": "gte", "≥": "gte"},
    **{"<": "lt", "<=": "lte", "≤": "lte"},
    **{"=": "exact", "": "exact"},
}
# A Chinese keyboard may give the full-width form of any ASCII character. The colon is left as it
# is: it follows the name of a qualifier too, but is far more often part of a copied sentence.
FULL_WIDTH = {ord(each) + 0xFEE0: each for each in digits + ascii_letters + punctuation}
del FULL_WIDTH[ord("：")]
# Phones and word processors curl quotation marks. One with no partner is plain text.
QUOTES = '"“”'
PHRASE = rf"[{QUOTES}「](?P<phrase>[^{QUOTES}]+?)[{QUOTES}」](?!\S)"
# After a qualifier, a date may have its time after a space, as the Chinese pages write it.
WORD = r"(?P<word>(?:(?<=[:：])\S*\d[日号] (?=\D{0,2}\d\d?[:：时点]))?\S+)"
CODES = "|".join(sorted(spellings.ISO_CODES))
CHINESE_UNITS = "|".join(
    each for each in (*spellings.MULTIPLES, *spellings.CURRENCY_SIGNS) if each > "\u4e00"
)
# A currency may follow its number after a space.
BOUND = (
    rf"[{QUOTES}][^{QUOTES}]+[{QUOTES}](?!\S)"
    rf"|\S*[\d万亿] (?:{CODES}|(?:{CHINESE_UNITS})+)(?!\S)|\S*"
)
# One term: a comparison of the amount, or else a value that may have a qualifier before it.
TERM = re.compile(
    rf"amount\s*(?=[<>=≥≤:：])[:：]?\s*(?P<sign>[≥≤]|[<>]?=?)\s*(?P<amount>{BOUND})"
    rf"|(?:(?P<name>{'|'.join(QUALIFIERS)})[:：]\s*|(?P<unknown>[a-z_]{{2,}}):(?=[^\s/]))?"
    rf"(?:{PHRASE}|{WORD})",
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
    for term in _find_terms(text):
        value = term["phrase"] or term["word"]
        if term["amount"] is not None:
            terms.comparisons.append(_comparison(term))
        elif term["name"]:
            terms.qualifiers[term["name"].lower()].append(value)
        elif unknown := term["unknown"] or _misspelt_qualifier(term["word"]):
            raise _no_such_qualifier(unknown)
        elif term["phrase"]:
            terms.phrases.append(folded(value))
        elif folded(value) in [f"{name}:" for name in QUALIFIERS]:
            raise ValidationError(gettext("{name} needs a value after it.").format(name=value))
        else:
            words.append(folded(value))
    terms.words = _group_amounts(words)
    return terms


def qualified(name: str, value: str) -> str:
    """Return a qualifier with its value, as it is typed."""
    return f'{name}:"{value}"' if re.search(r"\s", value) else f"{name}:{value}"


def names_in(text: str) -> set[str]:
    """Return the names of the qualifiers in a query, which need not be a valid one."""
    return {term["name"].lower() for term in _find_terms(text) if term["name"]}


def with_qualifiers(text: str, **values: str | None) -> str:
    """Return the query with these qualifiers in place of any that it has. None only removes one."""
    others = (term for term in _find_terms(text) if (term["name"] or "").lower() not in values)
    kept = [text[term.start() : term.end()] for term in others]
    return " ".join([*kept, *(qualified(name, value) for name, value in values.items() if value)])


def _find_terms(text: str) -> Iterator[re.Match[str]]:
    """Yield the terms, without full-width forms. Each has the same place as in the text itself."""
    return TERM.finditer(text.translate(FULL_WIDTH))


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
    found = re.match(r"([a-z]+)(:$|：|=)", (word or "").lower())
    if not found:
        return None
    name, separator = found.groups()
    if name in QUALIFIERS and separator != "=":
        return None
    return found[0] if get_close_matches(name, QUALIFIERS, cutoff=0.8) else None


def _no_such_qualifier(name: str) -> ValidationError:
    nearest = get_close_matches(name.lower(), QUALIFIERS, n=1) or QUALIFIERS
    refusal = gettext(
        "There is no qualifier {name} (try {nearest}). To search for this text, put it in quotes."
    )
    suggestions = phrases.listed(f"{each}:" for each in nearest)
    return ValidationError(refusal.format(name=name, nearest=suggestions))


def _comparison(term: re.Match[str]) -> Comparison:
    amount = spellings.read_amount(folded(term["amount"]).strip(QUOTES), any_code=True)
    # A word is searched for under each of its readings. A bound has to have just one.
    if amount is None or len(amount.values) > 1:
        refusal = gettext("Write an amount like amount>1,000 or amount<=12.50 USD; got {typed}.")
        raise ValidationError(refusal.format(typed=repr(term[0])))
    return Comparison(COMPARISONS[term["sign"]], amount.values[0], amount.currencies)
