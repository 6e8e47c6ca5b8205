"""Decides whether a value that was read back is the one that was sent.

`==` is not enough. It takes True for 1, 1.0 for 1.00 and a time zone for its offset, and it
ignores the order of a dict and the length limit of a deque.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.expected_types import (
    MAX_CLASSES_CACHED,
    UNKNOWN,
    Expected,
    adapter_of,
    is_record,
)
from agentops.sdk.values.plain_json import SCALARS, digest, dump

# A zone with daylight saving time has another offset after at least one of these.
SEASONS = [timedelta(days=days) for days in (91, 182, 273)]
# Libraries return their own subclasses of these, which arrive as the class itself.
BASES = (datetime, date, time, timedelta, Decimal, UUID, bytes)
# Stands for a value that is not there. None cannot, because None is a value.
ABSENT: Any = object()


def is_same(sent: Any, back: Any, expected: Expected) -> bool:
    """Return whether `back` is equal to `sent`, has its type and behaves like it."""
    cls = type(sent)
    if cls is type(back) and cls in SCALARS:
        return bool(repr(sent) == repr(back) if cls is float else sent == back)
    if back is ABSENT:
        return False
    if cls not in SCALARS and expected.is_json(cls):
        return _is_same_json(sent, back)
    if cls is not type(back) and class_of(sent) is not class_of(back):
        # Nothing validates a dataclass or a default, so a field declared float may hold an int.
        converted = expected.converted(sent)
        return type(converted) is type(back) and is_same(converted, back, expected)
    if isinstance(sent, Decimal | complex | PurePath):
        return str(sent) == str(back)
    if isinstance(sent, Enum):
        return sent is back or bool(sent == back)
    if isinstance(sent, Mapping):
        return _is_same_mapping(sent, back, expected)
    if isinstance(sent, list | tuple | deque):
        has_same_limit = getattr(sent, "maxlen", None) == getattr(back, "maxlen", None)
        return has_same_limit and _is_same_items(sent, back, expected)
    if isinstance(sent, set | frozenset):
        return _is_same_set(sent, back, expected.item(cls, 0))
    if is_record(cls):
        return _is_same_record(sent, back, expected)
    return _is_same_single_value(sent, back)


def class_of(value: Any) -> type:
    """Return the class that a value has to come back as."""
    if isinstance(value, Enum):
        return type(value)
    return next((base for base in BASES if isinstance(value, base)), type(value))


def fields_of(record: Any) -> dict[str, Any]:
    """Return the attributes that a dataclass or model is built from."""
    if isinstance(record, BaseModel):
        declared = {name: vars(record).get(name, ABSENT) for name in type(record).model_fields}
        return declared | (record.model_extra or {})
    names = _field_names(record.__class__, init=True)
    return {name: getattr(record, name, ABSENT) for name in names}


def state_of(record: Any) -> dict[str, Any]:
    """Return a record's other attributes, such as private ones and fields with `init=False`."""
    if isinstance(record, BaseModel):
        return dict(record.__pydantic_private__ or {})
    given = _field_names(record.__class__, init=True)
    names = [*_field_names(record.__class__, init=False), *getattr(record, "__dict__", ())]
    return {
        name: getattr(record, name)
        for name in names
        if name not in given
        and hasattr(record, name)
        and not name.startswith("__")
        and not isinstance(getattr(type(record), name, None), cached_property)
    }


def is_same_state(sent: Any, back: Any, expected: Expected) -> bool:
    """Like `is_same`, but a lock or a client that the class makes for itself counts as kept."""
    cls = type(sent)
    has_no_equality = cls.__eq__ is object.__eq__ and not (isinstance(sent, Enum) or is_record(cls))  # type: ignore[comparison-overlap]
    return cls is type(back) if has_no_equality else is_same(sent, back, expected)


def is_same_factory(sent: Any, back: Any) -> bool:
    """Return whether two defaultdicts fill a missing key alike, as `int` and `lambda: 0` do."""
    ours, theirs = sent.default_factory, back.default_factory
    if ours is theirs:
        return True
    return ours is not None and theirs is not None and is_same(ours(), theirs(), UNKNOWN)


def zone_of(moment: datetime | time) -> dict[str, str | int]:
    """Return what a time knows beyond its offset from UTC. Raises Unstorable."""
    zone, offset = moment.tzinfo, moment.utcoffset()
    details: dict[str, str | int] = {"fold": 1} if moment.fold else {}
    if isinstance(zone, ZoneInfo) and zone.key:
        return details | {"zone": zone.key}
    if isinstance(zone, timezone) and zone.tzname(None) != str(timezone(zone.utcoffset(None))):
        return details | {"zone_name": zone.tzname(None)}
    if isinstance(moment, datetime) and zone and zone.utcoffset(None) is None:
        offsets = {(moment + season).utcoffset() for season in SEASONS}
        if offsets != {offset}:
            raise Unstorable("its time zone cannot be stored; use a ZoneInfo, or convert to UTC")
    return details


@lru_cache(MAX_CLASSES_CACHED)
def _field_names(cls: type, *, init: bool) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.init == init)


def _is_same_json(sent: Any, back: Any) -> bool:
    untyped = adapter_of(object)
    return digest(dump(untyped, sent)) == digest(dump(untyped, back))


def _is_same_items(sent: Any, back: Any, expected: Expected) -> bool:
    cls = type(sent)
    return len(sent) == len(back) and all(
        is_same(ours, theirs, expected.item(cls, index))
        for index, (ours, theirs) in enumerate(zip(sent, back, strict=True))
    )


def _is_same_mapping(sent: Mapping[Any, Any], back: Mapping[Any, Any], expected: Expected) -> bool:
    if len(sent) != len(back) or (
        isinstance(sent, defaultdict) and not is_same_factory(sent, back)
    ):
        return False
    cls = type(sent)
    keys = expected.key(cls)
    return all(
        (keys.is_json(type(key)) or is_same(key, their_key, keys))
        and is_same(ours, theirs, expected.entry(cls, key))
        for (key, ours), (their_key, theirs) in zip(sent.items(), back.items(), strict=True)
    )


def _is_same_set(sent: Set[Any], back: Set[Any], items: Expected) -> bool:
    if items.takes_json and not items.classes:
        return _is_same_json(sent, back)
    twins = {item: item for item in back}
    # An item that is not equal to its copy, such as NaN, cannot be looked up.
    unmatched = back - sent
    return len(sent) == len(back) and all(
        is_same(item, twins[item], items)
        if item in twins
        else any(is_same(item, other, items) for other in unmatched)
        for item in sent
    )


def _is_same_record(sent: Any, back: Any, expected: Expected) -> bool:
    cls = type(sent)
    ours, theirs = fields_of(sent), fields_of(back)
    if ours.keys() != theirs.keys():
        return False
    if not all(is_same(ours[name], theirs[name], expected.field(cls, name)) for name in ours):
        return False
    ours, theirs = state_of(sent), state_of(back)
    return ours.keys() == theirs.keys() and all(
        is_same_state(ours[name], theirs[name], expected.field(cls, name, exact=True))
        for name in ours
    )


def _is_same_single_value(sent: Any, back: Any) -> bool:
    if isinstance(sent, datetime | time):
        return sent.isoformat() == back.isoformat() and zone_of(sent) == zone_of(back)
    # A class with no plain answer to `==` is judged by its JSON, which the caller compares.
    return type(sent).__eq__ is object.__eq__ or (sent == back) is not False  # type: ignore[comparison-overlap]
