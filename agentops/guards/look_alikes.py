"""Finds text that is made to be mistaken for other text, such as `acme-1td` for `acme-ltd`.

There are two checks:

1. A word mixes Latin, Cyrillic or Greek letters, some of which look the same.
2. A value is nearly one that an earlier call has had, without being it. The earlier values come
   from the audit trail, because steps are pruned.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from confusable_homoglyphs import categories, confusables
from django.db.models import Q
from django.db.models.lookups import LessThan
from rapidfuzz.distance import OSA

from agentops.guards.wording import Letters
from agentops.sdk.files import is_file
from agentops.sdk.values import Json
from agentops.sdk.values.tags import untagged
from agentops.tasks.plain_words import is_money
from audit import search
from audit.export import SUCCESS_ACTIONS
from audit.fields import OctetLength
from audit.messages import Joint, joined
from audit.models import Event
from audit.query import contains_text
from audit.visibility import Visibility

SIMILAR_SCRIPTS = {"LATIN", "CYRILLIC", "GREEK"}
# Letters and pairs of letters that pass for others, beyond what Unicode lists for other scripts.
ASCII_TWINS = {"0": "o", "1": "l", "i": "l", "|": "l", "5": "s", "rn": "m", "vv": "w"}
# A longer text is prose, and not the name of a payee or an account.
MAX_VALUE_CHARS = 100
MAX_VALUE_WORDS = 6
MAX_VALUES = 20
# Short values differ by one letter all the time, and a long one can hide two slips.
CHARS_FOR_ONE_SLIP, CHARS_FOR_TWO_SLIPS = 5, 16
# Invoices and customers are numbered in sequence. Only a number this long is an account's.
ACCOUNT_DIGITS = 10
# For each of the two searches of the trail.
MAX_EVENTS = 500
MAX_EVENT_BYTES = 20_000
TRIGRAM_CHARS = 3


@dataclass(frozen=True)
class NearMatch:
    """An argument whose value is nearly that of an earlier call."""

    argument: str
    value: str
    known: str


@dataclass
class KnownValue:
    """What the trail knows of one value of one argument."""

    # The id of the oldest event that was found with it.
    first_event: int = 0
    was_approved: bool = False


def texts_in(value: Json, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in plain JSON, with a path such as "payee.name". List items share a path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, path)
    elif isinstance(value, dict) and not (is_money(value) or is_file(value)):
        for key, item in value.items():
            yield from texts_in(item, f"{path}.{key}" if path else key)


def word_that_mixes_scripts(text: str) -> str | None:
    """Return the first word that has letters of several scripts that look alike, if any has."""
    if text.isascii():
        return None
    for word in re.findall(r"[^\W_]+", text):
        letters = [char for char in word if char.isalpha()]
        is_mixed = len(SIMILAR_SCRIPTS.intersection(map(_script, letters))) > 1
        # The Greek letter in "5 μg" or "Δt" passes for no Latin one.
        if is_mixed and any(not char.isascii() and _as_latin(char) != char for char in letters):
            return str(word)
    return None


def odd_letters(word: str) -> str:
    """Name the letters of a word that are not in its main script, each after its script's name."""
    by_script = defaultdict(list)
    for char in filter(str.isalpha, word):
        by_script[_script(char)].append(char)
    main = max(by_script, key=lambda script: len(by_script[script]))
    others = (
        _letters_of(script, " ".join(dict.fromkeys(letters)))
        for script, letters in by_script.items()
        if script != main
    )
    return joined(others, Joint.LISTED)


