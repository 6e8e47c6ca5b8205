"""The form for editing a call, built from its tool's annotations."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict
from pydantic import PydanticUserError

from agentops.agents.plans.planner import PLAN_TITLE
from agentops.agents.plans.reading import written
from agentops.console.templatetags.console import typed
from agentops.console.typed import fitting, readings
from agentops.sdk.money import parse_money
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Codec, Json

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

    @property
    def rows(self) -> int:
        return min(max(self.text.count("\n"), len(self.text) // ONE_LINE_CHARS) + 1, 16)


def fields(tool: Tool[..., Any], args: dict[str, Json], form: QueryDict) -> list[Field]:
    found = []
    for name, value in args.items():
        schema = _schema(_codec(tool, name))
        options = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
        kinds = (schema.get(key) for key in ("title", "format", "type"))
        hint = schema.get("description", "") if "title" not in schema else ""
        hint = hint or next((HINTS[kind] for kind in kinds if str(kind) in HINTS), "")
        text = form.get(f"args.{name}", _text(value, schema))
        found.append(Field(name, text, hint, [typed(option) for option in options]))
    return found


def changed(tool: Tool[..., Any], args: dict[str, Json], form: QueryDict) -> dict[str, Json]:
    """A field that was left alone keeps its exact value, whatever the browser did to its text."""
    edits = {}
    for name, value in args.items():
        schema = _schema(_codec(tool, name))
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
            edits[name] = fitting(
                _codec(tool, name), likeliest + readings(text) if text else [None, ""]
            )
    return edits


def _money(name: str, text: str) -> Json:
    try:
        return UNTYPED.encode(parse_money(text))
    except ValueError as error:
        raise ValidationError(f"{name}: {error}.") from None


def _text(value: Json, schema: Json) -> str:
    if schema.get("title") == PLAN_TITLE:
        return written(value)
    if isinstance(value, list | dict) and typed(value)[0] in "[{":
        return typed(json.dumps(value, indent=2, ensure_ascii=False))
    return "" if value is None else typed(value)


def _codec(tool: Tool[..., Any], name: str) -> Codec:
    signature = tool.signature
    own = name if name in signature.parameters else signature.rest
    return signature.codecs[own] if own else UNTYPED


def _schema(codec: Codec) -> Json:
    with suppress(PydanticUserError):
        return codec.adapter.json_schema()
    return {}
