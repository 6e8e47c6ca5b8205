"""The forms for editing a call and for starting a task, built from annotations.

Values that people type into a field whose type only the app knows.
"""

import json
from contextlib import suppress
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.http import QueryDict
from pydantic import PydanticUserError

from agentops.agents.plans.parser import plan_as_yaml
from agentops.agents.plans.planner import PLAN_TITLE
from agentops.console.templatetags.console import typed
from agentops.sdk.money import parse_money
from agentops.sdk.signature import Signature
from agentops.sdk.values import UNTYPED, Codec, Json, parse_json

ONE_LINE_CHARS = 60
HINTS = {
    PLAN_TITLE: "YAML or JSON",
    "Money": "an amount, like 25.00 USD",
    "integer": "a whole number",
    "number": "a number",
    "date": "a date, like 2030-01-31",
    "date-time": "a time, like 2030-01-31T09:00:00+01:00",
    "array": "a JSON list",
    "object": "a JSON object",
}


@dataclass(frozen=True)
class Field:
    name: str
    text: str
    hint: str
    choices: list[str]
    is_required: bool = False

    @property
    def rows(self) -> int:
        return min(max(self.text.count("\n"), len(self.text) // ONE_LINE_CHARS) + 1, 16)


def fields(signature: Signature, args: dict[str, Json], form: QueryDict) -> list[Field]:
    found = []
    for name, value in args.items():
        schema = _schema(_codec(signature, name))
        text = form.get(f"args.{name}", _text(value, schema))
        found.append(Field(name, text, _hint(schema), _choices(schema)))
    return found


def blank(signature: Signature, form: QueryDict) -> list[Field]:
    """A field that is left empty takes its default, which its hint shows."""
    found = []
    for name, parameter in signature.parameters.items():
        schema, is_required = _schema(signature.codecs[name]), name in signature.required
        shows_default = not is_required and parameter.default not in (None, "")
        default = (
            typed(signature.codecs[name].encode(signature.codecs[name].decode(parameter.default)))
            if shows_default
            else ""
        )
        hints = [
            _hint(schema),
            "" if is_required else f"{default} if empty" if default else "optional",
        ]
        text, hint = form.get(f"input.{name}", ""), "; ".join(filter(None, hints))
        found.append(Field(name, text, hint, _choices(schema), is_required))
    return found


def _hint(schema: Json) -> str:
    kinds = (schema.get(key) for key in ("title", "format", "type"))
    own = schema.get("description", "") if "title" not in schema else ""
    return own or next((HINTS[kind] for kind in kinds if str(kind) in HINTS), "")


def _choices(schema: Json) -> list[str]:
    options = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
    return [typed(option) for option in options]


def changed(signature: Signature, args: dict[str, Json], form: QueryDict) -> dict[str, Json]:
    """A field that was left alone keeps its exact value, whatever the browser did to its text."""
    edits = {}
    for name, value in args.items():
        schema = _schema(_codec(signature, name))
        text = form.get(f"args.{name}", _text(value, schema)).replace("\r\n", "\n").strip()
        if text == _text(value, schema).strip():
            continue
        if schema.get("title") == PLAN_TITLE:
            # As text, so that a mistake is given with its line.
            edits[name] = text
        else:
            # Text stays text, even if it now looks like a number.
            likeliest: list[Json] = [text] if isinstance(value, str) else []
            if schema.get("title") == "Money":
                likeliest = [_money(name, text)]
            edits[name] = first_valid(
                _codec(signature, name), likeliest + possible_values(text) if text else [None, ""]
            )
    return edits


def _money(name: str, text: str) -> Json:
    try:
        return UNTYPED.encode(parse_money(text))
    except ValueError as error:
        raise ValidationError(f"{name}: {error}.") from None


def _text(value: Json, schema: Json) -> str:
    if schema.get("title") == PLAN_TITLE:
        return plan_as_yaml(value)
    if isinstance(value, list | dict) and typed(value)[0] in "[{":
        return typed(json.dumps(value, indent=2, ensure_ascii=False))
    return "" if value is None else typed(value)


def _codec(signature: Signature, name: str) -> Codec:
    own = name if name in signature.parameters else signature.rest
    return signature.codecs[own] if own else UNTYPED


def _schema(codec: Codec) -> Json:
    with suppress(PydanticUserError):
        return codec.adapter.json_schema()
    return {}


def possible_values(text: str) -> list[Json]:
    """What the text could mean, likeliest first. An empty field means nothing."""
    if not (text := text.strip()):
        return []
    found = []
    with suppress(ValueError):
        found.append(parse_json(text))
    found.append(text)
    with suppress(ValueError):
        found.append(UNTYPED.encode(parse_money(text)))
    return found


def first_valid(codec: Codec, candidates: list[Json]) -> Json:
    for candidate in candidates:
        with suppress(Exception):  # Also the app's own validators.
            codec.decode(candidate)
            return candidate
    # Whoever validates it will say what is wrong.
    return candidates[0]
