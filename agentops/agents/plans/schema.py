"""What a plan may say."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from agentops.agents.plans import references
from agentops.guards.policy import fields
from agentops.guards.policy.conditions import Condition
from agentops.sdk.values import Json
from agentops.sdk.yaml_reader import StrictModel, Unquoted

MAX_STEPS = 200
MAX_REPEATS = 1000
INPUT = "input"


def _condition(source: str) -> str:
    return Condition(source).source if source else ""


def _not_blank(value: Any) -> Any:
    if isinstance(value, Unquoted) and not value:
        raise ValueError("it cannot be empty")
    return value


def _length(text: str) -> str:
    fields.length(text)
    return text


def _as_written(value: Any) -> Any:
    """JSON has numbers and booleans where YAML has their text."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else _as_written(value))]
Cel = Annotated[Text, AfterValidator(_condition), BeforeValidator(_not_blank)]


class Repeat(StrictModel):
    until: Annotated[Cel, AfterValidator(lambda source: Condition(source).source)]
    every: Annotated[Text, AfterValidator(_length)]
    at_most: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 100

    @property
    def interval(self) -> timedelta:
        return fields.length(self.every)


class PlanStep(StrictModel):
    id: Annotated[Text, Field(max_length=100)] = ""
    tool: Annotated[str, Field(min_length=1)]
    args: Annotated[dict[Any, Json], BeforeValidator(lambda value: value or {})] = {}
    when: Cel = ""
    optional: bool = False
    repeat: Repeat | None = None
    because: Annotated[Text, Field(max_length=2000)] = ""

    def __str__(self) -> str:
        return f"The plan's step {self.id}"

    @cached_property
    def needs(self) -> set[str]:
        """The earlier steps whose results it uses."""
        named = {path[0] for _, path in references.found_in([self.args, self.because])}
        conditions = filter(None, [self.when, self.repeat.until if self.repeat else ""])
        return named.union(*(Condition(each).names for each in conditions)) - {INPUT, self.id}


class Plan(StrictModel):
    name: Annotated[Text, Field(max_length=200)] = ""
    steps: Annotated[tuple[PlanStep, ...], Field(min_length=1)]
    result: Json = None
