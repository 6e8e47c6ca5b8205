"""Turns JSON with tags (tags.py) back into Python values.

For each tag:

1. Its class is looked up among those that the annotation allows at that place.
2. If it is one of them, the value is built, with its parts read in the same way.
3. If not, the `Reader` keeps, strips or refuses the tag.
"""

import re
from base64 import b64decode
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum, Flag
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationError

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.expected_types import Expected, adapter_of, is_named_tuple, is_record
from agentops.sdk.values.plain_json import SCALARS, TAG, Json, digest, dump, storable
from agentops.sdk.values.tags import (
    COLLECTIONS,
    FACTORIES,
    HIDDEN,
    MAPPINGS,
    RESERVED,
    STANDARD_CLASSES,
    STATE,
    has_tags,
    keys_beside_tag,
    tag_name,
    tag_of,
    untagged,
    without_outer_tag,
)

MAX_PROBLEMS_SHOWN = 5
# What building a value from a malformed tag raises.
UNREADABLE = (
    TypeError,
    LookupError,
    AttributeError,
    ValueError,
    ArithmeticError,
    OSError,
    re.error,
)


@dataclass(frozen=True)
class Reader:
    """Turns the tagged parts of JSON into Python values. Pydantic then validates the whole."""

    # What to do with a tag that the annotation has no use for. In a result it is the tool's own
    # data. In an argument it would mislead the gate, unless it was written for another tool.
    unused: Literal["keep", "refuse", "strip"]
    # JSON from outside may not choose a subclass, nor set what a class keeps to itself.
    is_trusted: bool = True

    def read(self, stored: Any, expected: Expected) -> Any:
        """Return a copy of the JSON with Python values in place of its tags."""
        if not has_tags(stored):
            return stored
        tag = tag_of(stored)
        if tag is not None and (cls := self._class_named(tag["type"], expected)):
            try:
                return self._build(cls, tag, stored, expected)
            except Unstorable:
                raise
            except ValidationError as error:
                raise Unstorable(why_unfit(error)) from None
            except UNREADABLE as error:
                raise Unstorable(
                    f"its {TAG!r} tag cannot be read: {type(error).__name__}"
                ) from None
        if expected.takes_json and set(expected.classes) <= SCALARS:
            return self._handle_unused(stored)
        if tag is not None:
            if self.unused == "strip" and STANDARD_CLASSES.get(tag["type"]) in COLLECTIONS:
                # A tuple may be handed on as a list, and its items still need their tags.
                return self.read(without_outer_tag(stored), expected)
            _refuse_unknown_class(tag, expected)
            return self._handle_unused(stored)
        # Which member of a union this is, only validation will tell.
        if isinstance(stored, list):
            return [self.read(item, expected.part(index)) for index, item in enumerate(stored)]
        return {key: self.read(item, expected.part(key)) for key, item in stored.items()}

    def _handle_unused(self, stored: Json) -> Json:
        if self.unused == "refuse":
            raise Unstorable(RESERVED)
        return stored if self.unused == "keep" else untagged(stored, with_hidden=True)

    def _class_named(self, name: str, expected: Expected) -> type | None:
        """Return the class that a tag names, or None if the annotation does not allow it."""
        if standard := STANDARD_CLASSES.get(name):
            # Some are costly to build, so JSON from outside gets only those that are named.
            takes_any_class = self.is_trusted and not expected.classes and not expected.takes_json
            return standard if takes_any_class or expected.names(standard) else None
        known = list(expected.classes)
        if self.is_trusted:
            known += [subclass for cls in known for subclass in _subclasses(cls)]
        if exact := [cls for cls in known if tag_name(cls) == name]:
            return exact[0]
        # Its module may have been renamed since the value was stored.
        moved = {cls for cls in known if cls.__qualname__.split(".")[-1] == name.split(".")[-1]}
        return moved.pop() if len(moved) == 1 else None

    def _build(self, cls: Any, tag: Json, stored: Json, expected: Expected) -> Any:
        """Return the value of this class that a tag describes."""
        if issubclass(cls, Enum):
            return _member_of(cls, tag["value"])
        if is_record(cls):
            return self._build_record(cls, tag, keys_beside_tag(stored), expected)
        if issubclass(cls, MAPPINGS):
            return self._build_mapping(cls, tag, keys_beside_tag(stored), expected)
        value = tag["value"]
        if issubclass(cls, COLLECTIONS):
            items = [self.read(item, expected.item(cls, index)) for index, item in enumerate(value)]
            if cls is deque:
                return deque(items, tag.get("maxlen"))
            return cls(*items) if is_named_tuple(cls) else cls(items)
        if cls in (datetime, time):
            return _build_time(cls.fromisoformat(value), tag)
        if cls is bytes:
            return b64decode(value, validate=True)
        if cls is re.Pattern:
            return re.compile(value, tag["flags"])
        return Decimal(value) if cls is Decimal else adapter_of(cls).validate_python(value)

    def _build_mapping(self, cls: Any, tag: Json, entries: Json, expected: Expected) -> Any:
        if tag.keys() - {"type", "keys", "factory"}:
            raise Unstorable(RESERVED)
        built = cls()
        if tag.get("factory"):
            built.default_factory = FACTORIES[tag["factory"]]
        for text, item in entries.items():
            key = self.read(tag.get("keys", {}).get(text, text), expected.key(cls))
            built[key] = self.read(item, expected.entry(cls, key))
        return built

    def _build_record(self, cls: type, tag: Json, visible: Json, expected: Expected) -> Any:
        hidden, state = tag.get(HIDDEN, {}), tag.get(STATE, {})
        if state and not self.is_trusted:
            raise Unstorable(f"the private attributes of {cls.__name__} cannot be set from outside")
        if "value" in tag:
            given = self.read(tag["value"], expected.field(cls, "root"))
        else:
            fields = (visible | hidden).items()
            given = {name: self.read(item, expected.field(cls, name)) for name, item in fields}
        adapter = adapter_of(cls)
        record = adapter.validate_python(given, strict=False, by_alias=False, by_name=True)
        for name, item in state.items():
            setter = setattr if isinstance(record, BaseModel) else object.__setattr__
            setter(record, name, self.read(item, expected.field(cls, name, exact=True)))
        # An edit of the visible field alone would otherwise be ignored.
        for name in hidden.keys() & visible.keys():
            if digest(dump(adapter, record, lenient=True)[name]) != digest(visible[name]):
                raise Unstorable(f"{name} does not agree with its value under {HIDDEN!r}")
        return record