def near_matches(
    args: Mapping[str, Json], tools: Collection[str], skip: str | None, teams: Visibility
) -> list[NearMatch]:
    """Return the arguments that are nearly what one of these tools was given in an earlier call.

    The argument named `skip` is expected to differ a little each time, as an invoice number does.
    """
    values = [
        (path, text)
        for path, text in dict.fromkeys(texts_in(args))
        if path != skip and _is_a_name(text)
    ][:MAX_VALUES]
    history = _history(tools, [text for _, text in values], teams) if values else {}
    matches = []
    for path, text in values:
        own = history.get((path, text))
        # Two payees may really be this alike. A person has then said so, or this one came first.
        if own and own.was_approved:
            continue
        older = [
            known
            for (known_path, known), seen in history.items()
            if known_path == path and not (own and own.first_event <= seen.first_event)
        ]
        if twin := next((known for known in older if is_nearly(text, known)), None):
            matches.append(NearMatch(path, text, twin))
    return matches


def is_nearly(text: str, other: str) -> bool:
    """Whether the two differ, but could be taken for each other."""
    if text == other:
        return False
    one, two = _skeleton(text), _skeleton(other)
    if one == two:
        return True
    differs_only_in_digits = re.sub(r"\d", "", text) == re.sub(r"\d", "", other)
    if differs_only_in_digits and not re.search(rf"\d{{{ACCOUNT_DIGITS}}}", text.replace(" ", "")):
        return False
    length = min(len(one), len(two))
    slips = (length >= CHARS_FOR_ONE_SLIP) + (length >= CHARS_FOR_TWO_SLIPS)
    return OSA.distance(one, two, score_cutoff=slips) <= slips


def _letters_of(script: str, letters: str) -> str:
    wording = Letters.__members__.get(f"{script}_LETTERS")
    return wording(letters=letters) if wording else f"{script.capitalize()} {letters}"


def _is_a_name(text: str) -> bool:
    return 0 < len(text) <= MAX_VALUE_CHARS and len(text.split()) <= MAX_VALUE_WORDS


def _skeleton(text: str) -> str:
    """Return what the text looks like: without case, accents, punctuation or twin letters."""
    letters = "".join(map(_as_latin, unicodedata.normalize("NFKD", text))).casefold()
    for twin, letter in ASCII_TWINS.items():
        letters = letters.replace(twin, letter)
    return "".join(filter(str.isalnum, letters)) or text


@cache
def _as_latin(char: str) -> str:
    """Return the ASCII letter that a character passes for, or else the character."""
    found = [] if char.isascii() else confusables.is_confusable(char, greedy=True) or []
    twins = (twin["c"] for each in found for twin in each["homoglyphs"])
    return str(next((twin for twin in twins if twin.isascii() and twin.isalnum()), char))


@cache
def _script(char: str) -> str:
    return str(categories.alias(char))


def _history(
    tools: Collection[str], values: list[str], teams: Visibility
) -> dict[tuple[str, str], KnownValue]:
    """Return the values of these tools' latest calls, and of older calls with a similar value."""
    size = OctetLength("body")
    of_tools = Q(*(Q(tool=tool) & contains_text(tool) for tool in tools), _connector=Q.OR)
    successes = of_tools & Q(LessThan(size, MAX_EVENT_BYTES), action__in=SUCCESS_ACTIONS)
    pieces = {piece for value in values for piece in _pieces(value)}
    has_a_piece = Q(*map(contains_text, sorted(pieces)), _connector=Q.OR)
    events: set[Event] = set()
    for match in (successes, successes & has_a_piece):
        events.update(search.newest_matching(match, MAX_EVENTS, teams.condition()))

    history: dict[tuple[str, str], KnownValue] = defaultdict(KnownValue)
    for event in sorted(events, key=lambda event: -event.pk):
        for path, text in texts_in(untagged(event.body.get("input"))):
            if _is_a_name(text):
                history[path, text].first_event = event.pk
                history[path, text].was_approved |= bool(event.body.get("approved_by"))
    return dict(history)


def _pieces(value: str) -> list[str]:
    """Return both halves of a value. One slip leaves one of them whole, for the index to find."""
    middle = len(value) // 2
    return [half for half in (value[:middle], value[middle:]) if len(half) >= TRIGRAM_CHARS]
