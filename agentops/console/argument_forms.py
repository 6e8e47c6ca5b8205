"""The forms for a task's input, for editing a call, and for a result or an answer.

Only the app's annotations know the types, so each form is built from their JSON Schemas:

1. Each argument gets a field from `value_fields` or `file_fields`. A record or a list gets one for
   each part.
2. The fields that were changed are put back into their arguments.
3. Each changed argument is validated by its own annotation, and an error goes beside its field.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict
from django.utils.translation import pgettext
from pydantic import PydanticUserError

from agentops.accounts.callers import Caller
from agentops.console import unfit_values
from agentops.console.file_fields import UPLOAD_SUFFIX, UploadField, file_field_for
from agentops.console.value_display import label_and_help
from agentops.console.value_fields import (
    MISSING,
    UNCHANGED,
    AnyValueField,
    JsonSchema,
    ValueField,
    field_for,
    schema_like,
)
from agentops.guards import odd_values
from agentops.guards.invisible_characters import reveal
from agentops.guards.policy import versions
from agentops.sdk.money import Money
from agentops.sdk.signature import Signature
from agentops.sdk.values import UNTYPED, Codec, Json
from agentops.sdk.values.tags import tag_of, untagged, without_outer_tag
from agentops.tasks.plain_words import is_money, plain_key

# An argument with more parts than this, or deeper ones, is edited as JSON.
MAX_PARTS = 60
MAX_DEPTH = 3
# The fields are posted with every decision, and that must stay within Django's limits.
MAX_FIELDS = 400
MAX_EDITED_CHARS = 100_000

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Argument:
    """A value that a form asks for."""

    name: str
    label: str
    codec: Codec = UNTYPED
    help: str = ""
    # What it is now, or its default. MISSING if it has neither.
    value: Json = MISSING
    is_required: bool = False
    # A value of the same shape, for an argument that has neither an annotation nor a value.
    example: Json = MISSING
    may_be_empty_text: bool = False


@dataclass(frozen=True)
class Part:
    """An argument, or a part of one, with its field."""

    path: Path
    field: ValueField
    # It has no value yet, and its argument cannot do without one.
    is_needed: bool


class ArgumentsForm(forms.Form):
    """Some arguments. Once it is valid, `changes` has the new value of each that was changed."""

    # A browser would otherwise ask for a result even of someone who says "It did not happen".
    use_required_attribute = False

    def __init__(
        self,
        arguments: list[Argument],
        prefix: str,
        data: QueryDict | None,
        as_json: bool = False,
        *,
        takes_uploads: bool = False,
    ) -> None:
        super().__init__(data, prefix=prefix, label_suffix="")
        self.arguments, self.as_json, self.takes_uploads = arguments, as_json, takes_uploads
        self.changes: dict[str, Json] = {}
        # The field of a part is named "payee.name", so an argument of that name would clash.
        self._may_split = not any("." in argument.name for argument in arguments)
        thresholds = versions.current().policy.always_review_over
        self._usual_currency = thresholds[0].currency if thresholds else ""
        self._parts = {argument.name: self._parts_of(argument) for argument in arguments}
        for parts in self._parts.values():
            self.fields.update({_field_name(part.path): part.field for part in parts})

    def add_prefix(self, field_name: str) -> str:
        return f"{self.prefix}{field_name}"

    def store_uploads(self, caller: Caller, uploads: "MultiValueDict[str, Any]") -> None:
        """Store the posted files, and put their JSON in their fields. Call it before `is_valid`."""
        data = dict(self.data.items())
        for name, field in self.fields.items():
            posted = uploads.getlist(self.add_prefix(name) + UPLOAD_SUFFIX)
            if posted and isinstance(field, UploadField):
                data[self.add_prefix(name)] = field.store(caller, posted)
        self.data = data

    @property
    def has_records(self) -> bool:
        """Whether some argument is split into parts, which leaves no way to add or remove one."""
        return any(len(part.path) > 1 for parts in self._parts.values() for part in parts)

    @property
    def cautions(self) -> list[str]:
        """What is odd about the changed values and was not before, though it may be meant."""
        old = {each.name: each.value for each in self.arguments if each.value is not MISSING}
        known = _cautions_about({name: old[name] for name in self.changes if name in old})
        return [caution for caution in _cautions_about(self.changes) if caution not in known]

    def clean(self) -> None:
        for argument in self.arguments:
            parts = self._parts[argument.name]
            names = [_field_name(part.path) for part in parts]
            changed = {
                part.path: self.cleaned_data[name]
                for part, name in zip(parts, names, strict=True)
                if self.cleaned_data.get(name, UNCHANGED) is not UNCHANGED
            }
            if not (changed or argument.is_required):
                continue
            for part, name in zip(parts, names, strict=True):
                if not part.is_needed or part.path in changed or name in self.errors:
                    continue
                if part.field.if_cleared is MISSING:
                    self.add_error(name, part.field.if_missing)
                else:
                    changed[part.path] = part.field.if_cleared
            if self.errors.keys().isdisjoint(names):
                self._validate(argument, changed, _field_name(next(iter(changed), parts[0].path)))

    def _validate(self, argument: Argument, changed: dict[Path, Json], field_name: str) -> None:
        root = (
            {} if argument.value in (MISSING, None) else {argument.name: deepcopy(argument.value)}
        )
        for path, value in changed.items():
            _put(root, path, value)
        value = root.get(argument.name, {})
        try:
            argument.codec.decode(deepcopy(value))
        except Exception as error:  # The app's own validators may raise anything.
            first, *rest = unfit_values.problems_in(error)
            if f"{argument.name}.{first.place}" in self.fields:
                field_name, first = f"{argument.name}.{first.place}", replace(first, place="")
            self.add_error(field_name, unfit_values.sentence([first, *rest]))
        else:
            self.changes[argument.name] = value

    def _parts_of(self, argument: Argument) -> list[Part]:
        schema = _schema_of(argument.codec) or schema_like(argument.example)
        path, value = (argument.name,), argument.value
        is_needed = value is MISSING
        parts: list[Part | None] = []
        if not (self.as_json and isinstance(untagged(value), dict | list)):
            parts = list(
                self._split(path, argument.label, schema, schema.get("$defs", {}), value, is_needed)
            )
        found = [part for part in parts if part]
        if not found or len(found) < len(parts) or len(found) > MAX_PARTS:
            whole = AnyValueField(argument.codec, value, if_cleared=_if_cleared(schema))
            whole.label = reveal(argument.label)
            whole.help_text = (
                "JSON" if _resolve(schema, {}).get("type") in ("array", "object") else ""
            )
            found = [Part(path, whole, is_needed)]
        if len(found) == 1 and argument.may_be_empty_text and found[0].field.if_cleared is MISSING:
            found[0].field.if_cleared = ""
        found[0].field.help_text = reveal(argument.help) or found[0].field.help_text
        return found

    def _split(
        self,
        path: Path,
        label: str,
        given: JsonSchema,
        definitions: dict[str, JsonSchema],
        value: Json,
        is_needed: bool,
    ) -> Iterator[Part | None]:
        """Yield the field for a value, or those for its parts. Yields None where no field fits."""
        schema = _resolve(given, definitions)
        if not schema.keys() & {"type", "enum", "title"}:
            schema = schema_like(value)
        if "items" in schema:
            schema = schema | {"items": _resolve(schema["items"], definitions)}
        field = file_field_for(schema, value, takes_uploads=self.takes_uploads) or field_for(
            str(path[-1]), schema, value, self._usual_currency, _if_cleared(given)
        )
        if field:
            field.label = reveal(label)
            field.help_text = reveal(given.get("description", "") if "title" not in given else "")
            field.help_text = field.help_text or field.hint
            yield Part(path, field, is_needed)
            return
        if value is None and not schema and len(path) > 1:
            # Nothing says what this part may be, but that is no reason to show the rest as JSON.
            field = AnyValueField(UNTYPED, None)
            field.label = reveal(label)
            yield Part(path, field, is_needed)
            return
        children = list(_children(schema, value))
        if not (children and self._may_split and len(path) <= MAX_DEPTH):
            yield None
            return
        for key, child_schema, child_value, child_is_needed in children[: MAX_PARTS + 1]:
            if "." in str(key) or not _can_name_a_field(str(key)):
                yield None
                return
            part_label = _label_of_part(label, key)
            yield from self._split(
                (*path, key), part_label, child_schema, definitions, child_value, child_is_needed
            )


def start_form(signature: Signature, data: QueryDict | None) -> ArgumentsForm:
    """Return the form for a workflow's input. A default is shown, and applies if left alone."""
    arguments = [
        _argument(signature, name, _default_of(signature, name), name in signature.required)
        for name in signature.parameters
    ]
    return ArgumentsForm(arguments, "input.", data, takes_uploads=True)