# In a tool's result, what only looks like a tag is the tool's own data, so it is kept.
RESULT = Reader(unused="keep")


def why_unfit(error: ValidationError) -> str:
    """Describe a failed validation. The input is left out: it may be large, or a secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        for problem in error.errors(include_input=False)[:MAX_PROBLEMS_SHOWN]
    )


def _refuse_unknown_class(tag: Json, expected: Expected) -> None:
    """Refuse a class that is not known here, if its JSON could be taken for another."""
    has_own_classes = any(is_record(cls) or issubclass(cls, Enum) for cls in expected.classes)
    if has_own_classes and tag["type"] not in STANDARD_CLASSES:
        raise Unstorable(f"the class {tag['type'][:200]} is not one that is accepted here")


def _member_of(cls: type[Enum], value: Json) -> Enum:
    if issubclass(cls, Flag):
        return cls(value)
    # By its JSON, because a member's value may be a tuple, a date or a Decimal.
    members = {digest(storable(member, lenient=True)): member for member in cls}
    return members[digest(value)]


def _build_time(moment: datetime | time, tag: Json) -> datetime | time:
    """Give a time that has only an offset the zone that its tag names."""
    offset = moment.utcoffset()
    if "zone_name" in tag and offset is not None:
        moment = moment.replace(tzinfo=timezone(offset, tag["zone_name"]))
    zone = ZoneInfo(tag["zone"]) if "zone" in tag else moment.tzinfo
    local = moment.replace(tzinfo=zone, fold=tag.get("fold", 0))
    if isinstance(moment, datetime) and offset is not None and local.utcoffset() != offset:
        # The zone's rules have changed, or someone edited the time. The text names the instant.
        return moment.astimezone(zone)
    return local


def _subclasses(cls: type) -> Iterator[type]:
    """Yield the subclasses of an app's class, the latest first."""
    if is_record(cls) or issubclass(cls, Enum) or is_named_tuple(cls):
        subclasses: list[type] = cls.__subclasses__()
        for subclass in reversed(subclasses):
            yield subclass
            yield from _subclasses(subclass)
