"""Columns that accept whatever users, models and tools produce."""

import json
from typing import TYPE_CHECKING, Any

from django.db import models

from audit.text import storable

if TYPE_CHECKING:
    AnyField = models.Field[Any, Any]
    StrField = models.TextField[str, str]
else:
    AnyField, StrField = models.Field, models.TextField


class AnyText(StrField):
    def get_prep_value(self, value: Any) -> Any:
        return storable(value) if isinstance(value, str) else value


class AnyJson(AnyField):
    """JSON kept as ASCII text: jsonb refuses NUL, surrogates and NaN, and reorders keys."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else json.loads(value)
