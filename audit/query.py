"""Parses the trail's query language, which the console, the API and the command line share.

    refund "late fee" tool:pay amount>1,000 since:2026-03-01

`SearchForm` takes such a text as `q`, and the same filters as fields of their own. It makes a
`Query` of them, which `search` and `export` run. docs/audit.md describes the language.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from difflib import get_close_matches
from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q

from audit.search_columns import character_pairs
from audit.text import folded

MAX_QUERY_CHARS = 500
MIN_ID_DIGITS = 8
FILTERS = ("actor", "tool", "task", "action", "approver")
QUALIFIERS = (*FILTERS, "amount", "since", "until")
COMPARISONS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "=": "exact", "": "exact"}
# Phones and word processors curl quotation marks. One with no partner is plain text.
VALUE = r'(?:["“”](?P<phrase>[^"“”]+)["“”](?!\S)|(?P<word>\S+))'
# One term: a comparison of the amount, or else a value that may have a qualifier before it.
TERM = re.compile(
    r"(?P<is_amount>amount\s*(?=[<>=:]):?\s*(?P<sign>[<>]?=?)\s*"
    r'"?(?P<number>[^\s"a-zA-Z]*)(?P<currency>[a-z]{3}\b| [a-z]{3}(?="))?'
    r'"?(?P<rest>\S*))'
    rf"|(?:(?P<name>{'|'.join(QUALIFIERS)}):\s*|(?P<unknown>[a-z_]{{2,}}):(?=[^\s/]))?{VALUE}",
    re.IGNORECASE,
)
NUMBER = re.compile(r"-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?")


class TimeField(forms.DateTimeField):
    """A time in ISO 8601, which is cleaned to UTC."""

    # ISO 8601 alone: 03/04/2026 is a different day on either side of the Atlantic.
    input_formats = []
    default_error_messages = {"invalid": "Expected a time such as 2026-03-01T09:30:00Z."}

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str):
            # The + of an offset arrives as a space from a URL that was written by hand.
            value = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value.strip())
        try:
            moment = super().to_python(value)
            return moment and moment.astimezone(UTC)
        except OverflowError:
            raise ValidationError(self.error_messages["invalid"]) from None


class EndTimeField(TimeField):
    """The end of a range. A date with no time includes its whole day."""

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str) and re.fullmatch(r"\d{4}-?\d\d?-?\d\d?", value.strip()):
            value = f"{value.strip()}T23:59:59.999999"
        return super().to_python(value)


@dataclass(frozen=True)
class Query:
    """A parsed search. The time range is apart from `match`, because it also selects archives."""

    match: Q
    since: datetime | None
    until: datetime | None
    # As it was asked, for the record of an export.
    given: dict[str, str]

    @property
    def in_range(self) -> Q:
        bounds = {"at__gte": self.since, "at__lte": self.until}
        return Q(**{name: bound for name, bound in bounds.items() if bound})


class SearchForm(forms.Form):
    """The parameters of a search or an export."""

    q = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    actor = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    tool = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    task = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    action = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    approver = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    since = TimeField(required=False)
    until = EndTimeField(required=False)

    def query(self) -> Query:
        """Return the parsed query, or raise ValidationError.

        Every word must match. A qualifier that is given twice matches either value.
        """
        if not self.is_valid():
            raise ValidationError([f"{name}: {errors[0]}" for name, errors in self.errors.items()])
        given = self.cleaned_data
        match, qualified = _parse_terms(given["q"])
        since = max(self._bounds("since", qualified.pop("since", [])), default=None)
        until = min(self._bounds("until", qualified.pop("until", [])), default=None)
        if since and until and since > until:
            raise ValidationError("The range ends before it starts.")
        for name, values in qualified.items():
            match &= Q(*(_qualifier_filter(name, value) for value in values), _connector=Q.OR)
        match &= Q(*(_qualifier_filter(name, given[name]) for name in FILTERS if given[name]))
        return Query(
            match, since, until, {name: str(value) for name, value in given.items() if value}
        )

    def _bounds(self, name: str, from_text: list[str]) -> list[datetime]:
        """Return the times that are given for `since` or `until`, in its field and in the text."""
        try:
            times = [self.cleaned_data[name], *map(self.fields[name].clean, from_text)]
        except ValidationError as error:
            raise ValidationError(f"{name}: {error.messages[0]}") from None
        return [time for time in times if time]


def _task_id_filter(text: str) -> Q | None:
    """Return the condition for tasks whose ids start with the text, if it can start an id."""
    digits = text.replace("-", "")
    if not re.fullmatch(rf"[0-9a-fA-F]{{{MIN_ID_DIGITS},32}}", digits):
        return None
    return Q(task__range=id_range(digits))


def id_range(start: str) -> list[UUID]:
    """Return the lowest and the highest UUID that begin with these characters."""
    digits = start.replace("-", "")[:32]
    return [UUID(digits.ljust(32, filler)) for filler in "0f"]


def _parse_terms(text: str) -> tuple[Q, dict[str, list[str]]]:
    """Return the condition for the text's words and amounts, and each qualifier's values."""
    match, qualified = Q(), defaultdict(list)
    for term in TERM.finditer(text):
        value = term["phrase"] or term["word"]
        if term["is_amount"]:
            match &= _amount_filter(term)
        elif term["name"]:
            qualified[term["name"].lower()].append(value)
        elif unknown := term["unknown"] or _misspelt_qualifier(term["word"]):
            nearest = get_close_matches(unknown.lower(), QUALIFIERS, n=1) or QUALIFIERS
            raise ValidationError(
                f"There is no qualifier {unknown} (try {':, '.join(nearest)}:). "
                "To search for this text, put it in quotes."
            )
        elif term["word"] and value.lower() in [f"{name}:" for name in QUALIFIERS]:
            raise ValidationError(f"{value} needs a value after it.")
        else:
            match &= contains_text(value) | (_task_id_filter(value) or Q())
    return match, qualified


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


def contains_text(term: str) -> Q:
    """Return the condition for the events that have this text anywhere, in any case."""
    text = folded(term)
    found = character_pairs(text)
    return Q(search__contains=text) & (Q(pairs__contains=found) if found else Q())


def _amount_filter(term: re.Match[str]) -> Q:
    # In 1.000, the point may mark either decimals or thousands.
    is_ambiguous = re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", term["number"])
    if term["rest"] or is_ambiguous or not NUMBER.fullmatch(term["number"]):
        raise ValidationError(
            f"Write an amount like amount>1,000 or amount<=12.50 USD; got {term[0]!r}."
        )
    match = Q(**{f"amount__{COMPARISONS[term['sign']]}": Decimal(term["number"].replace(",", ""))})
    return match & Q(currency=term["currency"].strip().upper()) if term["currency"] else match


def _qualifier_filter(name: str, value: str) -> Q:
    # Actions and tools are in the text too, whose index then serves them.
    match name:
        case "actor":
            return Q(actor=folded(value))
        case "approver":
            return Q(approvers__contains=[folded(value)])
        case "tool":
            return Q(tool__iexact=value) & contains_text(value)
        case "action":
            family = Q(action=value.lower()) | Q(action__startswith=f"{value.lower()}.")
            return family & contains_text(value)
    if ids := _task_id_filter(value):
        return ids
    raise ValidationError(
        f"task: expected an id, or its first {MIN_ID_DIGITS} characters; got {value!r}."
    )
