"""Reads the YAML of policies and plans, and remembers the line of every value."""

from dataclasses import dataclass, field
from typing import Any

import pydantic
import yaml
from pydantic import BaseModel, ConfigDict, model_validator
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
PLAINER = {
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

Place = tuple[str | int, ...]


class Mistakes(ValueError):
    """Its arguments are sentences, each of which says where."""

    def __str__(self) -> str:
        return " ".join(self.args[:MAX_MISTAKES_SHOWN])


class Unquoted(str):
    """A value that was written without quotes, and so may be meant as a number."""


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                about = {"key": key, "hint": suggest(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", about)
        return given


@dataclass
class LineNumbers:
    """Where each value stands. Without any, as for a JSON object, a place is given by its path."""

    numbers: dict[Place, int] = field(default_factory=dict)
    # Of the keys and values read so far.
    chars: int = 0

    def at(self, place: Place, remark: str) -> str:
        if place and not self.numbers:
            path = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:50]}" for p in place)
            return f"At {path.lstrip('.')}: {remark}"
        while place and place not in self.numbers:
            place = place[:-1]
        return f"Line {self.numbers.get(place, 1)}: {remark}"

    def mistakes(self, error: pydantic.ValidationError, whole: str) -> Mistakes:
        # A list whose items are all refused is also called empty.
        causes = error.errors()
        causes = [each for each in causes if each["type"] != "too_short"] or causes
        return Mistakes(*(self._told(each, whole) for each in causes[:MAX_MISTAKES_SHOWN]))

    def _told(self, error: ErrorDetails, whole: str) -> str:
        place = (*error["loc"], *([error["ctx"]["key"]] if "key" in error.get("ctx", {}) else []))
        key = next((part for part in reversed(place) if isinstance(part, str)), whole)
        cause = PLAINER.get(error["type"]) or error["msg"].removeprefix("Value error, ")
        return self.at(place, f"{key[:50]}: {cause}" + "." * (cause[-1] not in ".?"))


def decode_utf8(file: bytes) -> str:
    try:
        return file.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = file[: error.start].count(b"\n") + 1
        raise Mistakes(f"Line {line}: this is not UTF-8. Save the file as that.") from None


def scan(source: str, what: str) -> list[yaml.Token]:
    """Comes before `load`, which recurses, and refuses what is too long or too deep for it."""
    if len(source) > MAX_CHARS:
        raise Mistakes(f"A {what} may have up to {MAX_CHARS:,} characters.")
    tokens: list[yaml.Token] = []
    depth = values = 0
    try:
        for token in yaml.scan(source, yaml.BaseLoader):
            depth += isinstance(token, OPENERS)
            depth -= isinstance(token, CLOSERS)
            values += isinstance(token, VALUES) - isinstance(token, yaml.KeyToken)
            if depth > MAX_DEPTH or values > MAX_VALUES:
                excess = TOO_DEEP if depth > MAX_DEPTH else TOO_MANY
                raise Mistakes(f"Line {token.start_mark.line + 1}: {excess}")
            # YAML would drop the ! of a condition, and leave it saying the opposite.
            if isinstance(token, yaml.TagToken):
                line = token.start_mark.line + 1
                raise Mistakes(f"Line {line}: put a value that starts with ! in quotes.")
            tokens.append(token)
    except yaml.YAMLError as error:
        raise Mistakes(_not_yaml(error, source)) from None
    return tokens


def load(source: str) -> tuple[Any, LineNumbers]:
    """Every value comes as text, so that YAML never guesses a type."""
    lines = LineNumbers()
    try:
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise Mistakes(_not_yaml(error, source)) from None
    lines.numbers[()] = root.start_mark.line + 1 if root else 1
    return (root and _plain(root, (), lines)) or {}, lines


def _plain(node: yaml.Node, place: Place, lines: LineNumbers) -> Any:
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
        return [_plain(item, (*place, n), lines) for n, item in enumerate(node.value)]
    entries = {}
    for key, item in node.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else "?"
        lines.numbers[(*place, name)] = key.start_mark.line + 1
        lines.chars += len(name)
        if name in entries:
            raise Mistakes(lines.at((*place, name), f"{name[:50]} is given twice."))
        entries[name] = _plain(item, (*place, name), lines)
    return entries


def _not_yaml(error: yaml.YAMLError, source: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        line = source[: getattr(error, "position", 0)].count("\n") + 1
        return f"Line {line}: it has a control character."
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        cause += f" (begun on line {error.context_mark.line + 1})"
    if (hard := source.find("\u00a0", 0, error.problem_mark.index)) >= 0:
        line = source[:hard].count("\n") + 1
        cause += f". Line {line} has a no-break space, where a plain one may be meant"
    if "alias" in cause:
        cause += '. Put a pattern that starts with * in quotes, as in "*"'
    return f"Line {error.problem_mark.line + 1}: this is not YAML: {cause}."
