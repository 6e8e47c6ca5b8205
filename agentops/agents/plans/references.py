"""`$name.field` in a plan's values."""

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

Path = tuple[str, ...]


class Missing(LookupError):
    """A result does not have the field that a plan refers to."""


def found_in(value: Json, place: Place = ()) -> Iterator[tuple[Place, Path]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from found_in(item, (*place, key))
    elif isinstance(value, str):
        yield from ((place, _path(each)) for each in REFERENCE.finditer(value) if each[0] != "$$")


def filled(value: Json, known: Mapping[str, Json]) -> Json:
    """A reference that is a whole value keeps its type. What is filled in is never read again."""
    if isinstance(value, dict):
        return {key: filled(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, known) for item in value]
    if not isinstance(value, str):
        return value
    if (whole := REFERENCE.fullmatch(value)) and value != "$$":
        return look_up(_path(whole), known)
    return REFERENCE.sub(
        lambda each: "$" if each[0] == "$$" else _as_text(untagged(look_up(_path(each), known))),
        value,
    )


def fitted(tool: Tool[..., Any], name: str, value: Json) -> Json:
    """Text such as "25 USD" as an amount, if that is what the tool takes."""
    with suppress(Exception):  # Also the app's own validators.
        money = UNTYPED.encode(parse_money(value))
        if isinstance(tool.signature.validate({name: money})[name], Money):
            return money
    return value


def look_up(path: Path, known: Mapping[str, Json]) -> Json:
    value: Json = known
    for depth, key in enumerate(path):
        value = without_outer_tag(value)
        if isinstance(value, list) and key.isdecimal() and int(key[:9]) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            raise Missing(f"there is no {'.'.join(path[: depth + 1])}")
    return value


def path_of(text: str) -> Path:
    return tuple(re.sub(r"\[(\d+)\]", r".\1", text.strip()).split("."))


def _path(reference: re.Match[str]) -> Path:
    return path_of(reference[1] or reference[2])


def _as_text(value: Json) -> str:
    if isinstance(value, dict) and value.keys() == {"amount", "currency"}:
        with suppress(ValueError):
            return str(Money(**value))
    return as_text(value)
