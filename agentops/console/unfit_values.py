"""Says why a typed value does not fit its annotation, for the error beside its field.

pydantic speaks only English. The mistakes that people make in a form are worded again here, by
pydantic's name for each. The words of an app's own validator stay as they are.
"""

from dataclasses import dataclass

import pydantic
from django.utils.translation import gettext, gettext_lazy, ngettext, pgettext
from pydantic_core import ErrorDetails

from agentops.sdk.errors import message_of
from agentops.sdk.values.tag_reader import MAX_PROBLEMS_SHOWN
from audit import phrases

# The names in braces are those of the error's context.
MISTAKES = {
    "missing": gettext_lazy("Field required"),
    "extra_forbidden": gettext_lazy("Extra inputs are not permitted"),
    "greater_than": gettext_lazy("This should be greater than {gt}"),
    "greater_than_equal": gettext_lazy("This should be greater than or equal to {ge}"),
    "less_than": gettext_lazy("This should be less than {lt}"),
    "less_than_equal": gettext_lazy("This should be less than or equal to {le}"),
    "multiple_of": gettext_lazy("This should be a multiple of {multiple_of}"),
    "string_pattern_mismatch": gettext_lazy("String should match pattern '{pattern}'"),
    "date_past": gettext_lazy("Date should be in the past"),
    "date_future": gettext_lazy("Date should be in the future"),
    "datetime_past": gettext_lazy("This should be in the past"),
    "datetime_future": gettext_lazy("This should be in the future"),
    "timezone_aware": gettext_lazy("This should have timezone info"),
    "string_type": gettext_lazy("This should be a valid string"),
    "list_type": gettext_lazy("This should be a valid list"),
    "dict_type": gettext_lazy("This should be a valid dictionary"),
    **dict.fromkeys(["enum", "literal_error"], gettext_lazy("This should be {expected}")),
    **dict.fromkeys(
        ["int_type", "int_parsing", "int_from_float"], gettext_lazy("Give a whole number")
    ),
    **dict.fromkeys(
        ["float_type", "float_parsing", "decimal_type", "decimal_parsing"],
        gettext_lazy("This should be a valid number"),
    ),
    **dict.fromkeys(
        ["date_parsing", "date_from_datetime_parsing"], gettext_lazy("Give a date like 2030-01-31")
    ),
    **dict.fromkeys(
        ["datetime_parsing", "datetime_from_date_parsing"],
        gettext_lazy("Give a time like 2030-01-31 09:00"),
    ),
    "time_parsing": gettext_lazy("Give a time of day like 14:30"),
    "time_delta_parsing": gettext_lazy("Give a length of time like PT90M"),
    "url_parsing": gettext_lazy("This should be a valid URL, {error}"),
    "uuid_parsing": gettext_lazy("This should be a valid UUID, {error}"),
}


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a value."""

    # The path of the part that it is about, such as "0.count". Empty for the whole value.
    place: str
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text


def problems_in(error: Exception) -> list[Problem]:
    """Return what a failed `Codec.decode` has found, which is at least one problem."""
    # The codec raises its own error while it handles pydantic's.
    if isinstance(cause := error.__context__, pydantic.ValidationError):
        found = cause.errors(include_input=False)[:MAX_PROBLEMS_SHOWN]
        return [Problem(".".join(map(str, each["loc"])), _words_for(each)) for each in found]
    return [Problem("", _in_its_own_words(error))]


def sentence(problems: list[Problem]) -> str:
    """Join the problems into one sentence."""
    text = phrases.clauses(problems).rstrip(".。")
    return pgettext("a whole sentence", "{text}.").format(text=text)


def _words_for(mistake: ErrorDetails) -> str:
    kind, context = mistake["type"], mistake.get("ctx", {})
    try:
        template = str(MISTAKES.get(kind, "")) or _about_a_size(kind, context)
        words = template.format_map(context)
    except KeyError:
        # An app may raise an error under one of pydantic's names, with a context of its own.
        words = ""
    return words or _in_its_own_words(ValueError(mistake["msg"]))


def _about_a_size(kind: str, context: dict[str, int]) -> str:
    match kind:
        case "string_too_short":
            return ngettext(
                "String should have at least {min_length} character",
                "String should have at least {min_length} characters",
                context["min_length"],
            )
        case "string_too_long":
            return ngettext(
                "String should have at most {max_length} character",
                "String should have at most {max_length} characters",
                context["max_length"],
            )
        case "too_short":
            return ngettext(
                "This should have at least {min_length} item",
                "This should have at least {min_length} items",
                context["min_length"],
            )
        case "too_long":
            return ngettext(
                "This should have at most {max_length} item",
                "This should have at most {max_length} items",
                context["max_length"],
            )
        case "decimal_max_places":
            return ngettext(
                "This should have no more than {decimal_places} decimal place",
                "This should have no more than {decimal_places} decimal places",
                context["decimal_places"],
            )
    return ""


def _in_its_own_words(error: Exception) -> str:
    message = message_of(error).replace("Value error, ", "").replace("Input ", "This ")
    if not message.removesuffix("."):
        return gettext("This is not accepted")
    return pgettext("what a validator says of a typed value", "{message}").format(message=message)
