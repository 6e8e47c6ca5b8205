"""Sentences that are stored as a code with its values, and are put into words when they are read.

    class WaitingNote(Wording):
        NEXT_CALL = "Next: {summary}"

    note = WaitingNote.NEXT_CALL(summary="Pay 90 USD")   # Reads as "Next: Pay 90 USD".
    to_json(note)                # {"code": "next_call", "values": {"summary": "Pay 90 USD"}}
    WaitingNote.NEXT_CALL.made(note)                     # True. Never compare the sentence.
    translated(note)                                     # In the language of the page or notice.

So a template can be reworded or translated, and the rows that are already stored follow. A member's
name is its stored code: it is unique among all wordings, and renaming it takes a migration. Text
that is not ours, such as a workflow's own note, is a plain `str`, and is stored as it is.

A message itself always reads as English, so the trail and the API do not depend on any language.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache, reduce
from typing import Any, NotRequired, Self, TypedDict

from django.utils.translation import get_language, gettext

from audit.text import storable

# In an event's body, a sentence has its stored form beside it, under its key with this ending. That
# is for translating it, and says nothing that the English does not.
MESSAGE_SUFFIX = "_message"


class StoredMessage(TypedDict):
    code: str
    values: "dict[str, StoredMessage | str]"
    english: NotRequired[str]


class UnknownCode(LookupError):
    """A stored message has a code that this process does not know."""


class Wording(Enum):
    """The base of each list of sentences. A member's value is its template."""

    def __call__(self, **values: object) -> "Message":
        """Make the message. A value that is not itself a message is turned into text."""
        texts = {name: v if isinstance(v, Message) else str(v) for name, v in values.items()}
        return Message(self, texts)

    def made(self, text: str) -> bool:
        """Whether the text is a message with this wording."""
        return isinstance(text, Message) and text.wording is self


class Message(str):
    """A sentence that knows its wording and its values."""

    wording: Wording
    values: Mapping[str, str]
    # Whether it reads otherwise than its template would, as one from before a rewording may.
    has_own_english: bool

    def __new__(cls, wording: Wording, values: Mapping[str, str], english: str = "") -> Self:
        # Pydantic refuses a lone surrogate in a subclass of str, so the API could not show one.
        filled_in = storable(wording.value.format_map(values))
        message = super().__new__(cls, storable(english) or filled_in)
        message.wording, message.values = wording, values
        message.has_own_english = message != filled_in
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (self.wording, self.values, str(self))


class Joint(Wording):
    """How two messages become one."""

    TWO_SENTENCES = "{first} {second}"
    EITHER_OF_TWO = "{first} or {second}"
    ONE_AFTER_ANOTHER = "{first}, then {second}"
    LISTED = "{first}, {second}"
    CLAUSES = "{first}; {second}"


def joined(parts: Iterable[str], joint: Joint = Joint.TWO_SENTENCES) -> str:
    """Join a few texts into one that can still be translated. Empty ones are left out."""
    first, *rest = [each for each in parts if each] or [""]
    return reduce(lambda text, more: joint(first=text, second=more), rest, first)


def cleaned(text: str, clean: Callable[[str], str]) -> str:
    """Apply `clean` to a text. A message stays a message, and has its values cleaned too."""
    if not isinstance(text, Message):
        return clean(text)
    values = {name: cleaned(value, clean) for name, value in text.values.items()}
    return Message(text.wording, values, clean(str(text)))


def translated(text: str) -> str:
    """Return a message in the active language. Text that is not ours stays as it is."""
    if not isinstance(text, Message):
        return text
    if (get_language() or "en") == "en":
        return str(text)
    values = {name: translated(value) for name, value in text.values.items()}
    return gettext(text.wording.value).format_map(values)


def to_json(text: str, clean: Callable[[str], str] = str) -> StoredMessage | str:
    """Return the stored form of a message or of plain text. `clean` is applied to all text."""
    if not isinstance(text, Message):
        return clean(text)
    values = {name: to_json(value, clean) for name, value in text.values.items()}
    stored = StoredMessage(code=text.wording.name.lower(), values=values)
    if text.has_own_english:
        stored["english"] = clean(str(text))
    return stored


def from_json(stored: StoredMessage | str) -> str:
    """Return the message, or the plain text, that has this stored form."""
    if isinstance(stored, str):
        return stored
    values = {name: from_json(value) for name, value in stored["values"].items()}
    return Message(_wording_of(stored["code"]), values, stored.get("english", ""))


def sentence_fields(key: str, text: str) -> dict[str, Any]:
    """Return an event's field for a text, with its `message_field` if it is a sentence of ours."""
    return {key: text} | (message_field(key, text) if isinstance(text, Message) else {})


def message_field(
    key: str, text: str | list[str], clean: Callable[[str], str] = str
) -> dict[str, Any]:
    """Return the field of an event's body that has the stored form of the text under `key`.

    `Event.message` reads it back, and `Event.messages` does so for a list.
    """
    stored = to_json(text, clean) if isinstance(text, str) else [to_json(t, clean) for t in text]
    return {key + MESSAGE_SUFFIX: stored}


def same_message(one: str, other: str) -> bool:
    """Whether the two would be stored with the same code and values."""
    return to_json(one, storable) == to_json(other, storable)


@cache
def _wording_of(code: str) -> Wording:
    name = code.upper()
    for each in Wording.__subclasses__():
        if name in each.__members__:
            return each[name]
    raise UnknownCode(f"No wording that has been imported has the code {code!r}.")
