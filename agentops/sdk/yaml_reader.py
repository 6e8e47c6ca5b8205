"""Reads the YAML of policies and plans, so that every mistake in one can name its line.

1. `scan` refuses a document that is too large or too deep to load safely.
2. `load` returns its values, all as text, with their `LineNumbers`.
3. The caller validates them with a `StrictModel`.
4. `LineNumbers.mistakes` turns pydantic's errors into sentences that each name a line.
"""

from dataclasses import dataclass, field
from typing import Any

import pydantic
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from agentops.sdk.errors import suggest

MAX_CHARS = 200_000
# Aliases can make a small file large, so these three count an alias as all that it stands for.
MAX_VALUES = 50_000
MAX_EXPANDED_CHARS = 1_000_000
MAX_DEPTH = 20
TOO_MANY = f"it is too large. It may have {MAX_VALUES:,} values."
TOO_LONG = f"it is too large. With its aliases it may have {MAX_EXPANDED_CHARS:,} characters."
TOO_DEEP = f"it is nested too deeply. It may have {MAX_DEPTH} levels."
MAX_MISTAKES_SHOWN = 10
# Plainer words for some of pydantic's errors, by their type.
PLAIN_MESSAGES = {
    "missing": "it is missing",
    "model_type": "expected keys with values",
    "dict_type": "expected keys with values",
    "tuple_type": "expected a list",
    "too_short": "it cannot be empty",
    "string_too_short": "it cannot be empty",
    "string_pattern_mismatch": 'expected a name, a pattern such as "pay*", or a [list, of, them]',
}
OPENERS = (
    yaml.FlowSequenceStartToken,
    yaml.FlowMappingStartToken,
    yaml.BlockSequenceStartToken,
    yaml.BlockMappingStartToken,
)
CLOSERS = (yaml.FlowSequenceEndToken, yaml.FlowMappingEndToken, yaml.BlockEndToken)
VALUES = (yaml.ScalarToken, yaml.AliasToken, *OPENERS)

# In a field of a `StrictModel`, this lets one value stand for a list of one.
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

# The keys and indexes that lead to a value, such as ("rules", 0, "name").
Place = tuple[str | int, ...]


class Mistakes(ValueError):
    """What is wrong with a file. Each argument is one sentence, which also says where."""

    def __str__(self) -> str:
        return " ".join(self.args[:MAX_MISTAKES_SHOWN])


class Unquoted(str):
    """A value that was written without quotes, and so may be meant as a number."""


class StrictModel(BaseModel):
    """A frozen pydantic model that refuses an unknown key, and suggests the nearest known one."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                known = list(cls.model_fields)
                about = {"key": key, "known": known, "hint": suggest(key, known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", about)
        return given


@dataclass(frozen=True)
class Problem:
    """One of pydantic's errors, with the key that it is about."""

    place: Place
    key: str
    # In plain words, and perhaps without its full stop.
    cause: str
    details: ErrorDetails


@dataclass
class LineNumbers:
    """The line of each value. If there are none, as for JSON, a message gives the value's path."""

    numbers: dict[Place, int] = field(default_factory=dict)
    # The length of all the keys and values that have been read so far.
    chars: int = 0

    def at(self, place: Place, remark: str) -> str:
        """Return the remark with its place in front, as in "Line 7: it is missing"."""
        if place and not self.numbers:
            path = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:50]}" for p in place)
            return f"At {path.lstrip('.')}: {remark}"
        return f"Line {self.line_of(place)}: {remark}"

    def line_of(self, place: Place) -> int:
        """Return the line of a value. If it is missing, that of the nearest one around it."""
        while place and place not in self.numbers:
            place = place[:-1]
        return self.numbers.get(place, 1)

    def mistakes(self, error: pydantic.ValidationError, whole: str) -> Mistakes:
        """Describe a failed validation. `whole` names the document, as "the plan" does."""
        return Mistakes(*map(self._describe, problems_in(error, whole)))

    def _describe(self, problem: Problem) -> str:
        full_stop = "" if problem.cause.endswith((".", "?")) else "."
        return self.at(problem.place, f"{problem.key}: {problem.cause}{full_stop}")


def problems_in(error: pydantic.ValidationError, whole: str) -> list[Problem]:
    """Return the first few problems of a failed validation. `whole` names the document."""
    # Pydantic also calls a list too short if all its items are refused, which would mislead.
    errors = [each for each in error.errors() if each["type"] != "too_short"] or error.errors()
    return [_problem(each, whole) for each in errors[:MAX_MISTAKES_SHOWN]]


