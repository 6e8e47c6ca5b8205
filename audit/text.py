"""Makes any text fit for a PostgreSQL column, a search, JSON or a terminal."""

import json
import math
import unicodedata
from collections.abc import Iterator
from typing import Any


def storable(text: str) -> str:
    """Spell out NUL and lone surrogates, which PostgreSQL refuses."""
    return text.replace("\x00", "\\x00").encode(errors="backslashreplace").decode()


def folded(text: str) -> str:
    """Return the text in one Unicode form and one case, so that it compares as people expect."""
    return unicodedata.normalize("NFKC", storable(text)).casefold()


def escape_unprintable(text: str) -> str:
    """Replace control characters, line breaks included, with Python's backslash escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def keys_and_values(value: Any) -> Iterator[str]:
    """Yield every key and every plain value inside a JSON value, as text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from keys_and_values(item)
    elif isinstance(value, list):
        for item in value:
            yield from keys_and_values(item)
    elif value is not None:
        yield str(value)


def replace_non_finite(value: Any) -> Any:
    """Return a copy in which NaN and Infinity are strings, because JSON has neither."""
    if isinstance(value, dict):
        return {key: replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_non_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
