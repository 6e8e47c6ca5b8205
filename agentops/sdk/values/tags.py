"""Adds to a value's plain JSON what it needs to be read back unchanged.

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
"""

import ipaddress
import json
import re
from base64 import b64decode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, PydanticUserError, RootModel, ValidationError

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.equality import (
    ABSENT,
    class_of,
    fields_of,
    same,
    same_factory,
    same_state,
    state_of,
    zone_of,
)
from agentops.sdk.values.expected import Expected, adapter_of, is_named_tuple, is_record
from agentops.sdk.values.plain_json import (
    MAX_DEPTH,
    SCALARS,
    TAG,
    TOO_DEEP,
    Json,
    digest,
    dump,
    storable,
    tagged_bytes,
)

MAX_PROBLEMS_SHOWN = 5
RESERVED = f"the key {TAG!r} is reserved for the types of stored values"
HIDDEN, STATE = "$hidden", "$state"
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
COLLECTIONS = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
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
FACTORIES = {
    cls.__name__: cls
    for cls in (*COLLECTIONS, *MAPPINGS, str, int, float, bool, Decimal, timedelta)
}


def has_tags(value: Any, depth: int = 0) -> bool:
    """Return whether there is a tag anywhere in these dicts and lists."""
    if depth > MAX_DEPTH:
        raise Unstorable(TOO_DEEP)
    if isinstance(value, dict):
        if TAG in value and _tag_of(value):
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
    if (tag := _tag_of(stored)) is not None:
        if "value" in tag:
            is_binary = tag["type"] == "bytes"
            return (
                _as_text(stored) if is_binary else untagged(tag["value"], with_hidden=with_hidden)
            )
        hidden = tag.get(HIDDEN) if with_hidden else None
        stored = _beside(stored) | (hidden if isinstance(hidden, dict) else {})
    return {key: untagged(item, with_hidden=with_hidden) for key, item in stored.items()}


