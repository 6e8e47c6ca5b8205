"""The types of the policy's values. Every value arrives as text, so YAML never guesses a type."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any

from django.utils.translation import gettext
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from agentops.sdk.durations import MAX_SECONDS
from agentops.sdk.money import Money, parse_money
from agentops.sdk.yaml_reader import AS_LIST
from audit.text import folded

SECONDS_BY_UNIT = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
NUMBER_AND_UNIT = r"(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*"


def from_text(parse: Callable[[str], Any]) -> PlainValidator:
    """Return a validator that reads one text value with `parse`."""

    def validate(value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError(gettext("expected one value, and not a list or a mapping"))
        return parse(value.strip())

    return PlainValidator(validate)


def duration(text: str) -> timedelta:
    """Read a duration such as "90", "5m", "1h 30m" or "day". Raises ValueError."""
    whole = text
    if text.isdecimal():
        whole = f"{text}s"
    elif text.isalpha():
        whole = f"1{text}"
    parts = (
        re.findall(NUMBER_AND_UNIT, whole) if re.fullmatch(f"(?:{NUMBER_AND_UNIT})+", whole) else []
    )
    # A capital M could be months.
    if not parts or any(unit == "M" or unit.lower() not in SECONDS_BY_UNIT for _, unit in parts):
        mistake = gettext("write a duration like 90s, 5m, 24h or 30d; got {text}")
        raise ValueError(mistake.format(text=repr(text[:50])))
    seconds = sum(float(number) * SECONDS_BY_UNIT[unit.lower()] for number, unit in parts)
    if seconds > MAX_SECONDS:
        raise ValueError(gettext("a duration is ten years at most"))
    return timedelta(seconds=seconds)


def length(text: str) -> timedelta:
    """Read a duration that has to be longer than zero. Raises ValueError."""
    if not (value := duration(text)):
        raise ValueError(gettext("it must be longer than zero"))
    return value


def argument(text: str) -> str:
    """Read the name of an argument, and return it as a path such as "args.to"."""
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", text):
        mistake = gettext("name an argument like to or args.payee.account; got {text}")
        raise ValueError(mistake.format(text=repr(text[:50])))
    return text if text.startswith("args.") else f"args.{text}"


def _amount(text: str) -> Money:
    if (money := parse_money(text)).amount < 0:
        raise ValueError(gettext("an amount here cannot be negative"))
    return money


def _one_for_each_currency(amounts: tuple[Money, ...]) -> tuple[Money, ...]:
    if len({money.currency for money in amounts}) < len(amounts):
        raise ValueError(gettext("give one amount for each currency"))
    return amounts


def _without_commas(value: Any) -> Any:
    is_grouped = isinstance(value, str) and re.fullmatch(r"\d{1,3}(,\d{3})+", value)
    return value.replace(",", "") if is_grouped else value


ONE_OR_MORE = (Field(min_length=1), AS_LIST)
ANY_CASE = BeforeValidator(lambda value: folded(value).strip() if isinstance(value, str) else value)
OR_OFF = BeforeValidator(lambda value: None if str(value).lower() == "off" else value)

Name = Annotated[str, Field(min_length=1, max_length=200)]
Pattern = Annotated[str, Field(pattern=r"^[^\s,]+$")]
Patterns = Annotated[tuple[Pattern, ...], *ONE_OR_MORE]
Amounts = Annotated[
    tuple[Annotated[Money, from_text(_amount)], ...],
    *ONE_OR_MORE,
    AfterValidator(_one_for_each_currency),
]
Count = Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_without_commas)]
Duration = Annotated[timedelta, from_text(duration)]
Length = Annotated[timedelta, from_text(length)]
Argument = Annotated[str, from_text(argument)]
