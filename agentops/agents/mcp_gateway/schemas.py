"""Checks arguments against the JSON Schema of an MCP server's tool.

Servers are written in many languages, and the jsonschema package reads a schema as Python would.
This module reads it as the standard does: patterns are ECMA-262, and numbers are decimal. It never
fetches a `$ref`.
"""

import json
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urldefrag

import jsonschema
from jsonschema import validators
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from agentops.agents.mcp_gateway import patterns
from agentops.sdk.values import Json

Draft = type[Validator]
Errors = Iterator[jsonschema.ValidationError]

# Many schemas name no draft, or not the one that they follow. The first that fits is used.
DRAFTS: list[Draft] = [
    jsonschema.Draft202012Validator,
    jsonschema.Draft201909Validator,
    jsonschema.Draft7Validator,
    jsonschema.Draft6Validator,
    jsonschema.Draft4Validator,
]
# These say nothing about which arguments are valid, so a slip in one does no harm. With `$schema`
# left in, jsonschema would switch back to its own keywords at a `$ref`.
UNUSED_KEYWORDS = ("$schema", "$comment", "title", "description", "examples", "format")
MAX_CACHED = 2000
MAX_MESSAGE_CHARS = 200


class UnusableSchema(ValueError):
    """No arguments can be checked against the schema. The message says why."""


def require_usable(schema: Json) -> None:
    """Raise UnusableSchema unless arguments can be checked against this schema."""
    _draft_of(json.dumps(schema))


def mistake_in(args: Mapping[str, Json], schema: Json) -> str | None:
    """Return what is wrong with the arguments, or None. Raises UnusableSchema."""
    try:
        json.dumps(args, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return "MCP cannot carry NaN, infinity or half of a surrogate pair"
    source = json.dumps(schema)
    draft, own_copy = _draft_of(source), json.loads(source)
    parts = _cleaned_parts(own_copy, draft)
    if any("patternProperties" in part for part in parts):
        # jsonschema's code for this keyword would read those patterns as Python's. It is left
        # for the server to check.
        for part in parts:
            part.pop("unevaluatedProperties", None)
    # With an empty registry, jsonschema fetches nothing.
    validator = _with_standard_keywords(draft)(own_copy, registry=Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(args))
    except patterns.TooSlow as slow:
        return str(slow)[:MAX_MESSAGE_CHARS]
    except RecursionError:
        raise UnusableSchema("it refers to itself without end") from None
    return f"{error.json_path}: {error.message[:MAX_MESSAGE_CHARS]}" if error else None


@lru_cache(MAX_CACHED)
def _draft_of(source: str) -> Draft:
    """Return the draft under which the schema is valid. Raises UnusableSchema."""
    dialect = {"$schema": str(json.loads(source).get("$schema"))}
    named = validators.validator_for(dialect, default=DRAFTS[0])
    problems = []
    # The draft that the schema names is tried first.
    for draft in sorted(DRAFTS, key=lambda draft: draft is not named):
        if not (problem := _problem_under(draft, json.loads(source))):
            return draft
        problems.append(problem)
    raise UnusableSchema(problems[0][:MAX_MESSAGE_CHARS])


def _problem_under(draft: Draft, schema: Json) -> str | None:
    metaschema = draft(draft.META_SCHEMA)
    try:
        for part in _cleaned_parts(schema, draft):
            if error := next(metaschema.iter_errors(part), None):
                return f"{error.json_path}: {error.message}"
            for pattern in part.get("patternProperties", {}):
                if not patterns.is_readable(pattern):
                    return f"the pattern {pattern!r} cannot be read"
    except Unresolvable as error:
        return f"the $ref {error.ref!r} is not in the schema, and nothing is fetched"
    except (AttributeError, TypeError, ValueError, RecursionError):
        # The referencing package assumes a valid schema as it walks through one.
        return "it does not have the form of a JSON Schema"
    return None


def _cleaned_parts(schema: Json, draft: Draft) -> list[dict[str, Json]]:
    """Remove the unused keywords from the schema, and return it and every schema inside it."""
    specification = specification_with(draft.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    parts: dict[int, dict[str, Json]] = {}
    pending = [(schema, Registry().resolver_with_root(root))]
    while pending:
        part, resolver = pending.pop()
        if not isinstance(part, dict) or id(part) in parts:
            continue
        parts[id(part)] = part
        for keyword in UNUSED_KEYWORDS:
            part.pop(keyword, None)
        # Draft 3 and Swagger mark a property itself as required. The server checks that.
        if isinstance(part.get("required"), bool):
            del part["required"]
        for inner in specification.subresources_of(part):
            if isinstance(inner, dict):
                scope = resolver.in_subresource(specification.create_resource(inner))
                pending.append((inner, scope))
        if "$ref" in part and urldefrag(part["$ref"]).url not in METASCHEMAS:
            target = resolver.lookup(part["$ref"])
            pending.append((target.contents, target.resolver))
    return list(parts.values())


@cache
def _with_standard_keywords(draft: Draft) -> Any:
    """Return the draft's validator, with the four functions below in place of its own."""
    own = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
    }
    return validators.extend(draft, own)  # type: ignore[no-untyped-call]


def _pattern(validator: Any, pattern: str, value: Json, schema: Json) -> Errors:
    # A pattern that cannot be read here is left for the server to check.
    is_checked = isinstance(value, str) and patterns.is_readable(pattern)
    if is_checked and not patterns.matches(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, by_pattern: Json, value: Json, schema: Json) -> Errors:
    if not isinstance(value, dict):
        return
    for pattern, inner in by_pattern.items():
        for key, item in value.items():
            if patterns.matches(pattern, key):
                yield from validator.descend(item, inner, path=key)


def _additional_properties(validator: Any, inner: Json, value: Json, schema: Json) -> Errors:
    if not isinstance(value, dict):
        return
    named, by_pattern = schema.get("properties", {}), schema.get("patternProperties", {})
    for key, item in value.items():
        if key in named or any(patterns.matches(pattern, key) for pattern in by_pattern):
            continue
        if inner is False:
            yield jsonschema.ValidationError(f"the property {key!r} is not allowed")
        else:
            yield from validator.descend(item, inner, path=key)


def _multiple_of(validator: Any, step: float, value: Json, schema: Json) -> Errors:
    # Through their text, because 19.99 and 0.01 are not exact as floats.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")
