"""A form field for each type of value: text, money, numbers, dates, choices and so on.

`field_for` chooses one by the value's JSON Schema. Every field cleans to JSON. One that was left
alone cleans to UNCHANGED, so that its value stays exact whatever the browser did to its text.
"""

import json
import re
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from django import forms
from django.core.exceptions import ValidationError
from django.forms.utils import from_current_timezone
from django.utils import timezone
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_lazy, pgettext

from agentops.agents.plans.parser import plan_as_yaml
from agentops.agents.plans.planner import PLAN_TITLE
from agentops.console.typed_numbers import read_currency, read_money, read_number
from agentops.console.value_display import yes_or_no
from agentops.guards.invisible_characters import reveal
from agentops.sdk.money import NUMBER, Money
from agentops.sdk.values import UNTYPED, Codec, Json, as_text, parse_json
from agentops.sdk.values.plain_json import MAX_INTEGER_DIGITS, TAG
from agentops.sdk.values.tags import has_tags, tag_of, untagged, without_outer_tag
from agentops.tasks.plain_words import is_money, plain_text
from audit import typed_dates

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

JsonSchema = dict[str, Any]

# For a value that there is none of, and for a field that nobody has touched.
MISSING: Any = object()
UNCHANGED: Any = object()

MONEY_TITLE = "Money"
CHARS_PER_ROW = 40
MAX_ROWS = 16
# Arguments of these names get several lines even while they are short.
PROSE_NAMES = {"prompt", "text", "body", "message", "description"}
SCHEMAS_BY_TAG = {
    "date": {"type": "string", "format": "date"},
    "datetime": {"type": "string", "format": "date-time"},
    "Decimal": {"type": "decimal"},
}
DATE_FORMATS = ("date", "date-time", "time")


