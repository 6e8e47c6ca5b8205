"""The form fields for the arguments of a call that is edited, or of a task that is started.

These are not Django forms, because only the app's annotations know the types, and they may be any
that pydantic can validate. Every field is plain text:

1. The JSON Schema of a parameter gives its field a hint, and perhaps a list of choices.
2. `possible_values` lists what the posted text could mean: JSON, text or an amount of money.
3. `first_valid` picks the first of those that the parameter accepts.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict
from pydantic import PydanticUserError

from agentops.agents.plans.parser import plan_as_yaml
from agentops.agents.plans.planner import PLAN_TITLE
from agentops.console import invisible_characters
from agentops.console.forms import read_textarea
from agentops.sdk.money import parse_money
from agentops.sdk.signature import Signature
from agentops.sdk.values import UNTYPED, Codec, Json, parse_json

JsonSchema = dict[str, Any]

CHARS_PER_ROW = 60
MAX_ROWS = 16
MONEY_TITLE = "Money"
# By a schema's title, format or type.
HINTS = {
    PLAN_TITLE: "YAML or JSON",
    MONEY_TITLE: "an amount, like 25.00 USD",
    "integer": "a whole number",
    "number": "a number",
    "date": "a date, like 2030-01-31",
    "date-time": "a time, like 2030-01-31T09:00:00+01:00",
    "array": "a JSON list",
    "object": "a JSON object",
}


@dataclass(frozen=True)
class ArgumentField:
    """One argument, as a template draws it."""

    name: str
    text: str
    hint: str
    choices: list[str]
    is_required: bool = False

    @property
    def rows(self) -> int:
        """The height of its text area."""
        line_breaks = max(self.text.count("\n"), len(self.text) // CHARS_PER_ROW)
        return min(line_breaks + 1, MAX_ROWS)


def start_fields(signature: Signature, posted: QueryDict) -> list[ArgumentField]:
    """Return a field for each parameter of a workflow, holding whatever was posted for it."""
    fields = []
    for name in signature.parameters:
        schema = _schema(signature.codecs[name])
        is_required = name in signature.required
        hints = [_hint(schema)]
        if not is_required:
            hints.append(_default_hint(signature, name))
        hint = "; ".join(filter(None, hints))
        text = posted.get(f"input.{name}", "")
        fields.append(ArgumentField(name, text, hint, _choices(schema), is_required))
    return fields


def read_input(signature: Signature, posted: QueryDict) -> dict[str, Json]:
    """Return the input that was typed into `start_fields`. An empty field is left out."""
    arguments = {}
    for name in signature.parameters:
        if candidates := possible_values(posted.get(f"input.{name}", "")):
            arguments[name] = first_valid(signature.codecs[name], candidates)
    return arguments


def edit_fields(
    signature: Signature, args: dict[str, Json], posted: QueryDict
) -> list[ArgumentField]:
    """Return a field for each argument of a call, holding the posted text or else its value."""
    fields = []
    for name, value in args.items():
        schema = _schema(_codec(signature, name))
        text = posted.get(f"args.{name}", _initial_text(value, schema))
        fields.append(ArgumentField(name, text, _hint(schema), _choices(schema)))
    return fields


def read_edits(signature: Signature, args: dict[str, Json], posted: QueryDict) -> dict[str, Json]:
    """Return the arguments that were changed in `edit_fields`, with their new values.

    A field that was left alone is left out. So it keeps its exact value, whatever the browser did
    to its text.
    """
    edits = {}
    for name, value in args.items():
        codec = _codec(signature, name)
        initial_text = _initial_text(value, _schema(codec))
        text = read_textarea(posted, f"args.{name}", initial_text).strip()
        if text != initial_text.strip():
            edits[name] = _edited_value(name, codec, value, text)
    return edits


def possible_values(text: str) -> list[Json]:
    """Return what a typed text could mean, likeliest first. An empty text means nothing."""
    text = text.strip()
    if not text:
        return []
    values = []
    with suppress(ValueError):
        values.append(parse_json(text))
    values.append(text)
    with suppress(ValueError):
        values.append(UNTYPED.encode(parse_money(text)))
    return values


def first_valid(codec: Codec, candidates: list[Json]) -> Json:
    """Return the first candidate that the codec accepts, or else the first of all."""
    for candidate in candidates:
        with suppress(Exception):  # The app's own validators may raise anything.
            codec.decode(candidate)
            return candidate
    # Whoever validates it next will say what is wrong.
    return candidates[0]


def as_typed(value: Json) -> str:
    """Return a value as a person would type it into a field."""
    if isinstance(value, dict) and list(value) == ["amount", "currency"]:
        text = f"{value['amount']} {value['currency']}"
    elif isinstance(value, str):
        text = value
    else:
        text = json.dumps(value, ensure_ascii=False)
    return invisible_characters.reveal(text)


def _edited_value(name: str, codec: Codec, old_value: Json, text: str) -> Json:
    title = _schema(codec).get("title")
    if title == PLAN_TITLE:
        # A plan is passed on as text, so that a mistake can be reported with its line.
        return text
    preferred: list[Json] = []
    if title == MONEY_TITLE:
        preferred = [_parse_amount(name, text)]
    elif isinstance(old_value, str):
        # Text stays text, even if it now looks like a number.
        preferred = [text]
    if not text:
        return first_valid(codec, [None, ""])
    return first_valid(codec, preferred + possible_values(text))


def _parse_amount(name: str, text: str) -> Json:
    try:
        return UNTYPED.encode(parse_money(text))
    except ValueError as error:
        raise ValidationError(f"{name}: {error}.") from None


def _initial_text(value: Json, schema: JsonSchema) -> str:
    if schema.get("title") == PLAN_TITLE:
        return plan_as_yaml(value)
    if value is None:
        return ""
    text = as_typed(value)
    # An amount of money is a dict too, but it is not typed as JSON.
    if isinstance(value, list | dict) and text.startswith(("[", "{")):
        return as_typed(json.dumps(value, indent=2, ensure_ascii=False))
    return text


def _hint(schema: JsonSchema) -> str:
    # A schema with a title is that of a class, so its description is not about this parameter.
    if schema.get("description") and "title" not in schema:
        return str(schema["description"])
    for key in ("title", "format", "type"):
        if hint := HINTS.get(str(schema.get(key))):
            return hint
    return ""


def _default_hint(signature: Signature, name: str) -> str:
    """Say what an optional parameter is if its field is left empty."""
    default, codec = signature.parameters[name].default, signature.codecs[name]
    if default in (None, ""):
        return "optional"
    text = as_typed(codec.encode(codec.decode(default)))
    return f"{text} if empty" if text else "optional"


def _choices(schema: JsonSchema) -> list[str]:
    options = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
    return [as_typed(option) for option in options]


def _codec(signature: Signature, name: str) -> Codec:
    parameter = name if name in signature.parameters else signature.rest
    return signature.codecs[parameter] if parameter else UNTYPED


def _schema(codec: Codec) -> JsonSchema:
    try:
        return codec.adapter.json_schema()
    except PydanticUserError:
        # Not every type that can be validated has a schema.
        return {}
