"""Any text, made fit for a PostgreSQL column or a search."""

import json
import math
import unicodedata
from collections.abc import Iterator
from typing import Any


def storable(text: str) -> str:
    """Spell out NUL and lone surrogates, which PostgreSQL refuses."""
    return text.replace("\x00", "\\x00").encode(errors="backslashreplace").decode()


def folded(text: str) -> str:
    """One form for text that a person would call the same."""
    return unicodedata.normalize("NFKC", storable(text)).casefold()


def keys_and_values(value: Any) -> Iterator[str]:
    """Every key and leaf of a JSON value."""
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
    """JSON has no NaN or Infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_non_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