class ValueField(forms.Field):
    """One value as text. Each other field is this one with its own `text_of` and `parse`."""

    hint: "StrOrPromise" = ""
    # The error for a value that is needed, and was not given.
    if_missing = gettext_lazy("Fill this in.")

    def __init__(self, value: Json = MISSING, *, if_cleared: Json = MISSING) -> None:
        """`if_cleared` is what an emptied field means. Without it, emptying it is an error."""
        super().__init__(required=False)
        self.if_cleared = if_cleared
        self.old_value = None if value is MISSING else value
        self.initial = self.empty_text() if self.old_value is None else self.initial_for(value)
        # Or a reload would bring back an edit, which would then keep Approve from working.
        self.widget.attrs["autocomplete"] = "off"

    def text_of(self, value: Json) -> str:
        return as_text(untagged(value))

    def initial_for(self, value: Json) -> Any:
        return reveal(self.text_of(value))

    def empty_text(self) -> Any:
        return ""

    def parse(self, text: str) -> Json:
        """Return what a text that is not empty means. Raises ValidationError."""
        return text

    def keep_tag(self, value: Json) -> Json:
        """Give a new value the old one's tag, so that a date stays a date under any annotation."""
        tag = tag_of(self.old_value)
        if not tag or "value" not in tag:
            return value
        return {TAG: {key: part for key, part in tag.items() if key != "fold"} | {"value": value}}

    def bound_data(self, data: Any, initial: Any) -> Any:
        return initial if data is None else data

    def has_changed(self, initial: Any, data: Any) -> bool:
        return data is not None and data.replace("\r\n", "\n") != initial

    def clean(self, value: Any) -> Json:
        if not self.has_changed(self.initial, value):
            return UNCHANGED
        try:
            return self.read(value)
        except ValueError as error:
            # Python's own refusal, such as that of JSON which is not valid.
            message = pgettext("why a typed value cannot be read", "{why}.")
            raise ValidationError(message.format(why=capfirst(str(error)))) from None

    def read(self, data: Any) -> Json:
        """Return what the widget's changed data means. Raises ValidationError."""
        if (text := data.replace("\r\n", "\n")).strip():
            old_text = "" if self.old_value is None else self.text_of(self.old_value)
            # Outer spaces that were there before, such as the indent of code, are part of the text.
            text = text.strip() if old_text == old_text.strip() else text
            return self.keep_tag(self.parse(self.without_escapes(text, old_text)))
        if not self.initial:
            return UNCHANGED
        if self.if_cleared is MISSING:
            raise ValidationError(gettext("This cannot be empty."))
        return self.if_cleared

    def without_escapes(self, text: str, old_text: str) -> str:
        """Turn the escapes that stood for the old text's invisible characters back into those."""
        for char in sorted(set(old_text)):
            if (escape := reveal(char)) != char:
                if escape in old_text and escape in text:
                    message = gettext("{escape} has two meanings here, so edit it through the API.")
                    raise ValidationError(message.format(escape=escape))
                text = text.replace(escape, char)
        return text

    def use_textarea(self, at_least: int = 2, is_code: bool = False) -> None:
        rows = max(self.initial.count("\n"), len(self.initial) // CHARS_PER_ROW) + 1
        attrs = {"class": "code", "spellcheck": "false"} if is_code else {}
        attrs |= {"rows": str(min(max(rows, at_least), MAX_ROWS)), "autocomplete": "off"}
        self.widget = forms.Textarea(attrs)


class NumberField(ValueField):
    """A number, with or without marks between its thousands."""

    widget = forms.TextInput({"inputmode": "decimal"})

    def __init__(self, kind: str, value: Json = MISSING, **options: Json) -> None:
        """`kind` is "integer", "number", or "decimal" for one that is stored as text."""
        super().__init__(value, **options)
        self.kind = kind

    def parse(self, text: str) -> Json:
        digits = read_number(text, example="12" if self.kind == "integer" else "12.5")
        if self.kind == "integer" and "." in digits:
            raise ValidationError(gettext("Give a whole number."))
        if self.kind == "decimal":
            return digits
        if "." in digits:
            return float(digits)
        # Python's own refusal gives advice that is meant for programmers.
        if len(digits.lstrip("-")) > MAX_INTEGER_DIGITS:
            message = gettext("A number has at most {count:,} digits.")
            raise ValidationError(message.format(count=MAX_INTEGER_DIGITS))
        return int(digits)


class MoneyInput(forms.MultiWidget):
    """A box for the amount, and a small one for the currency."""

    use_fieldset = False

    def __init__(self) -> None:
        currency = {"class": "currency", "autocapitalize": "characters"}
        currency["aria-label"] = gettext("Currency")
        super().__init__([forms.TextInput({"inputmode": "decimal"}), forms.TextInput(currency)])
        # With Django's own "_currency", it could clash with another argument.
        self.widgets_names = ["", ":currency"]

    def id_for_label(self, id_: str) -> str:
        return f"{id_}_0"


class MoneyField(ValueField):
    """An amount with its currency. The amount's box also takes "$25", "25 USD" and "25元"."""

    widget = MoneyInput

    def __init__(self, usual_currency: str, value: Json = MISSING, **options: Json) -> None:
        self.usual_currency = usual_currency
        super().__init__(value, **options)

    def initial_for(self, value: Json) -> list[str]:
        money = untagged(value)
        return [money["amount"], money["currency"]]

    def empty_text(self) -> list[str]:
        return ["", self.usual_currency]

    def bound_data(self, data: Any, initial: Any) -> list[str]:
        return [old if new is None else new for new, old in zip(data, initial, strict=True)]

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(self.bound_data(data, initial) != initial)

    def read(self, data: Any) -> Json:
        amount, currency = (part.strip() for part in self.bound_data(data, self.initial))
        if not amount and not self.initial[0]:
            return UNCHANGED
        if not amount:
            return super().read("")
        if amount == self.initial[0]:
            # Only the currency has changed, so a stored "1.250" is not in doubt.
            money = UNTYPED.encode(Money(amount, read_currency(currency)))
        else:
            money = UNTYPED.encode(read_money(amount, currency))
        if self.old_value and currency == self.initial[1]:
            # An outside agent's "usd" stays as it wrote it.
            del money["currency"]
        return (self.old_value or {}) | money


class ChoiceField(ValueField):
    """One of a few values."""

    def __init__(self, options: list[Json], value: Json = MISSING, **more: Json) -> None:
        super().__init__(value, **more)
        # A stored value may be one that the tool no longer offers.
        known = [*options, *([] if value is MISSING else [untagged(value)])]
        self.options = {self.initial_for(option): option for option in known if option is not None}
        choices = [(text, _label_of(option)) for text, option in self.options.items()]
        if self.if_cleared is None:
            choices.append(("", pgettext("no value", "None")))
        # A radio button cannot be cleared, so one is used only where there is always a value.
        if options == [True, False] and self.initial:
            self.widget = forms.RadioSelect({"autocomplete": "off"}, choices)
        else:
            prompt = (
                [] if self.initial or self.if_cleared is None else [("", gettext("Choose one"))]
            )
            self.widget = forms.Select({"autocomplete": "off"}, [*prompt, *choices])

    def read(self, data: Any) -> Json:
        return self.keep_tag(self.options[data]) if data in self.options else super().read(data)

    def parse(self, text: str) -> Json:
        raise ValidationError(gettext("Choose one of the options."))


class DateField(ValueField):
    widget = forms.TextInput({"type": "date"})

    def parse(self, text: str) -> Json:
        text = _iso_form(text)
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            advice = gettext("Give a date like 2030-01-31.")
            raise ValidationError(_why_no_date(text, advice)) from None


class DateAsTextField(ValueField):
    """A time of day, or a date in a list. Its annotation checks it, and gives it any zone."""

    def parse(self, text: str) -> Json:
        return _iso_form(text)


class DateTimeField(ValueField):
    """A time in the zone that its old value has. A new one is in the viewer's zone."""

    widget = forms.TextInput({"type": "datetime-local", "step": "1"})

    def __init__(self, value: Json = MISSING, **options: Json) -> None:
        self.old = None if value in (MISSING, None) else datetime.fromisoformat(untagged(value))
        if self.old and (zone_name := (tag_of(value) or {}).get("zone")):
            # With only its offset, a time that is moved into summer would be an hour off.
            self.old = self.old.astimezone(ZoneInfo(zone_name))
        super().__init__(value, **options)
        zone: tzinfo | None = self.old.tzinfo if self.old else timezone.get_current_timezone()
        self.hint = pgettext("time zone", "In {zone}").format(zone=zone) if zone else ""

    def text_of(self, value: Json) -> str:
        return (
            datetime.fromisoformat(untagged(value)).replace(tzinfo=None).isoformat("T", "seconds")
        )

    def has_changed(self, initial: Any, data: Any) -> bool:
        # A browser leaves out seconds that are zero.
        return super().has_changed(initial, data) and f"{data}:00" != initial

    def parse(self, text: str) -> Json:
        text = _iso_form(text)
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            advice = gettext("Give a time like 2030-01-31 09:00.")
            raise ValidationError(_why_no_date(text, advice)) from None
        if moment.tzinfo:
            return moment.isoformat()
        if self.old:
            return moment.replace(tzinfo=self.old.tzinfo).isoformat()
        return from_current_timezone(moment).isoformat()


class LinesField(ValueField):
    """A list of texts or of numbers, one on each line."""

    hint = gettext_lazy("One on each line")

    def __init__(self, item: ValueField, value: Json = MISSING) -> None:
        self.item = item
        super().__init__(value, if_cleared=[])
        self.use_textarea()

    def text_of(self, value: Json) -> str:
        return "\n".join(map(self.item.text_of, untagged(value)))

    def parse(self, text: str) -> Json:
        # A line that was left alone keeps its exact value.
        old = {self.item.text_of(item): item for item in untagged(self.old_value) or ()}
        lines = filter(None, (line.strip() for line in text.split("\n")))
        return [old[line] if line in old else self.item.parse(line) for line in lines]


class PlanField(ValueField):
    """A plan, which is passed on as text so that a mistake can be reported with its line."""

    hint = gettext_lazy("YAML or JSON")

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        self.use_textarea(is_code=True)

    def text_of(self, value: Json) -> str:
        return plan_as_yaml(value)


class AnyValueField(ValueField):
    """A value that no other field fits. It takes JSON, text, a number, money or a date."""

    def __init__(self, codec: Codec, value: Json = MISSING, **options: Json) -> None:
        super().__init__(value, **options)
        self.codec = codec
        self.use_textarea(is_code=True)

    def text_of(self, value: Json) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    def keep_tag(self, value: Json) -> Json:
        # Its text has the tags.
        return value

    def without_escapes(self, text: str, old_text: str) -> str:
        # They are JSON's own.
        return text

    def parse(self, text: str) -> Json:
        readings: list[Json] = []
        try:
            readings.append(parse_json(text))
        except ValueError as error:
            if text.startswith(("{", "[")):
                message = gettext("This is not valid JSON: {error}.")
                raise ValidationError(message.format(error=error)) from None
        # The text comes before these readings, so it stays as it is wherever text is allowed.
        readings.append(text)
        with suppress(ValidationError):
            readings.append(UNTYPED.encode(read_money(text, "")))
        with suppress(ValidationError):
            readings.append(read_number(text, example=""))
        readings.append(typed_dates.normalized(text))
        for reading in readings:
            with suppress(Exception):  # The app's own validators may raise anything.
                self.codec.decode(reading)
                return reading
        # Whoever validates it next will say what is wrong.
        return readings[0]


def field_for(
    name: str, schema: JsonSchema, value: Json, usual_currency: str, if_cleared: Json = MISSING
) -> ValueField | None:
    """Return the field for a value of this schema, or None if no single field fits it."""
    kind, options = schema.get("type"), {"if_cleared": if_cleared}
    plain = None if value is MISSING else untagged(value)
    if schema.get("title") == PLAN_TITLE:
        return PlanField(value)
    if (tag_of(value) or {}).get("type") == "bytes":
        return None
    if kind == "decimal" and isinstance(plain, int | float):
        # A Decimal is stored as text, so this is a `float | str`, whose schema is the same.
        kind = "number"
    if schema.get("title") == MONEY_TITLE and (plain is None or is_money(plain)):
        return MoneyField(usual_currency, value, **options)
    if kind == "array":
        return _lines_field(schema.get("items", {}), value)
    if isinstance(plain, dict | list):
        return None
    if "enum" in schema or kind == "boolean":
        return ChoiceField(schema.get("enum", [True, False]), value, **options)
    is_decimal = kind == "decimal" and (plain is None or re.fullmatch(NUMBER, str(plain)))
    if kind in ("integer", "number") or is_decimal:
        return NumberField(str(kind), value, **options)
    if kind != "string":
        return None
    # An app's own serializer may write a date in another way, and it is then edited as text.
    with suppress(ValueError, TypeError):
        if schema.get("format") == "date" and (
            plain is None or str(date.fromisoformat(plain)) == plain
        ):
            return DateField(value, **options)
        if schema.get("format") == "date-time":
            return DateTimeField(value, **options)
    if schema.get("format") == "time":
        return DateAsTextField(value, **options)
    field = ValueField(value, **options)
    if schema.get("format") == "duration":
        field.hint = gettext("Like PT90M for 90 minutes, or P2D for 2 days")
    if name in PROSE_NAMES or "\n" in field.initial or len(field.initial) > CHARS_PER_ROW:
        field.use_textarea(at_least=4 if name == "prompt" else 2)
    return field


def schema_like(value: Json) -> JsonSchema:
    """Return the schema of a value that has no annotation, going by what it is now."""
    plain = None if value is MISSING else untagged(value)
    if schema := SCHEMAS_BY_TAG.get((tag_of(value) or {}).get("type", "")):
        return schema
    if is_money(plain):
        return {"title": MONEY_TITLE}
    if isinstance(plain, list):
        items = [schema_like(item) for item in plain]
        is_uniform = items and all(item == items[0] for item in items)
        return {"type": "array", "items": items[0] if is_uniform else {}}
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}
    return {"type": kinds[type(plain)]} if type(plain) in kinds else {}


