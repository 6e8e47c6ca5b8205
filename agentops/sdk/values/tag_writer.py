"""Writes a value as JSON with tags (tags.py), on only the parts that need them.

It walks through three things side by side:

- `value` is the Python value.
- `plain` is its plain JSON.
- `back` is what that JSON is read back as.

A part that comes back the same keeps its plain JSON. Any other part gets a tag.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import PydanticUserError, RootModel

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.equality import (
    ABSENT,
    class_of,
    fields_of,
    is_same,
    is_same_factory,
    is_same_state,
    state_of,
    zone_of,
)
from agentops.sdk.values.expected_types import Expected, adapter_of, is_record
from agentops.sdk.values.plain_json import SCALARS, TAG, Json, digest, dump, storable, tagged_bytes
from agentops.sdk.values.tag_reader import RESULT
from agentops.sdk.values.tags import (
    COLLECTIONS,
    FACTORIES,
    HIDDEN,
    STANDARD_CLASSES,
    STATE,
    tag_name,
    untagged,
)


def write_tagged(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    """Return the JSON of a value, with tags on the parts that need them.

    `plain` and `back` may be ABSENT. Without `back`, each part that is no JSON type gets a tag.
    """
    cls = class_of(value)
    if plain is not ABSENT and is_same(value, back, expected):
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
        text = storable(value, lenient=True)
        return _inside_tag(cls, text, **zone_of(value))
    if isinstance(value, bytes):
        return tagged_bytes(value)
    if isinstance(value, re.Pattern):
        return _inside_tag(cls, storable(value.pattern), flags=value.flags)
    is_known = cls in STANDARD_CLASSES.values() or hasattr(cls, "__get_pydantic_core_schema__")
    if is_known or isinstance(value, Enum) or plain is ABSENT:
        return _inside_tag(cls, _plain_single_value(value))
    # Only the serializer in its annotation knows how to write this class.
    return plain


def _plain_single_value(value: Any) -> Json:
    if hasattr(value, "__get_pydantic_core_schema__") and not isinstance(value, Enum):
        return dump(adapter_of(value.__class__), value, lenient=True)
    return storable(value, lenient=True)


def _write_collection(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    cls = type(value)
    if isinstance(value, set | frozenset):
        items = [write_tagged(item, ABSENT, ABSENT, expected.item(cls, 0)) for item in value]
        # In the order of its plain JSON, which is the same in every process.
        items.sort(key=lambda item: (json.dumps(untagged(item)), json.dumps(item)))
        return _inside_tag(cls, items)
    missing = [ABSENT] * len(value)
    plain_items = plain if isinstance(plain, list) and len(plain) == len(value) else missing
    back_items = (
        back if isinstance(back, list | tuple | deque) and len(back) == len(value) else missing
    )
    items = [
        write_tagged(item, plain_items[index], back_items[index], expected.item(cls, index))
        for index, item in enumerate(value)
    ]
    if isinstance(value, deque) and value.maxlen is not None:
        return _inside_tag(cls, items, maxlen=value.maxlen)
    keeps_its_class = cls is type(back) or (cls is list and back is ABSENT)
    return items if keeps_its_class else _inside_tag(cls, items)


def _write_mapping(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    cls, missing = type(value), [ABSENT] * len(value)
    # Each key as JSON writes it.
    texts = list(storable(dict.fromkeys(value), lenient=True))
    plain_items = plain if isinstance(plain, dict) else {}
    if isinstance(back, Mapping) and len(back) == len(value):
        back_keys, back_items = list(back), list(back.values())
    else:
        back_keys, back_items = missing, missing
    entries, keys = {}, {}
    for (key, item), text, back_key, back_item in zip(
        value.items(), texts, back_keys, back_items, strict=True
    ):
        entries[text] = write_tagged(
            item, plain_items.get(text, ABSENT), back_item, expected.entry(cls, key)
        )
        is_text = (type(key) is str and key == text) or expected.key(cls).is_json(type(key))
        if not is_text and not is_same(key, back_key, expected.key(cls)):
            keys[text] = write_tagged(key, ABSENT, ABSENT, expected.key(cls))
    details: dict[str, Json] = {"keys": keys} if keys else {}
    if isinstance(value, defaultdict) and not (cls is type(back) and is_same_factory(value, back)):
        details["factory"] = _factory_name(value)
    keeps_its_class = cls is type(back) or (cls is dict and back is ABSENT)
    return entries if keeps_its_class and not details else entries | _make_tag(cls, **details)


def _factory_name(value: defaultdict[Any, Any]) -> str | None:
    if value.default_factory is None:
        return None
    for name, factory in FACTORIES.items():
        if is_same_factory(value, defaultdict(factory)):
            return name
    raise Unstorable("a defaultdict's factory cannot be stored; use a type such as list or int")


def _write_record(value: Any, plain: Json, back: Any, expected: Expected) -> Json:
    """Write a dataclass or model. A field that its serializer changes goes under HIDDEN."""
    cls, fields = type(value), fields_of(value)
    keeps_its_class = cls is type(back)
    tags_every_part = back is ABSENT
    if not keeps_its_class or plain is ABSENT:
        plain, back = _round_trip_by_own_class(value)
    if isinstance(value, RootModel):
        root = ABSENT if tags_every_part else getattr(back, "root", ABSENT)
        return _inside_tag(cls, write_tagged(value.root, plain, root, expected.field(cls, "root")))
    if not isinstance(plain, dict):
        if is_same(value, back, expected):
            return _inside_tag(cls, plain)
        plain = {}
    back_items = fields_of(back) if type(back) is cls and not tags_every_part else {}
    visible, hidden = dict(plain), {}
    for name, item in fields.items():
        back_item, inner = back_items.get(name, ABSENT), expected.field(cls, name)
        if is_same(item, back_item, inner):
            continue
        written = write_tagged(item, plain.get(name, ABSENT), back_item, inner)
        if name in plain and not _is_changed_by_serializer(plain[name], written):
            visible[name] = written
        else:
            hidden[name] = written
    state = _write_state(value, back, expected)
    details = {key: part for key, part in ((HIDDEN, hidden), (STATE, state)) if part}
    return visible if keeps_its_class and not details else visible | _make_tag(cls, **details)


def _is_changed_by_serializer(plain: Json, written: Json) -> bool:
    """Return whether a serializer has changed a field. A subclass only adds to its JSON."""
    shown = untagged(written)
    if isinstance(plain, dict) and isinstance(shown, dict):
        return any(
            key not in shown or _is_changed_by_serializer(plain[key], shown[key]) for key in plain
        )
    if isinstance(plain, list) and isinstance(shown, list) and len(plain) == len(shown):
        return any(map(_is_changed_by_serializer, plain, shown))
    return digest(plain) != digest(shown)


def _write_state(value: Any, back: Any, expected: Expected) -> dict[str, Json]:
    """Write those private attributes of a record that would not come back by themselves."""
    back_items = state_of(back) if type(back) is type(value) else {}
    state = {}
    for name, item in state_of(value).items():
        inner = expected.field(type(value), name, exact=True)
        if not is_same_state(item, back_items.get(name, ABSENT), inner):
            try:
                state[name] = write_tagged(item, ABSENT, ABSENT, inner)
            except Unstorable as error:
                raise Unstorable(f"{type(value).__name__}.{name}: {error}") from None
    return state


def _round_trip_by_own_class(record: Any) -> tuple[Json, Any]:
    """Return a record's plain JSON and what that is read back as, whatever its place expects."""
    try:
        adapter = adapter_of(record.__class__)
    except PydanticUserError:
        raise Unstorable(f"the type {type(record).__name__} has no JSON form") from None
    plain, back = dump(adapter, record, lenient=True), ABSENT
    with suppress(ValueError):
        given = RESULT.read(plain, Expected(type(record)))
        back = adapter.validate_python(given, strict=False, by_alias=False, by_name=True)
    return plain, back


def _make_tag(cls: type, **details: Json) -> dict[str, Json]:
    return {TAG: {"type": tag_name(cls), **details}}


def _inside_tag(cls: type, plain: Json, **details: Json) -> dict[str, Json]:
    """Return a tag that holds the value, for JSON that has no keys for a tag to go beside."""
    return _make_tag(cls, value=plain, **details)
