"""Finds and fills in the references in a plan's values.

"$invoice.total" and "${invoice.total}" both refer to a field in the result of the step `invoice`.
"$$" is a dollar sign.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from agentops.sdk.money import Money, parse_money
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Json, as_text
from agentops.sdk.values.tags import untagged, without_outer_tag
from agentops.sdk.yaml_reader import Place

PATH = r"[^\W\d]\w*(?:\.\w+|\[\d+\])*"
# Only in braces may a key have a hyphen, which would otherwise end the reference.
REFERENCE = re.compile(rf"\$\$|\$({PATH})|\$\{{([^{{}}]*)\}}")
DOLLAR_SIGN = "$$"

# The parts of a reference: "$invoice.lines[0]" is ("invoice", "lines", "0").
Path = tuple[str, ...]


class Missing(LookupError):
    """A result does not have the field that a plan refers to."""


def find_all(value: Json, place: Place = ()) -> Iterator[tuple[Place, Path]]:
    """Yield each reference in the value: where it is written, and what it refers to."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from find_all(item, (*place, key))
    elif isinstance(value, str):
        for match in REFERENCE.finditer(value):
            if match[0] != DOLLAR_SIGN:
                yield place, _matched_path(match)


def has_references(value: Json) -> bool:
    """Return whether there is a reference anywhere in the value."""
    return any(find_all(value))


def whole_path(value: Json) -> Path | None:
    """Return what the value refers to, if all of it is one reference."""
    whole = isinstance(value, str) and value != DOLLAR_SIGN and REFERENCE.fullmatch(value)
    return _matched_path(whole) if whole else None


def fill_in(value: Json, values: Mapping[str, Json]) -> Json:
    """Return the value with its references replaced from `values`. Raises Missing.

    A reference that is a whole value keeps its type, and one inside a text becomes text. What has
    been filled in is never searched for references again.
    """
    if isinstance(value, dict):
        return {key: fill_in(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [fill_in(item, values) for item in value]
    if not isinstance(value, str):
        return value
    if path := whole_path(value):
        return _look_up(path, values)

    def replacement(match: re.Match[str]) -> str:
        if match[0] == DOLLAR_SIGN:
            return "$"
        return _as_text(untagged(_look_up(_matched_path(match), values)))

    return REFERENCE.sub(replacement, value)


def coerce_money(tool: Tool[..., Any], name: str, value: Json) -> Json:
    """Return text such as "25 USD" as an amount if the argument takes one, and else unchanged."""
    with suppress(Exception):  # The app's own validators may raise anything.
        money = UNTYPED.encode(parse_money(value))
        if isinstance(tool.signature.validate({name: money})[name], Money):
            return money
    return value


def parse_path(text: str) -> Path:
    """Split text such as "invoice.lines[0]" into its parts."""
    return tuple(re.sub(r"\[(\d+)\]", r".\1", text.strip()).split("."))


def _matched_path(reference: re.Match[str]) -> Path:
    return parse_path(reference[1] or reference[2])


def _look_up(path: Path, values: Mapping[str, Json]) -> Json:
    value: Json = values
    for depth, key in enumerate(path):
        value = without_outer_tag(value)
        # Nine digits are enough to see that an index is too large, and int() refuses thousands.
        if isinstance(value, list) and key.isdecimal() and int(key[:9]) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            raise Missing(f"there is no {'.'.join(path[: depth + 1])}")
    return value


def _as_text(value: Json) -> str:
    """Return the value as text, with an amount written as people write it."""
    if isinstance(value, dict) and value.keys() == {"amount", "currency"}:
        with suppress(ValueError):
            return str(Money(**value))
    return as_text(value)
