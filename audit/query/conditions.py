"""Turns the terms of a query into a filter on events, and one on actions.

Both tables have the columns `search`, `pairs`, `amount`, `currency` and `task`, so a word means
the same in each.
"""

import json
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from uuid import UUID

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.lookups import DataContains
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, Q, TextField, Value
from django.db.models.functions import Cast, Lower
from django.utils.translation import gettext

from audit import phrases
from audit.models import UNDOING_OUTCOMES, Action, ActionEvent, ActionKind, Outcome, label_in
from audit.query import spellings
from audit.query.terms import Terms
from audit.search_columns import character_pairs
from audit.text import folded

MIN_ID_DIGITS = 8
MAX_ACTIONS_READ_FOR_SPELLINGS = 10
EXPORTED = "audit.exported"
# The text of a body, up to the name of a person who has a part in its event.
BEFORE_A_PERSON = (
    r'(?:"(?:makers|approved_by)": \[[^]]*|"(?:user|on_behalf_of|proposed_by|deputy|deputy_for)": )'
)

# Each qualifier's name with its values, of which any may match.
Qualifiers = list[tuple[str, list[str]]]


def for_events(terms: Terms, qualifiers: Qualifiers) -> Q:
    """Return the condition for the events that match. It reads the list of actions.

    What it needs of that is read now, because `search` steers the planner, and would mislead it
    about a subquery.
    """
    if match := _text_filter(terms, word_in_event):
        # An undoing may name nothing but a receipt. Whoever finds a payment has to find its recall.
        has_the_words = _text_filter(terms, _has_word)
        undone = Action.objects.filter(has_the_words, outcome__in=UNDOING_OUTCOMES).values("pk")
        undoings = ActionEvent.objects.filter(action_id__in=undone, is_undo=True)
        match |= Q(pk__in=list(undoings.values_list("pk", flat=True)))
    if _leaves_out_exports(terms, qualifiers):
        match &= ~Q(action=EXPORTED) | _is_a_word(terms, "actor")
    return match & _amount_filter(terms) & _all_qualifiers(qualifiers, _event_qualifier)


def for_actions(terms: Terms, qualifiers: Qualifiers) -> Q:
    """Return the condition for the actions that match. Raises ValidationError."""
    match = _text_filter(terms, lambda word: _has_word(word) | _has_translated_label(word))
    if _leaves_out_exports(terms, qualifiers):
        match &= ~Q(kind=ActionKind.EXPORT) | _is_a_word(terms, "actors__0")
    return match & _amount_filter(terms) & _all_qualifiers(qualifiers, _action_qualifier)


def contains_text(term: str) -> Q:
    """Return the condition for the rows that have this text anywhere, in any case."""
    text = folded(term)
    found = character_pairs(text)
    return Q(search__contains=text) & (Q(pairs__contains=found) if found else Q())


def word_in_event(word: str) -> Q:
    """Return the condition for the events that have this word, in any of its spellings."""
    word = folded(word)
    if not (reference := spellings.read_reference(word)):
        return _has_word(word)
    # An action also has each reference without its separators, so it tells how one is grouped.
    with_it = Action.objects.filter(contains_text(f"\n{reference.compact}\n"))
    texts = with_it.values_list("search", flat=True)[:MAX_ACTIONS_READ_FOR_SPELLINGS]
    stored = [found for text in texts for found in reference.spellings_in(text)]
    return _has_word(word, "-".join(reference.groups), *stored)


def id_range(start: str) -> list[UUID]:
    """Return the lowest and the highest UUID that begin with these characters."""
    digits = start.replace("-", "")[:32]
    return [UUID(digits.ljust(32, filler)) for filler in "0f"]


def _has_word(word: str, *more_spellings: str) -> Q:
    written = dict.fromkeys([*spellings.plain_spellings(word), *more_spellings])
    reference = spellings.read_reference(word)
    if pattern := reference and reference.pattern():
        others = (each for each in written if not re.fullmatch(pattern, each))
        match = Q(search__regex=pattern) | _any(map(contains_text, others))
    else:
        match = _any(map(contains_text, written))
    return match | _is_amount(word) | _is_task(word)


def _has_translated_label(word: str) -> Q:
    """Return the condition for the actions whose kind or outcome is called this in a translation.

    Their stored text has only the English labels.
    """
    if word.isascii():
        return Q()
    columns = {"kind": _codes_by_name(ActionKind), "outcome": _codes_by_name(Outcome)}
    return _any(Q(**{column: codes[word]}) for column, codes in columns.items() if word in codes)


def _text_filter(terms: Terms, has_word: Callable[[str], Q]) -> Q:
    match = Q(*(contains_text(phrase) | _is_task(phrase) for phrase in terms.phrases))
    for words in terms.words:
        as_one_amount = _is_amount(" ".join(words)) if len(words) > 1 else Q()
        match &= Q(*map(has_word, words)) | as_one_amount
    return match