def edit_form(
    signature: Signature, args: dict[str, Json], data: QueryDict | None, as_json: bool = False
) -> ArgumentsForm | None:
    """Return the form for a call's arguments, or None if they cannot be edited in a page."""
    is_too_large = len(json.dumps(args, ensure_ascii=False)) > MAX_EDITED_CHARS
    if not args or is_too_large or not all(map(_can_name_a_field, args)):
        return None
    arguments = [_argument(signature, name, value, False) for name, value in args.items()]
    form = ArgumentsForm(arguments, "args.", data, as_json)
    return form if len(form.fields) <= MAX_FIELDS else None


def result_form(
    label: str,
    data: QueryDict | None,
    codec: Codec = UNTYPED,
    *,
    example: Json = MISSING,
    is_required: bool = False,
) -> ArgumentsForm | None:
    """Return the form for one value named "result", or None if its annotation is `None`."""
    if _schema_of(codec).get("type") == "null":
        return None
    return ArgumentsForm(
        [Argument("result", label, codec, example=example, is_required=is_required)], "", data
    )


def _argument(signature: Signature, name: str, value: Json, is_required: bool) -> Argument:
    parameter = name if name in signature.parameters else signature.rest
    label, help = label_and_help(name, signature)
    default = signature.parameters[name].default if name in signature.parameters else None
    return Argument(
        name,
        label,
        signature.codecs[parameter] if parameter else UNTYPED,
        help,
        value,
        is_required,
        may_be_empty_text=isinstance(default, str) and not default,
    )


