"""Writes Python values as plain JSON, which says nothing about their types, and parses it.

Stored JSON is ASCII text, so it can hold what jsonb cannot: NUL, lone surrogates and NaN.
"""

import dataclasses
import hashlib
import json
from base64 import b64encode
from collections import Counter, deque
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from enum import Enum
from pathlib import PurePath
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from agentops.sdk import files
from agentops.sdk.errors import Unstorable

# Any value that json.loads can return.
Json = Any

MAX_VALUE_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_INTEGER_DIGITS = 4300
MINUTE = timedelta(minutes=1)
SCALARS = frozenset({str, int, float, bool, type(None)})
SECRETS = (Secret, SecretStr, SecretBytes)
# The key under which a value says what plain JSON cannot. See tags.py.
TAG = "$python"

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
IS_SECRET = "a secret would be stored as asterisks; let the tool look it up"
IS_ITERATOR = "an iterator can be read only once; use a list"


class NeedsTag(Unstorable):
    """Plain JSON has no form for this value, but an annotated one can be stored with a tag."""


def storable(value: Any, *, lenient: bool = False) -> Json:
    """Return a copy of the value as it will be read back from the database.

    `lenient` accepts the values that otherwise raise NeedsTag, for a caller that adds the tags.
    The content of each `File` in the value is stored here, because its JSON leaves that out.
    """
    found: list[files.File] = []

    def describe(file: files.File) -> files.FileJson:
        found.append(file)
        return file.describe()

    try:
        text = json.dumps(_to_plain(value, 0, lenient), default=describe)
    except Unstorable:
        raise
    except ValueError as error:
        raise Unstorable(str(error)) from None
    if len(text) > MAX_VALUE_BYTES:
        raise Unstorable(f"its size is {len(text):,} bytes; the limit is {MAX_VALUE_BYTES:,}")
    if found:
        files.save(found)
    return json.loads(text)


def dump(
    adapter: TypeAdapter[Any], value: Any, *, exclude_unset: bool = False, lenient: bool = False
) -> Json:
    """Return the plain JSON of a value, with the serializers of its annotation applied."""
    try:
        dumped = adapter.dump_python(
            value, by_alias=False, round_trip=True, exclude_unset=exclude_unset, warnings=False
        )
    except (TypeError, ValueError) as error:
        # Pydantic turns a record into a dict, which cannot be a key or an item of a set.
        if not (lenient and isinstance(error.__cause__ or error, TypeError)):
            raise Unstorable(str(error)) from None
        dumped = value
    return storable(dumped, lenient=lenient)


def digest(value: Json) -> str:
    """Return the SHA-256 of a JSON value. The order of its keys makes no difference."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def parse_json(text: str | bytes) -> Json:
    """Parse JSON from outside. Raises ValueError, also for a key that is given twice."""
    try:
        return json.loads(text, object_pairs_hook=_refuse_repeated_keys, parse_int=_parse_integer)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_text(value: Json) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tagged_bytes(value: bytes | bytearray) -> Json:
    """Return binary data as base64 inside a tag."""
    return {TAG: {"type": "bytes", "value": b64encode(value).decode()}}


def _to_plain(value: Any, depth: int, lenient: bool) -> Json:
    # Pydantic's JSON mode would turn NaN into null and refuse lone surrogates.
    if depth > MAX_DEPTH:
        raise Unstorable(TOO_DEEP)
    if type(value) in SCALARS:
        return value
    if isinstance(value, Enum):
        return _to_plain(value.value, depth, lenient)
    if isinstance(value, str | int | float | files.File):
        # A File stays as it is until `storable` writes it.
        return value
    if isinstance(value, Mapping):
        return _mapping_to_plain(value, depth + 1, lenient)
    if isinstance(value, list | tuple | deque):
        return [_to_plain(item, depth + 1, lenient) for item in value]
    if isinstance(value, set | frozenset):
        # A set's order differs between processes, and replay compares digests.
        return sorted((_to_plain(item, depth + 1, lenient) for item in value), key=_sort_key)
    if isinstance(value, SECRETS):
        raise Unstorable(IS_SECRET)
    if isinstance(value, bytes | bytearray):
        return _bytes_to_plain(value, lenient)
    if isinstance(value, datetime | time) and _offset_has_seconds(value):
        if lenient:
            return value.isoformat()
        raise NeedsTag("a time's offset from UTC would lose its seconds; convert it to UTC")
    if hasattr(value, "__next__"):
        raise Unstorable(IS_ITERATOR)
    if isinstance(value, PurePath | ZoneInfo):
        return str(value)
    if lenient and isinstance(value, BaseModel):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        fields = {name: item for name, item in value if name not in excluded}
        return _mapping_to_plain(fields, depth + 1, lenient)
    if lenient and dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _mapping_to_plain(fields, depth + 1, lenient)
    return to_jsonable_python(value, fallback=_refuse)


def _mapping_to_plain(mapping: Mapping[Any, Any], depth: int, lenient: bool) -> dict[str, Json]:
    entries: dict[str, Json] = {}
    for key, item in mapping.items():
        plain_key = _to_plain(key, depth, lenient)
        text = plain_key if isinstance(plain_key, str) else json.dumps(plain_key, default=_no_key)
        while text in entries:
            if not lenient:
                raise NeedsTag("two of its keys are the same when written as text")
            text += " (again)"
        entries[text] = _to_plain(item, depth, lenient)
    return entries


def _sort_key(plain: Json) -> str:
    return json.dumps(plain, default=files.File.describe)


def _no_key(file: files.File) -> NoReturn:
    raise Unstorable("a File cannot be the key of a dict; use its name")


def _bytes_to_plain(value: bytes | bytearray, lenient: bool) -> Json:
    try:
        return value.decode()
    except UnicodeDecodeError:
        if lenient:
            return tagged_bytes(value)
        raise NeedsTag("binary data is stored only where the annotation says bytes") from None


def _offset_has_seconds(moment: datetime | time) -> bool:
    offset = moment.utcoffset()
    return offset is not None and offset % MINUTE != timedelta(0)


def _refuse(value: Any) -> NoReturn:
    raise ValueError(f"the type {type(value).__name__} has no JSON form")


def _refuse_repeated_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:100]!r} is given twice")
    return entries


def _parse_integer(digits: str) -> int:
    # Python's own refusal gives advice that is meant for programmers.
    if len(digits.lstrip("-")) > MAX_INTEGER_DIGITS:
        raise ValueError(f"an integer has more than {MAX_INTEGER_DIGITS} digits")
    return int(digits)
