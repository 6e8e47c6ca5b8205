"""Keeps named values out of the trail, where they could never be removed."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from audit.text import storable

MASK = "[redacted]"
# Shorter values, such as a PIN's digit or "no", would blank out unrelated text.
MIN_ECHO_CHARS = 4


def secrets_in(value: Any, names: Collection[str]) -> set[str]:
    """The values under those names, in each form in which a message might quote them."""
    return {
        form
        for secret in _named(value, names)
        if len(secret) >= MIN_ECHO_CHARS
        for form in (secret, storable(secret), repr(secret)[1:-1], json.dumps(secret)[1:-1])
    }


def masked(
    body: dict[str, Any], names: Collection[str], secrets: Collection[str]
) -> dict[str, Any]:
    """Mask the names at any depth, and the secrets wherever they appear."""
    longest_first = sorted(secrets, key=len, reverse=True)

    def scrub(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, MASK)
        return text

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {scrub(key): MASK if key in names else mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item) for item in value]
        if isinstance(value, str):
            return scrub(value)
        return MASK if str(value) in secrets else value

    return {key: mask(value) for key, value in body.items()}


def _named(value: Any, names: Collection[str], *, inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named(item, names, inside=inside or key in names)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named(item, names, inside=inside)
    elif inside and value is not None and not isinstance(value, bool):
        yield str(value)
