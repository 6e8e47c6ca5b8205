"""Python values to JSON and back, guided by their annotations.

Stored JSON is ASCII text, so it can hold what jsonb cannot: NUL, lone surrogates and NaN.
"""

import hashlib
import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from enum import Enum
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from agentops.sdk.errors import Unstorable

Json = Any

MAX_VALUE_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_INTEGER_DIGITS = 4300
MAX_PROBLEMS_SHOWN = 5
MINUTE = timedelta(minutes=1)


class Codec:
    """Converts the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def decode(self, value: Any) -> Any:
        """Validate JSON, or a Python value, as the annotated type."""
        try:
            return self.adapter.validate_python(value, strict=False, by_alias=True, by_name=True)
        except ValidationError as error:
            raise Unstorable(_problems(error)) from None

    def encode(self, value: Any, *, exclude_unset: bool = False) -> Json:
        """The JSON of a value that `decode` returned."""
        try:
            dumped = self.adapter.dump_python(
                value, by_alias=False, round_trip=True, exclude_unset=exclude_unset, warnings=False
            )
        except ValueError as error:
            raise Unstorable(str(error)) from None
        return storable(dumped)

    def field_names(self) -> Iterator[set[str]]:
        """For each field of each model in the annotation, its name and aliases."""
        return _field_names(self.adapter.core_schema)


UNTYPED = Codec(Any)


def storable(value: Any) -> Json:
    """A copy of the value as it will be read back from the database."""
    try:
        text = json.dumps(_plain(value, depth=0))
    except ValueError as error:
        raise Unstorable(str(error)) from None
    if len(text) > MAX_VALUE_BYTES:
        raise Unstorable(f"its size is {len(text):,} bytes; the limit is {MAX_VALUE_BYTES:,}")
    return json.loads(text)


def parse(text: str | bytes) -> Json:
    """JSON from outside. Raises ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_unambiguous, parse_int=_integer)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _plain(value: Any, depth: int) -> Json:
    # Pydantic's JSON mode would turn NaN into null and refuse lone surrogates.
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Enum):
        return _plain(value.value, depth)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        entries = {_key(key, depth): _plain(item, depth + 1) for key, item in value.items()}
        if len(entries) < len(value):
            raise ValueError("two of its keys are the same when written as text")
        return entries
    if isinstance(value, list | tuple | deque):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        # A set's order differs between processes, and replay compares digests.
        return sorted((_plain(item, depth + 1) for item in value), key=json.dumps)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        raise ValueError("a secret would be stored as asterisks; let the tool look it up")
    if isinstance(value, datetime | time) and (value.utcoffset() or MINUTE) % MINUTE:
        raise ValueError("a time's offset from UTC would lose its seconds; convert it to UTC")
    if hasattr(value, "__next__"):
        raise ValueError("an iterator can be read only once; use a list")
    return to_jsonable_python(value, fallback=_refuse)


def _key(key: Any, depth: int) -> str:
    plain = _plain(key, depth + 1)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _field_names(schema: Any, name: str = "") -> Iterator[set[str]]:
    if isinstance(schema, dict):
        aliases = [schema.get("validation_alias"), schema.get("serialization_alias")]
        if named := {alias for alias in aliases if isinstance(alias, str)}:
            yield named | {schema.get("name", name)}
        for key, inner in schema.items():
            yield from _field_names(inner, key)
    elif isinstance(schema, list):
        for inner in schema:
            yield from _field_names(inner)


def _unambiguous(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:100]!r} is given twice")
    return entries


def _integer(digits: str) -> int:
    # Python's own refusal gives advice that is meant for programmers.
    if len(digits.lstrip("-")) > MAX_INTEGER_DIGITS:
        raise ValueError(f"an integer has more than {MAX_INTEGER_DIGITS} digits")
    return int(digits)


def _refuse(value: Any) -> None:
    raise ValueError(f"the type {type(value).__name__} has no JSON form")


def _problems(error: ValidationError) -> str:
    # The input is left out: it may be large, or meant to be redacted.
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        for problem in error.errors(include_input=False)[:MAX_PROBLEMS_SHOWN]
    )