def unwrapped(stored: Json) -> Json:
    """Return a stored value in the shape of its plain JSON, for a program that reads the API.

    A tag that stands beside a value's keys stays, so that an edit can send it back.
    """
    if isinstance(stored, list):
        return [unwrapped(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if (tag := _tag_of(stored)) and "value" in tag:
        return _as_text(stored) if tag["type"] == "bytes" else unwrapped(tag["value"])
    return {key: item if key == TAG else unwrapped(item) for key, item in stored.items()}


def without_outer_tag(stored: Json) -> Json:
    """Return a stored value without its outermost tag. Its parts keep theirs."""
    tag = _tag_of(stored)
    return stored if tag is None else tag.get("value", _beside(stored))


def write(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    """Return the JSON of a value, with tags on the parts that need them.

    `plain` is its plain JSON, and `back` is what that is read back as. Either may be ABSENT.
    Without `back`, every part that JSON has no type for is tagged.
    """
    cls = class_of(value)
    if plain is not ABSENT and same(value, back, expected):
        return plain
    if cls in SCALARS:
        return value
    if expected.is_json(type(value)):
        return dump(adapter_of(object), value)
    if is_record(cls) and not isinstance(value, Enum):
        return _write_record(value, plain, back, expected)
    if isinstance(value, Mapping):
        return _write_mapping(value, plain, back, expected)
    if isinstance(value, COLLECTIONS) and not isinstance(value, Enum):
        return _write_collection(value, plain, back, expected)
    if isinstance(value, datetime | time):
        text = storable(value, is_draft=True)
        return _wrapped(cls, text, **zone_of(value))
    if isinstance(value, bytes):
        return tagged_bytes(value)
    if isinstance(value, re.Pattern):
        return _wrapped(cls, storable(value.pattern), flags=value.flags)
    is_known = cls in STANDARD_CLASSES.values() or hasattr(cls, "__get_pydantic_core_schema__")
    if is_known or isinstance(value, Enum) or plain is ABSENT:
        return _wrapped(cls, _plain_leaf(value))
    # Only the serializer in its annotation knows how to write this class.
    return plain


def _plain_leaf(value: Any) -> Json:
    if hasattr(value, "__get_pydantic_core_schema__") and not isinstance(value, Enum):
        return dump(adapter_of(value.__class__), value, is_draft=True)
    return storable(value, is_draft=True)


def _write_collection(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    cls = type(value)
    if isinstance(value, set | frozenset):
        items = [write(item, ABSENT, ABSENT, expected.item(cls, 0)) for item in value]
        # In the order of its plain JSON, which is the same in every process.
        items.sort(key=lambda item: (json.dumps(untagged(item)), json.dumps(item)))
        return _wrapped(cls, items)
    missing = [ABSENT] * len(value)
    plains = plain if isinstance(plain, list) and len(plain) == len(value) else missing
    backs = back if isinstance(back, list | tuple | deque) and len(back) == len(value) else missing
    items = [
        write(item, plains[index], backs[index], expected.item(cls, index))
        for index, item in enumerate(value)
    ]
    if isinstance(value, deque) and value.maxlen is not None:
        return _wrapped(cls, items, maxlen=value.maxlen)
    return items if cls is type(back) or (cls is list and back is ABSENT) else _wrapped(cls, items)


def _write_mapping(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    cls, missing = type(value), [ABSENT] * len(value)
    texts = list(storable(dict.fromkeys(value), is_draft=True))
    plains = plain if isinstance(plain, dict) else {}
    is_paired = isinstance(back, Mapping) and len(back) == len(value)
    back_keys, backs = (list(back), list(back.values())) if is_paired else (missing, missing)
    entries, keys = {}, {}
    for (key, item), text, back_key, back_item in zip(
        value.items(), texts, back_keys, backs, strict=True
    ):
        entries[text] = write(item, plains.get(text, ABSENT), back_item, expected.entry(cls, key))
        is_text = (type(key) is str and key == text) or expected.key(cls).is_json(type(key))
        if not is_text and not same(key, back_key, expected.key(cls)):
            keys[text] = write(key, ABSENT, ABSENT, expected.key(cls))
    facts: dict[str, Json] = {"keys": keys} if keys else {}
    if isinstance(value, defaultdict) and not (cls is type(back) and same_factory(value, back)):
        facts["factory"] = _factory_name(value)
    is_known = cls is type(back) or (cls is dict and back is ABSENT)
    return entries if is_known and not facts else entries | _tag(cls, **facts)


def _factory_name(value: defaultdict[Any, Any]) -> str | None:
    if value.default_factory is None:
        return None
    for name, factory in FACTORIES.items():
        if same_factory(value, defaultdict(factory)):
            return name
    raise Unstorable("a defaultdict's factory cannot be stored; use a type such as list or int")


def _write_record(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    cls, fields = type(value), fields_of(value)
    is_known, is_thorough = cls is type(back), back is ABSENT
    if not is_known or plain is ABSENT:
        plain, back = _by_its_own_class(value)
    if isinstance(value, RootModel):
        root = ABSENT if is_thorough else getattr(back, "root", ABSENT)
        return _wrapped(cls, write(value.root, plain, root, expected.field(cls, "root")))
    if not isinstance(plain, dict):
        if same(value, back, expected):
            return _wrapped(cls, plain)
        plain = {}
    backs = fields_of(back) if type(back) is cls and not is_thorough else {}
    visible, hidden = dict(plain), {}
    for name, item in fields.items():
        back_item, inner = backs.get(name, ABSENT), expected.field(cls, name)
        if same(item, back_item, inner):
            continue
        written = write(item, plain.get(name, ABSENT), back_item, inner)
        if name in plain and not _hides(plain[name], written):
            visible[name] = written
        else:
            hidden[name] = written
    state = _write_state(value, back, expected)
    facts = {key: part for key, part in ((HIDDEN, hidden), (STATE, state)) if part}
    return visible if is_known and not facts else visible | _tag(cls, **facts)


def _hides(plain: Json, written: Json) -> bool:
    """Return whether a serializer has changed a field. A subclass only adds to its JSON."""
    shown = untagged(written)
    if isinstance(plain, dict) and isinstance(shown, dict):
        return any(key not in shown or _hides(plain[key], shown[key]) for key in plain)
    if isinstance(plain, list) and isinstance(shown, list) and len(plain) == len(shown):
        return any(map(_hides, plain, shown))
    return digest(plain) != digest(shown)


def _write_state(value: Any, back: Any, expected: Expected) -> dict[str, Json]:
    backs, state = state_of(back) if type(back) is type(value) else {}, {}
    for name, item in state_of(value).items():
        inner = expected.field(type(value), name, exact=True)
        if not same_state(item, backs.get(name, ABSENT), inner):
            try:
                state[name] = write(item, ABSENT, ABSENT, inner)
            except Unstorable as error:
                raise Unstorable(f"{type(value).__name__}.{name}: {error}") from None
    return state


def _by_its_own_class(record: Any) -> tuple[Json, Any]:
    """Return a record's plain JSON and what that is read back as, whatever its place expects."""
    try:
        adapter = adapter_of(record.__class__)
    except PydanticUserError:
        raise Unstorable(f"the type {type(record).__name__} has no JSON form") from None
    plain, back = dump(adapter, record, is_draft=True), ABSENT
    with suppress(ValueError):
        given = Reader(unused="keep").read(plain, Expected(type(record)))
        back = adapter.validate_python(given, strict=False, by_alias=False, by_name=True)
    return plain, back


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
        tag = _tag_of(stored)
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
            return self._unused(stored)
        if tag is not None:
            if self.unused == "strip" and STANDARD_CLASSES.get(tag["type"]) in COLLECTIONS:
                # A tuple may be handed on as a list, and its items still need their tags.
                return self.read(without_outer_tag(stored), expected)
            _require_no_swap(tag, expected)
            return self._unused(stored)
        # Which member of a union this is, only validation will tell.
        if isinstance(stored, list):
            return [self.read(item, expected.part(index)) for index, item in enumerate(stored)]
        return {key: self.read(item, expected.part(key)) for key, item in stored.items()}

    def _unused(self, stored: Json) -> Json:
        if self.unused == "refuse":
            raise Unstorable(RESERVED)
        return stored if self.unused == "keep" else untagged(stored, with_hidden=True)

    def _class_named(self, name: str, expected: Expected) -> type | None:
        if standard := STANDARD_CLASSES.get(name):
            # Some are costly to build, so JSON from outside gets only those that are named.
            is_open = self.is_trusted and not expected.classes and not expected.takes_json
            return standard if is_open or expected.names(standard) else None
        known = list(expected.classes)
        if self.is_trusted:
            known += [subclass for cls in known for subclass in _subclasses(cls)]
        if exact := [cls for cls in known if _name_of(cls) == name]:
            return exact[0]
        # Its module may have been renamed since the value was stored.
        moved = {cls for cls in known if cls.__qualname__.split(".")[-1] == name.split(".")[-1]}
        return moved.pop() if len(moved) == 1 else None

    def _build(self, cls: Any, tag: Json, stored: Json, expected: Expected) -> Any:
        if issubclass(cls, Enum):
            return _member_of(cls, tag["value"])
        if is_record(cls):
            return self._build_record(cls, tag, _beside(stored), expected)
        if issubclass(cls, MAPPINGS):
            return self._build_mapping(cls, tag, _beside(stored), expected)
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
            if digest(dump(adapter, record, is_draft=True)[name]) != digest(visible[name]):
                raise Unstorable(f"{name} does not agree with its value under {HIDDEN!r}")
        return record


def why_unfit(error: ValidationError) -> str:
    """Describe a failed validation. The input is left out: it may be large, or a secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        for problem in error.errors(include_input=False)[:MAX_PROBLEMS_SHOWN]
    )


def _require_no_swap(tag: Json, expected: Expected) -> None:
    """Refuse a class that is not known here, if its JSON could be taken for another."""
    has_own_classes = any(is_record(cls) or issubclass(cls, Enum) for cls in expected.classes)
    if has_own_classes and tag["type"] not in STANDARD_CLASSES:
        raise Unstorable(f"the class {tag['type'][:200]} is not one that is accepted here")


def _member_of(cls: type[Enum], value: Json) -> Enum:
    if issubclass(cls, Flag):
        return cls(value)
    # By its JSON, because a member's value may be a tuple, a date or a Decimal.
    members = {digest(storable(member, is_draft=True)): member for member in cls}
    return members[digest(value)]


def _build_time(moment: datetime | time, tag: Json) -> datetime | time:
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


def _name_of(cls: type) -> str:
    is_standard = STANDARD_CLASSES.get(cls.__name__) is cls
    return cls.__name__ if is_standard else f"{cls.__module__}.{cls.__qualname__}"


def _tag(cls: type, **facts: Json) -> dict[str, Json]:
    return {TAG: {"type": _name_of(cls), **facts}}


def _wrapped(cls: type, plain: Json, **facts: Json) -> dict[str, Json]:
    return _tag(cls, value=plain, **facts)


def _tag_of(stored: Any) -> dict[str, Json] | None:
    tag = stored.get(TAG) if isinstance(stored, dict) else None
    return tag if isinstance(tag, dict) and isinstance(tag.get("type"), str) else None


def _beside(stored: dict[str, Json]) -> dict[str, Json]:
    return {key: item for key, item in stored.items() if key != TAG}


def _as_text(tagged: dict[str, Json]) -> Json:
    """Return tagged bytes as their plain JSON, if they are text."""
    with suppress(ValueError, TypeError):
        return b64decode(tagged[TAG]["value"]).decode()
    return tagged