def _problem(error: ErrorDetails, whole: str) -> Problem:
    place = error["loc"]
    if "key" in error.get("ctx", {}):
        place = (*place, error["ctx"]["key"])
    key = next((part for part in reversed(place) if isinstance(part, str)), whole)
    cause = PLAIN_MESSAGES.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return Problem(place, key[:50], cause, error)


def decode_utf8(file: bytes) -> str:
    """Return the text of a file. Raises Mistakes if it is not UTF-8."""
    try:
        return file.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = file[: error.start].count(b"\n") + 1
        raise Mistakes(f"Line {line}: this is not UTF-8. Save the file as that.") from None


def scan(source: str, what: str) -> list[yaml.Token]:
    """Return the tokens of a document, or raise Mistakes. `what` is a word such as "plan".

    Call it before `load`, which recurses, and so cannot take what is too long or too deep.
    """
    if len(source) > MAX_CHARS:
        raise Mistakes(f"A {what} may have up to {MAX_CHARS:,} characters.")
    tokens: list[yaml.Token] = []
    depth = values = 0
    try:
        for token in yaml.scan(source, yaml.BaseLoader):
            if isinstance(token, OPENERS):
                depth += 1
            elif isinstance(token, CLOSERS):
                depth -= 1
            if isinstance(token, VALUES):
                values += 1
            elif isinstance(token, yaml.KeyToken):
                # The next token is a key, which does not count as a value.
                values -= 1
            if depth > MAX_DEPTH or values > MAX_VALUES:
                excess = TOO_DEEP if depth > MAX_DEPTH else TOO_MANY
                raise Mistakes(f"Line {token.start_mark.line + 1}: {excess}")
            # YAML would drop the ! of a condition, and leave it saying the opposite.
            if isinstance(token, yaml.TagToken):
                line = token.start_mark.line + 1
                raise Mistakes(f"Line {line}: put a value that starts with ! in quotes.")
            tokens.append(token)
    except yaml.YAMLError as error:
        raise Mistakes(_describe_yaml_error(error, source)) from None
    return tokens


def load(source: str) -> tuple[Any, LineNumbers]:
    """Return a document's values and their lines. Raises Mistakes.

    Every value comes as text, so that YAML never guesses a type.
    """
    lines = LineNumbers()
    try:
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise Mistakes(_describe_yaml_error(error, source)) from None
    lines.numbers[()] = root.start_mark.line + 1 if root else 1
    values = _read_node(root, (), lines) if root else None
    return values or {}, lines


def _read_node(node: yaml.Node, place: Place, lines: LineNumbers) -> Any:
    """Return a node as dicts, lists and text, and add its lines to `lines`."""
    lines.numbers.setdefault(place, node.start_mark.line + 1)
    if isinstance(node, yaml.ScalarNode):
        lines.chars += len(node.value)
    if len(place) > MAX_DEPTH:
        raise Mistakes(lines.at(place, TOO_DEEP))
    if len(lines.numbers) > MAX_VALUES:
        raise Mistakes(lines.at(place, TOO_MANY))
    if lines.chars > MAX_EXPANDED_CHARS:
        raise Mistakes(lines.at(place, TOO_LONG))
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else Unquoted(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_read_node(item, (*place, index), lines) for index, item in enumerate(node.value)]
    entries = {}
    for key, item in node.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else "?"
        lines.numbers[(*place, name)] = key.start_mark.line + 1
        lines.chars += len(name)
        if name in entries:
            raise Mistakes(lines.at((*place, name), f"{name[:50]} is given twice."))
        entries[name] = _read_node(item, (*place, name), lines)
    return entries


def _describe_yaml_error(error: yaml.YAMLError, source: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        line = source[: getattr(error, "position", 0)].count("\n") + 1
        return f"Line {line}: it has a control character."
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        cause += f" (begun on line {error.context_mark.line + 1})"
    no_break_space = source.find("\u00a0", 0, error.problem_mark.index)
    if no_break_space >= 0:
        line = source[:no_break_space].count("\n") + 1
        cause += f". Line {line} has a no-break space, where a plain one may be meant"
    if "alias" in cause:
        cause += '. Put a pattern that starts with * in quotes, as in "*"'
    return f"Line {error.problem_mark.line + 1}: this is not YAML: {cause}."
