"""YAML text to a Policy, or to errors that give their lines."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import pydantic
import yaml
from django.core.exceptions import ValidationError
from pydantic_core import ErrorDetails

from agentops.guards.policy.document import Policy

MAX_CHARS = 200_000
# Aliases can make a small file large.
MAX_VALUES = 50_000
MAX_DEPTH = 10
MAX_ERRORS_SHOWN = 10
PLAINER = {
    "missing": "it is missing",
    "model_type": "expected keys with values",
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
GROUPING = re.compile(r"\d,(\d\d,){0,9}\d{3}(?!\d)")

Place = tuple[str | int, ...]


@dataclass
class Reading:
    policy: Policy = field(default_factory=Policy)
    lines: dict[Place, int] = field(default_factory=dict)

    def at(self, place: Place, remark: str) -> str:
        while place and place not in self.lines:
            place = place[:-1]
        return f"Line {self.lines.get(place, 1)}: {remark}"


def text_of(file: bytes) -> str:
    try:
        return file.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = file[: error.start].count(b"\n") + 1
        raise ValidationError(f"Line {line}: this is not UTF-8. Save the file as that.") from None


def read(source: str) -> Reading:
    if len(source) > MAX_CHARS:
        raise ValidationError(f"A policy may have up to {MAX_CHARS:,} characters.")
    reading = Reading()
    try:
        root = yaml.compose(_with_whole_numbers(source), yaml.BaseLoader)
        given = _plain(root, (), reading) if root else {}
        reading.policy = Policy.model_validate(given or {})
    except yaml.YAMLError as error:
        raise ValidationError(_not_yaml(error, source)) from None
    except pydantic.ValidationError as error:
        # A list whose items are all refused is also called empty.
        causes = error.errors()
        causes = [each for each in causes if each["type"] != "too_short"] or causes
        raise ValidationError(
            [_told(each, reading) for each in causes[:MAX_ERRORS_SHOWN]]
        ) from None
    return reading


def _with_whole_numbers(source: str) -> str:
    """Inside brackets YAML would split 10,000 USD in two at its comma."""
    letters, tokens, depth = list(source), [], 0
    for token in yaml.scan(source, yaml.BaseLoader):
        depth += isinstance(token, OPENERS)
        depth -= isinstance(token, CLOSERS)
        if depth > MAX_DEPTH:
            raise ValidationError(f"Line {token.start_mark.line + 1}: it is nested too deeply.")
        tokens.append(token)
    for before, token in pairwise(tokens):
        at = before.end_mark.index
        if isinstance(token, yaml.FlowEntryToken) and GROUPING.match(source, at - 1):
            letters[at] = "_"
    return "".join(letters)


def _plain(node: yaml.Node, place: Place, reading: Reading) -> Any:
    reading.lines.setdefault(place, node.start_mark.line + 1)
    if len(reading.lines) > MAX_VALUES or len(place) > MAX_DEPTH:
        raise ValidationError(reading.at(place, "it is too large or nested too deeply."))
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, n), reading) for n, item in enumerate(node.value)]
    entries = {}
    for key, item in node.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else "?"
        reading.lines[(*place, name)] = key.start_mark.line + 1
        if name in entries:
            raise ValidationError(reading.at((*place, name), f"{name[:50]} is given twice."))
        entries[name] = _plain(item, (*place, name), reading)
    return entries


def _not_yaml(error: yaml.YAMLError, source: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        line = source[: getattr(error, "position", 0)].count("\n") + 1
        return f"Line {line}: it has a control character."
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        cause += f" (begun on line {error.context_mark.line + 1})"
    if "alias" in cause:
        cause += '. Put a pattern that starts with * in quotes, as in "*"'
    return f"Line {error.problem_mark.line + 1}: this is not YAML: {cause}."


def _told(error: ErrorDetails, reading: Reading) -> str:
    place = (*error["loc"], *([error["ctx"]["key"]] if "key" in error.get("ctx", {}) else []))
    key = next((part for part in reversed(place) if isinstance(part, str)), "the policy")
    cause = PLAINER.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return reading.at(place, f"{key[:50]}: {cause}" + "." * (cause[-1] not in ".?"))
