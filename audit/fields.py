"""Model fields that accept whatever users, models and tools produce.

Released migrations import this module, so it keeps its path and its class names.
"""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django.db import models

from audit import messages
from audit.text import storable

# Django's fields are generic only in their type stubs.
if TYPE_CHECKING:
    AnyField = models.Field[Any, Any]
    StrField = models.TextField[str, str]
    ListField = models.Field[list[str], list[str]]
else:
    AnyField, StrField, ListField = models.Field, models.TextField, models.Field


class AnyText(StrField):
    """Text that may hold NUL or lone surrogates, which are stored spelled out."""

    def get_prep_value(self, value: Any) -> Any:
        return storable(value) if isinstance(value, str) else value


class AnyDecimal(AnyField):
    """A decimal that keeps its own number of places, as a sum of such columns does too."""

    empty_strings_allowed = False

    def db_type(self, connection: object) -> str:
        return "numeric"


class AnyJson(AnyField):
    """JSON kept as ASCII text: jsonb refuses NUL, surrogates and NaN, and reorders keys."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else json.loads(value)


class OctetLength(models.Func):
    """The bytes in a text or JSON field, which PostgreSQL knows without reading the value."""

    function = "octet_length"
    output_field = models.IntegerField()


class EventBody(AnyJson):
    """An event's JSON object. Other text, which only tampering can store, must not break a page."""

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else read_body(value)


def read_body(text: str) -> dict[str, Any]:
    """Return the object in a stored body. Any other text is put under the key "unreadable"."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(text), dict):
            return body
    return {"unreadable": text}


class MessageField(StrField):
    """One of our own sentences as a code with its values, or else plain text. See `messages`."""

    def get_prep_value(self, value: str) -> str:
        return value and json.dumps(messages.to_json(value, storable))

    def from_db_value(self, value: str | None, *_: object) -> str | None:
        return value and messages.from_json(json.loads(value))


class MessageListField(ListField):
    """A list of what a `MessageField` holds."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: list[str]) -> str:
        return json.dumps([messages.to_json(message) for message in value])

    def from_db_value(self, value: str | None, *_: object) -> list[str] | None:
        # It is None in an outer join that finds no row.
        return None if value is None else list(map(messages.from_json, json.loads(value)))
