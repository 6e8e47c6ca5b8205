"""The format of tags, which add to plain JSON what a value needs to be read back unchanged.

A tag is an object under the key "$python". A dataclass, model or dict keeps its keys and gets the
tag beside them. Any other value moves inside its tag:

    {"note": "stolen", "$python": {"type": "shop.Blocked"}}
    {"$python": {"type": "datetime", "value": "2026-03-28T09:00:00Z", "zone": "Europe/London"}}

| Key of the tag        | Holds                                                              |
| --------------------- | ------------------------------------------------------------------ |
| type                  | The class                                                          |
| value                 | The plain JSON, unless it stands beside the tag                    |
| $hidden               | The true values of fields that a serializer leaves out or changes  |
| $state                | Private attributes, and fields with init=False                     |
| keys                  | A dict's keys that are not text, by their text                     |
| zone, zone_name, fold | Of a datetime or time                                              |
| maxlen, factory       | Of a deque, and of a defaultdict                                   |
| flags                 | Of a regular expression                                            |

A tag never imports anything. It can name only a class that the annotation allows at its place.

This module finds and removes tags. tag_writer.py writes them, and tag_reader.py reads them.
"""

import ipaddress
import re
from base64 import b64decode
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.plain_json import MAX_DEPTH, SCALARS, TAG, TOO_DEEP, Json

RESERVED = f"the key {TAG!r} is reserved for the types of stored values"
HIDDEN, STATE = "$hidden", "$state"
COLLECTIONS = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
# The classes that a tag names without their module.
STANDARD_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *COLLECTIONS,
        *MAPPINGS,
        *(str, int, float, bool, complex, Decimal, Fraction, bytes, UUID, re.Pattern),
        *(datetime, date, time, timedelta, ZoneInfo, PosixPath, PurePosixPath, PureWindowsPath),
        *(
            ipaddress.IPv4Address,
            ipaddress.IPv6Address,
            ipaddress.IPv4Network,
            ipaddress.IPv6Network,
        ),
    )
}
# The factories of a defaultdict that can be stored.
FACTORIES = {
    cls.__name__: cls
    for cls in (*COLLECTIONS, *MAPPINGS, str, int, float, bool, Decimal, timedelta)
}


def has_tags(value: Any, depth: int = 0) -> bool:
    """Return whether there is a tag anywhere in these dicts and lists."""
    if depth > MAX_DEPTH:
        raise Unstorable(TOO_DEEP)
    if isinstance(value, dict):
        if TAG in value and tag_of(value):
            return True
        value = value.values()
    elif not isinstance(value, list):
        return False
    for item in value:  # noqa: SIM110 - Every step runs this, and any() takes twice as long.
        if type(item) not in SCALARS and has_tags(item, depth + 1):
            return True
    return False


def untagged(stored: Json, *, with_hidden: bool = False) -> Json:
    """Return the plain JSON of a stored value. Binary data has none, so it keeps its tag.

    `with_hidden` gives each field the value that a tool gets, which is what the gate must judge.
    """
    if isinstance(stored, list):
        return [untagged(item, with_hidden=with_hidden) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if (tag := tag_of(stored)) is not None:
        if "value" in tag:
            if tag["type"] == "bytes":
                return _bytes_as_text(stored)
            return untagged(tag["value"], with_hidden=with_hidden)
        hidden = tag.get(HIDDEN) if with_hidden else None
        stored = keys_beside_tag(stored) | (hidden if isinstance(hidden, dict) else {})
    return {key: untagged(item, with_hidden=with_hidden) for key, item in stored.items()}


def unwrapped(stored: Json) -> Json:
    """Return a stored value in the shape of its plain JSON, for a program that reads the API.

    A tag that stands beside a value's keys stays, so that an edit can send it back.
    """
    if isinstance(stored, list):
        return [unwrapped(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if (tag := tag_of(stored)) and "value" in tag:
        return _bytes_as_text(stored) if tag["type"] == "bytes" else unwrapped(tag["value"])
    return {key: item if key == TAG else unwrapped(item) for key, item in stored.items()}


def without_outer_tag(stored: Json) -> Json:
    """Return a stored value without its outermost tag. Its parts keep theirs."""
    tag = tag_of(stored)
    return stored if tag is None else tag.get("value", keys_beside_tag(stored))


def tag_name(cls: type) -> str:
    """Return the name by which a tag names a class."""
    is_standard = STANDARD_CLASSES.get(cls.__name__) is cls
    return cls.__name__ if is_standard else f"{cls.__module__}.{cls.__qualname__}"


def tag_of(stored: Any) -> dict[str, Json] | None:
    """Return the outermost tag of a stored value, or None if it has none."""
    tag = stored.get(TAG) if isinstance(stored, dict) else None
    return tag if isinstance(tag, dict) and isinstance(tag.get("type"), str) else None


def keys_beside_tag(stored: dict[str, Json]) -> dict[str, Json]:
    """Return a stored object without its tag."""
    return {key: item for key, item in stored.items() if key != TAG}


def _bytes_as_text(tagged: dict[str, Json]) -> Json:
    """Return tagged bytes as their plain JSON, if they are text."""
    with suppress(ValueError, TypeError):
        return b64decode(tagged[TAG]["value"]).decode()
    return tagged
