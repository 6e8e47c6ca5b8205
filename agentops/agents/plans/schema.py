"""The fields of a plan and of its steps, as pydantic models."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any

from django.utils.translation import gettext
from pydantic import AfterValidator, BeforeValidator, Field

from agentops.agents.plans import references
from agentops.guards.policy import fields
from agentops.guards.policy.conditions import Condition
from agentops.sdk.batches import DEFAULT_AT_ONCE, MAX_AT_ONCE
from agentops.sdk.values import Json
from agentops.sdk.yaml_reader import StrictModel, Unquoted

MAX_STEPS = 200
MAX_REPEATS = 1000
# The name by which references and conditions read the task's input.
INPUT = "input"
# The name by which a batch step reads the item that a line is made from.
ITEM = "item"


def _validate_condition(source: str) -> str:
    return Condition(source).source


def _validate_optional_condition(source: str) -> str:
    return _validate_condition(source) if source else ""


def _refuse_blank(value: Any) -> Any:
    """Refuse a YAML key that has nothing after its colon."""
    if isinstance(value, Unquoted) and not value:
        raise ValueError(gettext("it cannot be empty"))
    return value


def _validate_duration(text: str) -> str:
    fields.length(text)
    return text


def _scalar_as_text(value: Any) -> Any:
    """Return a JSON number, boolean or null as the text that the YAML reader would give."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(_scalar_as_text)]
Cel = Annotated[Text, AfterValidator(_validate_optional_condition), BeforeValidator(_refuse_blank)]


class Repeat(StrictModel):
    """Calls a step's tool again and again, until a condition is true."""

    until: Annotated[Cel, AfterValidator(_validate_condition)]
    every: Annotated[Text, AfterValidator(_validate_duration)]
    at_most: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 100

    @property
    def interval(self) -> timedelta:
        """The time between two calls."""
        return fields.length(self.every)


class BatchOptions(StrictModel):
    """Calls a step's tool once for each item of a list, with one review of all the calls."""

    over: Json
    title: Annotated[Text, Field(max_length=200)] = ""
    # A reference to each line's file or files.
    evidence: Json = None
    at_once: Annotated[int, Field(ge=1, le=MAX_AT_ONCE)] = DEFAULT_AT_ONCE


class PlanStep(StrictModel):
    """One call of a tool in a plan, or one batch of them."""

    id: Annotated[Text, Field(max_length=100)] = ""
    tool: Annotated[str, Field(min_length=1)]
    args: Annotated[dict[Any, Json], BeforeValidator(lambda value: value or {})] = {}
    when: Cel = ""
    optional: bool = False
    repeat: Repeat | None = None
    batch: BatchOptions | None = None
    because: Annotated[Text, Field(max_length=2000)] = ""

    def __str__(self) -> str:
        return f"The plan's step {self.id}"

    @property
    def error_prefix(self) -> str:
        """How a task's error begins if this step failed outside any call of its tool.

        Stored tasks have nothing else that names the step, so this text must not change.
        """
        return f"{self}: "

    @cached_property
    def needs(self) -> set[str]:
        """The ids of the earlier steps whose results it uses."""
        names = {path[0] for _, path in references.find_all([self.args, self.because])}
        if batch := self.batch:
            of_batch = references.find_all([batch.over, batch.title, batch.evidence])
            names = (names | {path[0] for _, path in of_batch}) - {ITEM}
        if self.when:
            names.update(Condition(self.when).names)
        if self.repeat:
            names.update(Condition(self.repeat.until).names)
        return names - {INPUT, self.id}


class Plan(StrictModel):
    """Steps that run in order, and the task's result, which may refer to theirs."""

    name: Annotated[Text, Field(max_length=200)] = ""
    steps: Annotated[tuple[PlanStep, ...], Field(min_length=1)]
    result: Json = None