def _is_amount(text: str) -> Q:
    """Return the condition for the rows with this amount. It is empty if the text is no amount."""
    amount = spellings.read_amount(text.lstrip("([").rstrip(spellings.AROUND_A_NUMBER))
    if amount is None:
        return Q()
    match = Q(amount__in=amount.values) & _in_currencies(amount.currencies)
    # A tool need not declare its amount, so the number is also looked for in the text.
    in_text = _any(
        Q(search__regex=pattern)
        for pattern in map(spellings.amount_pattern, amount.values)
        if pattern
    )
    if in_text and amount.currencies:
        in_text &= Q(amount=None) | Q(currency__in=amount.currencies)
        if amount.typed_currency not in spellings.CURRENCY_SIGNS:
            in_text &= Q(search__contains=amount.typed_currency)
    return match | in_text


def _in_currencies(currencies: tuple[str, ...]) -> Q:
    return Q(currency__in=currencies) if currencies else Q()


def _is_task(text: str) -> Q:
    """Return the condition for a task's id or its start. It is empty if the text is neither."""
    digits = text.replace("-", "")
    is_id = re.fullmatch(rf"[0-9a-fA-F]{{{MIN_ID_DIGITS},32}}", digits)
    return Q(task__range=id_range(digits)) if is_id else Q()


def _amount_filter(terms: Terms) -> Q:
    return Q(
        *(
            Q(**{f"amount__{lookup}": value}) & _in_currencies(currencies)
            for lookup, value, currencies in terms.comparisons
        )
    )


def _leaves_out_exports(terms: Terms, qualifiers: Qualifiers) -> bool:
    """Whether the words must not match the record of an export, which quotes its own query."""
    texts = _texts(terms)
    asks_for_them = any(len(text) > len("audit") and text in EXPORTED for text in texts)
    names = {name for name, _ in qualifiers}
    return bool(texts) and not (asks_for_them or names & {"action", "kind"})


def _is_a_word(terms: Terms, column: str) -> Q:
    return Q(**{f"{column}__in": _texts(terms)})


def _texts(terms: Terms) -> list[str]:
    return [*terms.phrases, *(word for words in terms.words for word in words)]


def _all_qualifiers(qualifiers: Qualifiers, condition: Callable[[str, str], Q]) -> Q:
    return Q(*(_any(condition(name, value) for value in values) for name, values in qualifiers))


def _event_qualifier(name: str, value: str) -> Q:
    # Most values are in the text too, whose index then serves them.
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
        case "workflow":
            return Q(body__icontains=f'"workflow": {json.dumps(value)}') & contains_text(value)
        case "person":
            name_in_json = re.escape(json.dumps(folded(value)))
            is_named = Q(body__regex=rf"{BEFORE_A_PERSON}{name_in_json}")
            return contains_text(value) & (Q(actor=folded(value)) | is_named)
        case "task" | "team":
            return _action_qualifier(name, value)
    actions = Action.objects.filter(_action_qualifier(name, value)).values("pk")
    return Q(Exists(ActionEvent.objects.filter(event_id=OuterRef("pk"), action_id__in=actions)))


def _action_qualifier(name: str, value: str) -> Q:
    match name:
        case "actor":
            return Q(actors__contains=[folded(value)]) & contains_text(value)
        case "approver":
            return Q(approvers__contains=[folded(value)], people__contains=[folded(value)])
        case "person":
            return Q(people__contains=[folded(value)])
        case "tool":
            lower_case = Cast(Lower(Cast("tools", TextField())), ArrayField(TextField()))
            return Q(DataContains(lower_case, Value([value.lower()]))) & contains_text(value)
        case "action":
            family = Q(event_names__regex=rf"[{{,]{re.escape(value.lower())}[.,}}]")
            return family & contains_text(value)
        case "workflow":
            return Q(workflow__iexact=value) & contains_text(value)
        case "team":
            return Q(team=folded(value))
        case "kind":
            return Q(kind=_choice(name, value, ActionKind))
        case "outcome":
            return Q(outcome=_choice(name, value, Outcome))
    if ids := _is_task(value):
        return ids
    refusal = gettext("task: expected an id, or its first {count} characters; got {typed}.")
    raise ValidationError(refusal.format(count=MIN_ID_DIGITS, typed=repr(value)))


def _choice(name: str, value: str, choices: type[ActionKind | Outcome]) -> str:
    """Return the code that was meant by a code or its label. Raises ValidationError."""
    codes = _codes_by_name(choices)
    if code := codes.get(folded(value)):
        return code
    nearest = [codes[text] for text in get_close_matches(folded(value), codes, n=1)]
    listed = phrases.listed(f"{name}:{code}" for code in nearest or choices.values)
    refusal = gettext("There is no {name} {typed} (try {nearest}).")
    raise ValidationError(refusal.format(name=name, typed=repr(value), nearest=listed))


def _codes_by_name(choices: type[ActionKind | Outcome]) -> dict[str, str]:
    """Return the code that each code and each label stands for.

    A label counts in every language, so that a search gives the same rows to everyone.
    """
    return {
        folded(name): each.value
        for each in choices
        for name in (each.value, *(label_in(code, each) for code, _ in settings.LANGUAGES))
    }


def _any(conditions: Iterable[Q]) -> Q:
    return Q(*conditions, _connector=Q.OR)