def _default_of(signature: Signature, name: str) -> Json:
    default, codec = signature.parameters[name].default, signature.codecs[name]
    if default is Parameter.empty or default is None:
        return MISSING if default is Parameter.empty else None
    return codec.encode(codec.decode(default))


def _schema_of(codec: Codec) -> JsonSchema:
    try:
        return codec.adapter.json_schema()
    except PydanticUserError:
        # Not every type that can be validated has a schema.
        return {}


def _resolve(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """Return the schema with its reference followed, and without its `| None`."""
    if "$ref" in schema:
        return definitions.get(schema["$ref"].rpartition("/")[2], {})
    if "const" in schema:
        return {"enum": [schema["const"]]}
    options = [option for option in schema.get("anyOf", []) if option.get("type") != "null"]
    if len(options) == 1:
        return _resolve(options[0], definitions)
    # This is how pydantic describes a Decimal.
    if [option.get("type") for option in options] == ["number", "string"]:
        return {"type": "decimal"}
    return {} if options else schema


def _if_cleared(schema: JsonSchema) -> Json:
    """Return what an emptied field of this schema means, or MISSING if it has to have a value."""
    if {"type": "null"} in schema.get("anyOf", []) or None in schema.get("enum", []):
        return None
    return "" if schema.get("default") == "" else MISSING


def _children(
    schema: JsonSchema, value: Json
) -> Iterator[tuple[str | int, JsonSchema, Json, bool]]:
    """Yield the key, the schema and the value of each part, and whether it has to be filled in."""
    properties = schema.get("properties", {})
    if (tag_of(value) or {}).keys() - {"type"}:
        # Some of the value is inside its tag, where a changed part would not be seen.
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield index, schema.get("items", {}), item, False
    elif isinstance(value, dict):
        for key, item in without_outer_tag(value).items():
            yield key, properties.get(key, {}), item, False
    else:
        for key, of_key in properties.items():
            yield key, of_key, of_key.get("default", MISSING), key in schema.get("required", [])


def _label_of_part(label: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{label} {key + 1}"
    template = pgettext("the label of a part of a record", "{record}: {part}")
    return template.format(record=label, part=plain_key(key))


def _put(root: dict[str, Json], path: Path, value: Json) -> None:
    parent: Any = root
    for key in path[:-1]:
        if isinstance(parent, dict) and parent.get(key) is None:
            parent[key] = {}
        parent = parent[key]
    parent[path[-1]] = value


def _can_name_a_field(name: str) -> bool:
    """Whether a browser would post a field of this name under that very name."""
    return name.isprintable()


def _field_name(path: Path) -> str:
    return ".".join(map(str, path))


def _cautions_about(stored: dict[str, Json]) -> list[str]:
    values = untagged(stored)
    return odd_values.about_values(values, *_amounts_in(values))


def _amounts_in(value: Json) -> Iterator[Money]:
    if is_money(value):
        with suppress(ValueError):  # It may only have the shape of money.
            yield Money(**value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _amounts_in(item)
