"""Says what is wrong with a policy, in the active language.

The SDK's reader finds the mistakes. It cannot translate them, because it does not use Django.
"""

from datetime import timedelta

import pydantic
from django.utils.translation import gettext, gettext_lazy, pgettext

from agentops.sdk import yaml_reader
from agentops.sdk.yaml_reader import LineNumbers, Mistakes, Problem
from audit import phrases
from audit.messages import translated

# The usual ones of pydantic's errors, by their type. The others stay in pydantic's words.
CAUSES = {
    "missing": gettext_lazy("it is missing"),
    "model_type": gettext_lazy("expected keys with values"),
    "dict_type": gettext_lazy("expected keys with values"),
    "tuple_type": gettext_lazy("expected a list"),
    "too_short": gettext_lazy("it cannot be empty"),
    "string_too_short": gettext_lazy("it cannot be empty"),
    "string_pattern_mismatch": gettext_lazy(
        'expected a name, a pattern such as "pay*", or a [list, of, them]'
    ),
    "name_taken": gettext_lazy("the name {name} is taken"),
    "literal_error": gettext_lazy("Input should be {expected}"),
    "string_type": gettext_lazy("Input should be a valid string"),
    "int_parsing": gettext_lazy(
        "Input should be a valid integer, unable to parse string as an integer"
    ),
    "float_parsing": gettext_lazy(
        "Input should be a valid number, unable to parse string as a number"
    ),
    "bool_parsing": gettext_lazy("Input should be a valid boolean, unable to interpret input"),
    "greater_than": gettext_lazy("Input should be greater than {gt}"),
    "greater_than_equal": gettext_lazy("Input should be greater than or equal to {ge}"),
    "less_than_equal": gettext_lazy("Input should be less than or equal to {le}"),
}
SENTENCE_ENDS = (".", "?", "\N{IDEOGRAPHIC FULL STOP}", "\N{FULLWIDTH QUESTION MARK}")


def in_values(error: pydantic.ValidationError, lines: LineNumbers) -> list[str]:
    """Describe the values that the policy's schema has refused."""
    problems = yaml_reader.problems_in(error, gettext("the policy"))
    return [on_line(lines.line_of(problem.place), _remark(problem)) for problem in problems]


def in_yaml(mistakes: Mistakes) -> list[str]:
    """Describe a text that cannot be read at all. The details are those of the YAML library."""
    lead = pgettext("a mistake in the YAML of a policy", "{mistake}")
    return [lead.format(mistake=mistake) for mistake in mistakes.args]


def on_line(line: int, remark: str) -> str:
    """Return the remark with its line in front."""
    return gettext("Line {line}: {remark}").format(line=line, remark=remark)


def _remark(problem: Problem) -> str:
    cause = _cause(problem)
    is_whole = cause.endswith(SENTENCE_ENDS)
    remark = gettext("{key}: {cause}") if is_whole else gettext("{key}: {cause}.")
    return remark.format(key=problem.key, cause=cause)


def _cause(problem: Problem) -> str:
    kind, values = problem.details["type"], problem.details.get("ctx", {})
    if kind == "unknown_key":
        hint = translated(phrases.suggestion(values["key"], values["known"]))
        return gettext("unknown key. {hint}").format(hint=hint)
    if kind not in CAUSES:
        return problem.cause
    return CAUSES[kind].format_map({name: _shown(value) for name, value in values.items()})


def _shown(value: object) -> str:
    match value:
        case float():
            return str(value).removesuffix(".0")
        case timedelta():
            return phrases.duration(value)
    # Pydantic lists the choices of a literal as "'a', 'b' or 'c'".
    return phrases.either(str(value).split(" or "))