def _lines_field(item_schema: JsonSchema, value: Json) -> LinesField | None:
    kind = item_schema.get("type")
    if kind not in ("string", "integer", "number"):
        return None
    items = [] if value in (MISSING, None) else without_outer_tag(value)
    if not isinstance(items, list) or has_tags(items) or not all(map(_fits_a_line, items)):
        return None
    if item_schema.get("format") in DATE_FORMATS:
        return LinesField(DateAsTextField(), value)
    return LinesField(ValueField() if kind == "string" else NumberField(kind), value)


def _fits_a_line(item: Json) -> bool:
    """Whether the item would come back from a line as itself. An empty text would not."""
    if isinstance(item, str):
        return bool(item) and item == item.strip() and "\n" not in item
    return type(item) in (int, float)


def _label_of(option: Json) -> str:
    return yes_or_no(option) if isinstance(option, bool) else reveal(plain_text(option))


def _iso_form(text: str) -> str:
    try:
        return typed_dates.read(text)
    except typed_dates.UnclearDate as why:
        raise ValidationError(str(why)) from None


def _why_no_date(text: str, otherwise: str) -> str:
    """Return the error for the `_iso_form` of a date or a time that Python has refused."""
    if day := re.match(r"\d{4}-\d{2}-\d{2}", text):
        try:
            date.fromisoformat(day[0])
        except ValueError:
            return gettext("There is no such day as {day}.").format(day=day[0])
    return otherwise
