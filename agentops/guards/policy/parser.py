"""Turns YAML text into a `Policy`, or into errors that give their lines."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import pydantic
import yaml
from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from agentops.guards.policy import mistakes
from agentops.guards.policy.schema import Policy
from agentops.sdk import yaml_reader
from agentops.sdk.yaml_reader import LineNumbers, Mistakes

GROUPED_NUMBER = re.compile(r"\d,(\d\d,){0,9}\d{3}(?!\d)")


@dataclass(frozen=True)
class ParsedPolicy:
    """A policy, with the line on which each of its parts was written."""

    policy: Policy
    lines: LineNumbers


def parse_proposal(source: str) -> ParsedPolicy:
    """Read a policy that someone wants to put in force. Raises ValidationError.

    Unlike `parse`, this refuses what a failed export or copy leaves behind: an empty file, or one
    that stops at a key. Applying either would silently remove rules and limits.
    """
    parsed = parse(source)
    if is_empty(source):
        raise ValidationError(
            gettext(
                "The policy is empty, and would remove every rule and limit. "
                "If that is what you want, write {} in it."
            )
        )
    given, _ = load(source)
    last_key = list(given)[-1] if given else ""
    if given and given[last_key] == "":
        nothing = "[]" if last_key in ("rules", "limits") else "{}"
        remark = gettext(
            "the policy ends at `{key}:`, so it may have been cut off. "
            "If there are to be none, write `{key}: {nothing}`."
        ).format(key=last_key, nothing=nothing)
        raise ValidationError(mistakes.on_line(parsed.lines.line_of((last_key,)), remark))
    return parsed


def is_empty(source: str) -> bool:
    """Whether the text has no keys, and not even the {} that says so on purpose."""
    mapping_starts = (yaml.BlockMappingStartToken, yaml.FlowMappingStartToken)
    return not any(
        isinstance(token, mapping_starts) for token in yaml_reader.scan(source, "policy")
    )


@lru_cache(maxsize=16)
def parse(source: str) -> ParsedPolicy:
    """Read any policy, including a stored one that `parse_proposal` would refuse today."""
    try:
        given, lines = load(source)
        return ParsedPolicy(Policy.model_validate(given), lines)
    except pydantic.ValidationError as error:
        raise ValidationError(mistakes.in_values(error, lines)) from None
    except Mistakes as error:
        raise ValidationError(mistakes.in_yaml(error)) from None


def load(source: str) -> tuple[Any, LineNumbers]:
    """Return the policy's values as they were written, and their lines. Raises Mistakes."""
    return yaml_reader.load(_with_whole_numbers(source))


def _with_whole_numbers(source: str) -> str:
    """Replace the comma in a number such as 10,000, where YAML would split a list at it."""
    letters = list(source)
    for before, token in pairwise(yaml_reader.scan(source, "policy")):
        at = before.end_mark.index
        if isinstance(token, yaml.FlowEntryToken) and GROUPED_NUMBER.match(source, at - 1):
            letters[at] = "_"
    return "".join(letters)
