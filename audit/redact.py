"""Keeps named values out of the trail, where they could never be removed."""

from collections.abc import Collection, Iterator
from typing import Any

MASK = "[redacted]"
# Shorter values, such as a PIN's digit or "no", would blank out unrelated text.
MIN_ECHO_CHARS = 4


def masked(body: dict[str, Any], names: Collection[str], seen: Any = None) -> dict[str, Any]:
    """Mask the names at any depth, and their values wherever else the body repeats them.

    Values that have those names in `seen` are masked as well.
    """
    if not names:
        return body
    found = _secrets([*body.values(), seen], names)
    secrets = {secret for secret in found if len(secret) >= MIN_ECHO_CHARS}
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


def _secrets(value: Any, names: Collection[str], *, named: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(item, names, named=named or key in names)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, names, named=named)
    elif named and value is not None and not isinstance(value, bool):
        yield str(value)
