"""`Codec`: converts Python values to JSON and back, guided by their annotations.

A value is stored in these steps:

1. Pydantic validates it, and so converts it to the annotated type.
2. It is written as plain JSON (plain_json.py). If that is what was given, it is stored.
3. The JSON is read back. If that gives the same value (equality.py), it is stored.
4. Otherwise the parts that differ get tags (tags.py), and it is read back again. If that is not
   enough, every part gets one.
5. If it still differs, it is refused.
"""

import json
import marshal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agentops.sdk.errors import Unstorable
from agentops.sdk.values.equality import ABSENT, is_same
from agentops.sdk.values.expected_types import Expected
from agentops.sdk.values.plain_json import TAG, Json, digest, dump, storable
from agentops.sdk.values.tag_reader import RESULT, Reader, why_unfit
from agentops.sdk.values.tag_writer import write_tagged

CHANGED = (
    "it would be read back as a different value. A validator must give the same value when it "
    "runs twice, and the annotation must name the value's class"
)


class Codec:
    """Converts the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.expected = Expected(annotation)

    def decode(self, value: Any, reader: Reader = RESULT) -> Any:
        """Validate JSON, which may have tags, or a Python value, as the annotated type."""
        return self._validate(reader.read(value, self.expected))

    def encode(self, value: Any, *, exclude_unset: bool = False) -> Json:
        """Return the plain JSON of a value that `decode` returned. It may lose information."""
        return dump(self.adapter, value, exclude_unset=exclude_unset)

    def store(self, given: Any, reader: Reader = RESULT) -> Json:
        """Return the JSON from which `decode`, with this reader, makes the validated value again.

        `given` is a Python value or plain JSON. Raises Unstorable.
        """
        stored, converted = self._write(given, reader)
        if converted is not ABSENT:
            # A field was converted, as 1 is to 1.0. What is stored must be what will run.
            stored, converted = self._write(converted, reader)
        if converted is not ABSENT:
            raise Unstorable(CHANGED)
        return stored

    def store_json(self, given: Any, reader: Reader = RESULT) -> Json:
        """Like `store`, for a value that may be JSON with tags."""
        return self.store(reader.read(given, self.expected), reader)

    def field_names(self) -> Iterator[set[str]]:
        """Yield the name and the aliases of each model's field that has an alias."""
        return _field_names(self.adapter.core_schema)

    def _validate(self, given: Any) -> Any:
        try:
            return self.adapter.validate_python(given, strict=False, by_alias=True, by_name=True)
        except ValidationError as error:
            raise Unstorable(why_unfit(error)) from None

    def _write(self, given: Any, reader: Reader) -> tuple[Json, Any]:
        """Return the JSON to store, and ABSENT if reading it back changes nothing.

        If reading it back converts a part, the second item is that converted value.
        """
        # Taken first, because a validator may change its input.
        given_text = _repr_if_built_in(given)
        value = self._validate(given)
        plain = dump(self.adapter, value, lenient=True)
        if given_text and given_text == repr(plain) and TAG not in given_text:
            # Reading it back would repeat what has just been done. This also keeps a stored call
            # as it is when it is checked again, even if a private attribute has a random default.
            return plain, ABSENT
        for stored, back in self._forms(value, plain, reader):
            if is_same(value, back, self.expected):
                is_stable = digest(dump(self.adapter, back, lenient=True)) == digest(plain)
                return stored, ABSENT if is_stable else back
        # If it cannot be read at all, this raises the reason.
        self.decode(stored, reader)
        raise Unstorable(CHANGED)

    def _forms(self, value: Any, plain: Json, reader: Reader) -> Iterator[tuple[Json, Any]]:
        """Yield the ways to write a value, the plainest first, each with what it is read as."""
        back = self._read_back(plain, reader)
        yield plain, back
        # With `back`, only the parts that differ get a tag. With ABSENT, they all do.
        guides = [ABSENT] if back is ABSENT else [back, ABSENT]
        for guide in guides:
            tagged = storable(write_tagged(value, plain, guide, self.expected))
            yield tagged, self._read_back(tagged, reader)

    def _read_back(self, stored: Json, reader: Reader) -> Any:
        """Return what the JSON is read as, or ABSENT if it cannot be read."""
        with suppress(Unstorable):
            # A copy, because a validator may change its input.
            return self.decode(json.loads(json.dumps(stored)), reader)
        return ABSENT


# For a value that has no annotation. It comes back as plain JSON.
UNTYPED = Codec(Any)


def _repr_if_built_in(value: Any) -> str | None:
    """Return the repr of a value that has only built-in types, and None for any other."""
    with suppress(ValueError):
        # marshal refuses every other class, subclasses too, and much faster than our own walk.
        marshal.dumps(value)
        return repr(value)
    return None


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
