"""A plan as YAML, as JSON or as an object, to its stored form or to errors that say where."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any

import pydantic
import yaml

from agentops.agents.plans import references
from agentops.agents.plans.schema import MAX_STEPS, Plan, PlanStep
from agentops.agents.plans.validation import PlanCheck
from agentops.sdk import yaml_reader
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, parse_json, storable
from agentops.sdk.yaml_reader import MAX_MISTAKES_SHOWN, LineNumbers, Mistakes, Unquoted

WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
NUMBER = r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?"


def parse_plan(given: Json, tools: Mapping[str, Tool[..., Any]], input: Json) -> dict[str, Json]:
    """Raises Mistakes. The stored form has every id and type settled, and reads as itself."""
    given, lines = _parsed(given) if isinstance(given, str) else (given, LineNumbers())
    steps = given.get("steps") if isinstance(given, dict) else None
    if isinstance(steps, list) and len(steps) > MAX_STEPS:
        raise Mistakes(f"A plan may have up to {MAX_STEPS} steps; this has {len(steps):,}.")
    try:
        plan = Plan.model_validate(given)
    except pydantic.ValidationError as error:
        raise lines.mistakes(error, "the plan") from None
    settled = {"steps": tuple(_settled(plan, tools)), "result": _typed(plan.result)}
    plan = plan.model_copy(update=settled)
    if found := list(islice(PlanCheck(plan, tools, input).mistakes(), MAX_MISTAKES_SHOWN)):
        raise Mistakes(*(lines.at(place, remark) for place, remark in found))
    stored: dict[str, Json] = storable(plan.model_dump(exclude_defaults=True))
    return stored


def plan_as_yaml(stored: Json) -> str:
    """For people to read and amend. All text is quoted where it could be taken for more."""
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True, width=100)


def _parsed(source: str) -> tuple[Json, LineNumbers]:
    source = source.removeprefix("\ufeff")
    if len(source) <= yaml_reader.MAX_CHARS and re.match(r'\s*\{\s*"', source):
        with suppress(ValueError):
            return storable(parse_json(source)), _lines_of_json(source)
    try:
        _refuse_split_text(yaml_reader.scan(source, "plan"))
        return yaml_reader.load(source)
    except Mistakes as mistakes:
        is_in_braces = re.search(r"got '[{\[]'", str(mistakes)) is not None and "$" in source
        hint = ' Inside brackets, put a reference in quotes, as in "${invoice.total}".'
        raise Mistakes(str(mistakes) + hint * is_in_braces) from None


def _lines_of_json(source: str) -> LineNumbers:
    # JSON is YAML, but for its tabs and some rare characters.
    with suppress(Mistakes):
        return yaml_reader.load(source.replace("\t", " "))[1]
    return LineNumbers()


def _refuse_split_text(tokens: list[yaml.Token]) -> None:
    """In {text: Hello, world} YAML sees a second key, and would lose the rest of the text."""
    inside: list[yaml.Token] = []
    for token, following in pairwise(tokens):
        if isinstance(token, yaml_reader.OPENERS):
            inside.append(token)
        elif isinstance(token, yaml_reader.CLOSERS) and inside:
            inside.pop()
        elif (
            isinstance(token, yaml.FlowEntryToken)
            and isinstance(following, yaml.ScalarToken)
            and any(isinstance(each, yaml.FlowMappingStartToken) for each in inside[-1:])
        ):
            line = following.start_mark.line + 1
            raise Mistakes(f"Line {line}: inside braces, put a value that has a comma in quotes.")


def _settled(plan: Plan, tools: Mapping[str, Tool[..., Any]]) -> Iterator[PlanStep]:
    taken = {step.id for step in plan.steps}
    for number, step in enumerate(plan.steps, 1):
        id = step.id or re.sub(r"[^A-Za-z0-9_]", "_", step.tool)[:90]
        if not step.id and id in taken:
            id = f"{id}_{number}"
        taken.add(id)
        tool = tools.get(step.tool)
        args = {name: _fitting(tool, name, value) for name, value in step.args.items()}
        yield step.model_copy(update={"id": id, "args": args})


def _fitting(tool: Tool[..., Any] | None, name: str, value: Json) -> Json:
    """The tool's annotation decides whether 1004 is a number, and 25 USD an amount."""
    readings = [_typed(value), storable(value)]
    if tool and not any(references.found_in(value)):
        for reading in (*readings, references.fitted(tool, name, value)):
            with suppress(Exception):  # Also the app's own validators.
                tool.signature.validate({name: reading})
                return reading
    return readings[0]


def _typed(value: Json) -> Json:
    """Only what JSON would read the same way, so that NO, 007 and 12:30 stay text."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in WORDS:
        return WORDS[value.lower()]
    if number := re.fullmatch(NUMBER, value):
        read = float(value) if number[1] else int(value)
        if Decimal(str(read)) == Decimal(value):
            return read
    return str(value)
