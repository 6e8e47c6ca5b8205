"""Turns a plan into its stored form, or into errors that say where each mistake is.

1. Text is read as JSON or as YAML. The YAML reader leaves every unquoted value as text.
2. The shape is checked against `schema.Plan`.
3. Each step gets an id, and each unquoted value gets the type that its tool takes.
4. `validation` checks the whole plan against the tools and the input.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any

import pydantic
import yaml
from django.utils.translation import gettext

from agentops.agents.plans import references
from agentops.agents.plans.schema import MAX_STEPS, Plan, PlanStep
from agentops.agents.plans.validation import PlanValidator
from agentops.guards.policy.mistakes import in_values, on_line
from agentops.sdk import yaml_reader
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, parse_json, storable
from agentops.sdk.yaml_reader import MAX_MISTAKES_SHOWN, LineNumbers, Mistakes, Place, Unquoted

YAML_KEYWORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
NUMBER = r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?"


def parse_plan(
    given: Json,
    tools: Mapping[str, Tool[..., Any]],
    input: Json,
    check_tool: Callable[[str], None] = lambda name: None,
) -> dict[str, Json]:
    """Return the stored form of a plan that is given as text or as an object. Raises Mistakes.

    Parsing the stored form again gives the same stored form. `check_tool` gets the name of each
    step's tool before anything is said about its arguments, and may raise.
    """
    given, lines = _parse_text(given) if isinstance(given, str) else (given, LineNumbers())
    steps = given.get("steps") if isinstance(given, dict) else None
    if isinstance(steps, list) and len(steps) > MAX_STEPS:
        mistake = gettext("A plan may have up to {limit} steps; this has {count:,}.")
        raise Mistakes(mistake.format(limit=MAX_STEPS, count=len(steps)))
    try:
        plan = Plan.model_validate(given)
    except pydantic.ValidationError as error:
        raise _mistakes_in_shape(given, error, lines) from None
    for step in plan.steps:
        check_tool(step.tool)
    steps = tuple(_steps_with_ids_and_types(plan, tools))
    plan = plan.model_copy(update={"steps": steps, "result": _convert_unquoted(plan.result)})
    mistakes = list(islice(PlanValidator(plan, tools, input).mistakes(), MAX_MISTAKES_SHOWN))
    if mistakes:
        raise Mistakes(*(_at(lines, place, message) for place, message in mistakes))
    stored: dict[str, Json] = storable(plan.model_dump(exclude_defaults=True))
    return stored


def _mistakes_in_shape(
    given: Json, error: pydantic.ValidationError, lines: LineNumbers
) -> Mistakes:
    if not lines.numbers:
        return lines.mistakes(error, "the plan")
    if not isinstance(given, dict):
        return Mistakes(_at(lines, (), gettext("the plan: expected keys with values.")))
    return Mistakes(*in_values(error, lines))


def _at(lines: LineNumbers, place: Place, remark: str) -> str:
    # Only a plan that was given as text has lines, and only such a one comes from a page.
    return on_line(lines.line_of(place), remark) if lines.numbers else lines.at(place, remark)


def plan_as_yaml(stored: Json) -> str:
    """Return a stored plan as YAML for people to read and edit. It parses to the same plan."""
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True, width=100)


def _parse_text(source: str) -> tuple[Json, LineNumbers]:
    source = source.removeprefix("\ufeff")
    if len(source) <= yaml_reader.MAX_CHARS and re.match(r'\s*\{\s*"', source):
        with suppress(ValueError):
            return storable(parse_json(source)), _line_numbers_of_json(source)
    try:
        _refuse_split_text(yaml_reader.scan(source, "plan"))
        return yaml_reader.load(source)
    except Mistakes as mistakes:
        message = str(mistakes)
        # PyYAML names the token that it did not expect only in the text of its error.
        if "$" in source and re.search(r"got '[{\[]'", message):
            advice = gettext("Inside brackets, put a reference in quotes, as in {example}.")
            message += " " + advice.format(example='"${invoice.total}"')
        raise Mistakes(message) from None


def _line_numbers_of_json(source: str) -> LineNumbers:
    # JSON is YAML, but for its tabs and some rare characters.
    with suppress(Mistakes):
        return yaml_reader.load(source.replace("\t", " "))[1]
    return LineNumbers()


def _refuse_split_text(tokens: list[yaml.Token]) -> None:
    """Refuse {text: Hello, world}, where YAML sees a second key and loses half of the text."""
    inside: list[yaml.Token] = []
    for token, following in pairwise(tokens):
        if isinstance(token, yaml_reader.OPENERS):
            inside.append(token)
        elif isinstance(token, yaml_reader.CLOSERS) and inside:
            inside.pop()
        elif (
            isinstance(token, yaml.FlowEntryToken)
            and isinstance(following, yaml.ScalarToken)
            and inside
            and isinstance(inside[-1], yaml.FlowMappingStartToken)
        ):
            line = following.start_mark.line + 1
            remark = gettext("inside braces, put a value that has a comma in quotes.")
            raise Mistakes(on_line(line, remark))


def _steps_with_ids_and_types(
    plan: Plan, tools: Mapping[str, Tool[..., Any]]
) -> Iterator[PlanStep]:
    taken = {step.id for step in plan.steps}
    for number, step in enumerate(plan.steps, 1):
        id = step.id or re.sub(r"[^A-Za-z0-9_]", "_", step.tool)[:90]
        if not step.id and id in taken:
            id = f"{id}_{number}"
        taken.add(id)
        tool = tools.get(step.tool)
        args = {name: _convert_argument(tool, name, value) for name, value in step.args.items()}
        batch = step.batch and step.batch.model_copy(
            update={"over": _convert_unquoted(step.batch.over)}
        )
        yield step.model_copy(update={"id": id, "args": args, "batch": batch})


def _convert_argument(tool: Tool[..., Any] | None, name: str, value: Json) -> Json:
    """Return the first reading of the value that the tool accepts.

    So the tool's annotation decides whether 1004 is a number, and whether 25 USD is an amount.
    """
    converted, as_written = _convert_unquoted(value), storable(value)
    if tool and not references.has_references(value):
        for reading in (converted, as_written, references.coerce_money(tool, name, value)):
            with suppress(Exception):  # The app's own validators may raise anything.
                tool.signature.validate({name: reading})
                return reading
    return converted


def _convert_unquoted(value: Json) -> Json:
    """Turn unquoted text into numbers, booleans and null, but only where JSON would too.

    So NO, 007 and 12:30 stay text.
    """
    if isinstance(value, dict):
        return {key: _convert_unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_unquoted(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in YAML_KEYWORDS:
        return YAML_KEYWORDS[value.lower()]
    if number := re.fullmatch(NUMBER, value):
        has_fraction = bool(number[1])
        converted = float(value) if has_fraction else int(value)
        # A number that a float cannot hold exactly stays text.
        if Decimal(str(converted)) == Decimal(value):
            return converted
    return str(value)
