"""Finds a value in a JSON body that is too large or too deep to store.

Parsing a megabyte of small values stops every thread of a process, and walking them takes seconds.
So the web process runs this file as a program of its own, before it parses a large body. The file
imports only the standard library, which lets that program start in a few milliseconds.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

# A smaller body is walked in about the time that the program takes to start.
LARGE_BODY_BYTES = 32 * 1024
# An object with more keys than this is a value, since no request has that many fields.
MAX_FIELDS = 100
TIMEOUT_SECONDS = 30


class OversizedValue(NamedTuple):
    """A list or object that is past a limit."""

    # The field that holds the value, or "body".
    name: str
    cause: str
    # The body's own fields, without any list or object.
    plain_fields: dict[str, Any]


def find(body: bytes, levels: int, max_bytes: int, max_depth: int) -> OversizedValue | None:
    """Return the first list or object that is past a limit.

    The values are the fields that lie `levels` objects deep. Raises ValueError for bad JSON.
    """
    if len(body) <= LARGE_BODY_BYTES:
        return None
    program = [sys.executable, "-I", "-S", __file__, str(levels), str(max_bytes), str(max_depth)]
    process = subprocess.run(
        program, input=body, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS, check=True
    )
    answer = json.loads(process.stdout)
    if "not_json" in answer:
        raise ValueError(answer["not_json"])
    return OversizedValue(**answer) if answer else None


def _measure(body: bytes, levels: int, max_bytes: int, max_depth: int) -> dict[str, Any]:
    """Do the work of `find`, in the separate program. Return what that program prints."""
    try:
        document = json.loads(body)
    except json.JSONDecodeError as error:
        return {"not_json": str(error)}
    except RecursionError:
        return {"not_json": "it is nested too deeply"}
    except ValueError:
        # Such as an integer that is too long. The web process has its own words for these.
        return {}
    for name, value in _lists_and_objects("body", document, levels):
        if _is_deeper(value, max_depth):
            cause = f"it is nested more than {max_depth} levels deep"
        elif (size := len(json.dumps(value))) > max_bytes:
            cause = f"its size is {size:,} bytes; the limit is {max_bytes:,}"
        else:
            continue
        fields = document.items() if _has_fields(document) else ()
        plain = {key: item for key, item in fields if not isinstance(item, list | dict)}
        return OversizedValue(name[:100], cause, plain)._asdict()
    return {}


def _lists_and_objects(name: str, value: Any, levels: int) -> Iterator[tuple[str, Any]]:
    """Yield the lists and objects that lie `levels` objects deep, each with its field's name.

    Strings are left out. They are quick to walk, and some fields have their own rule for them.
    """
    if levels and _has_fields(value):
        for key, inner in value.items():
            yield from _lists_and_objects(key, inner, levels - 1)
    elif isinstance(value, list | dict):
        yield name, value


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict) and len(value) <= MAX_FIELDS


def _is_deeper(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth + 1):
        lists = [item for item in level if type(item) is list]
        objects = [item.values() for item in level if type(item) is dict]
        level = [child for children in (*lists, *objects) for child in children]
    return bool(level)


if __name__ == "__main__":
    # A low priority leaves the processor to the web process and the database.
    os.nice(5)
    gc.disable()
    json.dump(_measure(sys.stdin.buffer.read(), *map(int, sys.argv[1:])), sys.stdout)
