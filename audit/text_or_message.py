"""A column for text that is mostly someone else's, such as a tool's error, and sometimes ours.

Other people's text is stored as it is. One of our own sentences is stored as its English, then
`MARK`, and then its code with its values as JSON. So a text column can become one of these without
a rewrite of its rows. To search or compare it, use `english`, as in `summary__english__icontains`.

Unlike in a `MessageField`, rewording a template does not change the English of a stored row. A
workflow may have been given that text, and has to get the same on every replay.
"""

import json
from typing import Any

from django.db import models

from audit import messages
from audit.fields import AnyText
from audit.messages import Message
from audit.text import storable

MARK = "\x1emessage:"


class TextOrMessageField(AnyText):
    """Text that reads as a `Message` if it was one when it was saved."""

    def get_prep_value(self, value: Any) -> Any:
        return to_column(value) if isinstance(value, str) else value

    def from_db_value(self, value: str | None, *_: object) -> str | None:
        return from_column(value) if value and MARK in value else value


@TextOrMessageField.register_lookup
class English(models.Transform):
    """The text of such a column, without the code that may follow it."""

    lookup_name = "english"
    template = f"split_part(%(expressions)s, '{MARK}', 1)"
    output_field = AnyText()


def to_column(text: str) -> str:
    """Return the text as its column holds it. SQL that writes such a column has to use this."""
    if isinstance(text, Message):
        return storable(text) + MARK + json.dumps(messages.to_json(text, storable))
    # Only the last mark counts, so that nobody's text can pass for one of our sentences.
    return storable(text) + MARK if MARK in text else storable(text)


def from_column(stored: str) -> str:
    """Return the text or the message that a column with a mark in it holds."""
    # JSON escapes the mark's first character, so the last mark is never inside it.
    english, _, code = stored.rpartition(MARK)
    if not code:
        return english
    try:
        return messages.from_json(json.loads(code) | {"english": english})
    except messages.UnknownCode:
        return english
    except (ValueError, KeyError, TypeError, AttributeError):
        # Before its column became one of these, someone's text with a mark was stored as it is.
        return stored
