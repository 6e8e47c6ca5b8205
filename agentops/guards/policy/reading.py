"""YAML text to a Policy, or to errors that give their lines."""

import re
from dataclasses import dataclass
from itertools import pairwise

import pydantic
import yaml
from django.core.exceptions import ValidationError

from agentops.guards.policy.document import Policy
from agentops.sdk import documents
from agentops.sdk.documents import Lines, Mistakes

GROUPING = re.compile(r"\d,(\d\d,){0,9}\d{3}(?!\d)")


@dataclass(frozen=True)
class Reading:
    policy: Policy
    lines: Lines


def read(source: str) -> Reading:
    try:
        given, lines = documents.load(_with_whole_numbers(source))
        return Reading(Policy.model_validate(given), lines)
    except pydantic.ValidationError as error:
        raise ValidationError(list(lines.mistakes(error, "the policy").args)) from None
    except Mistakes as mistakes:
        raise ValidationError(list(mistakes.args)) from None


def _with_whole_numbers(source: str) -> str:
    """Inside brackets YAML would split 10,000 USD in two at its comma."""
    letters = list(source)
    for before, token in pairwise(documents.scan(source, "policy")):
        at = before.end_mark.index
        if isinstance(token, yaml.FlowEntryToken) and GROUPING.match(source, at - 1):
            letters[at] = "_"
    return "".join(letters)
