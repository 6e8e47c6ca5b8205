"""What an agent may declare, and the mistakes that are refused as its module is imported."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack, cast

from pydantic import StringConstraints

from agentops.agents import offered_tools
from agentops.agents.loop import Loop
from agentops.agents.model_tool import ModelTool, model_name
from agentops.agents.offered_tools import (
    ASK_PERSON,
    CONFIDENCE,
    FINAL_ANSWER,
    SUBMIT_PLAN,
    OfferedTool,
)
from agentops.agents.plans.planner import Planner
from agentops.agents.stop_conditions import Budget
from agentops.sdk import registration, registry
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, InvalidArguments, require_known
from agentops.sdk.money import Money
from agentops.sdk.replies import FALLBACK_MODEL
from agentops.sdk.run import Run
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool
from agentops.sdk.workflows import Workflow

if TYPE_CHECKING:
    from pydantic_ai.models import Model

DEFAULT_MAX_STEPS = 100
# With their retries and fallbacks these stay under a task's own bound, which would roll it back.
MOST_STEPS = 2000
MODEL_TIMEOUT_SECONDS = 120

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Options(TypedDict, total=False):
    description: str
    output: Any
    fallback_models: "Sequence[Model | str]"
    preset_answer: Any
    max_steps: int
    max_tokens: int
    max_cost: Money
    prices: Mapping[str, tuple[str | Decimal, str | Decimal]]
    can_ask: bool
    question_timeout: Duration
    planning: bool
    review_plan: bool
    model_settings: Mapping[str, Any]
    model_timeout: Duration
    timeout: Duration
    retention: str


class Agent(Workflow):
    """A workflow whose calls a model chooses."""

    def __init__(
        self,
        name: str,
        model: "Model | str",
        instructions: str,
        tools: Sequence[Tool[..., Any]],
        options: Options,
    ) -> None:
        for option in options:
            require_known(name, "option", option, Options.__annotations__)

        def converse(run: Run, prompt: Prompt) -> Any:
            return Loop(self, run, prompt).finish()

        self.output = converse.__annotations__["return"] = options.get("output", str)
        shared = {key: value for key, value in options.items() if key in ("timeout", "retention")}
        super().__init__(converse, name=name, **cast(Any, shared))
        self.description = options.get("description", "An agent. Say what it is to do.")
        self.instructions = inspect.cleandoc(instructions)
        self.settings = options.get("model_settings", {})
        self.budget = self._budget(options)
        self.models = self._models(model, options)
        self.answering = offered_tools.answering(self.output)
        self.preset = self._preset(options.get("preset_answer"))
        self.patience = options.get("question_timeout")
        seconds(self.patience or 0, f"{name}: question_timeout")

        self._tools = self._offers(tools)
        self._own = (
            {ASK_PERSON: OfferedTool(Signature(ASK_PERSON, offered_tools.ask_person))}
            if options.get("can_ask", True)
            else {}
        )
        self._own |= {} if self.output is str else {FINAL_ANSWER: OfferedTool(self.answering)}
        is_reviewed = options.get("review_plan", True)
        self.planner = Planner(name, tools, is_reviewed) if options.get("planning") else None
        if "review_plan" in options and not self.planner:
            raise DefinitionError(f"{name}: review_plan goes with planning=True.")

    def brief(self, *, is_planning: bool) -> tuple[list[str], dict[str, OfferedTool]]:
        """The instructions for the model, and what it may call."""
        if not self.planner:
            return [self.instructions], self._tools | self._own
        # It gets one plan, and makes no call outside it.
        plan = (
            {SUBMIT_PLAN: OfferedTool(self.planner.signature, self.planner)} if is_planning else {}
        )
        return [self.instructions, self.planner.manual], plan | self._own

    def _budget(self, options: Options) -> Budget:
        steps, tokens = options.get("max_steps", DEFAULT_MAX_STEPS), options.get("max_tokens")
        cost = options.get("max_cost")
        if steps not in range(1, MOST_STEPS + 1):
            mistake = f"max_steps must be 1 to {MOST_STEPS:,}; got {steps!r}."
        elif tokens is not None and not (isinstance(tokens, int) and tokens > 0):
            mistake = f"max_tokens must be a whole number from 1; got {tokens!r}."
        elif cost is not None and not (
            isinstance(cost, Money) and cost.currency == "USD" and cost.amount > 0
        ):
            mistake = f'max_cost must be like Money("0.50", "USD"); got {cost!r}.'
        else:
            return Budget(steps, tokens, cost.amount if cost else None)
        raise DefinitionError(f"{self.name}: {mistake}")

    def _models(self, first: "Model | str", options: Options) -> list[ModelTool]:
        models = [first, *_listed(options.get("fallback_models", ()))]
        for model in models:
            if not (model and (isinstance(model, str) or hasattr(model, "model_name"))):
                raise DefinitionError(
                    f'{self.name}: a model is a name such as "openai:gpt-4o", '
                    f"or a pydantic-ai model; got {model!r}."
                )
        prices = {}
        for name, price in options.get("prices", {}).items():
            require_known(self.name, "model in prices", name, [model_name(each) for each in models])
            prices[name] = self._price(price)
        timeout = options.get("model_timeout", MODEL_TIMEOUT_SECONDS)
        names = ["model", *(f"{FALLBACK_MODEL}_{n}" for n in range(1, len(models)))]
        return [
            ModelTool(f"{self.name}.{name}", model, timeout, prices.get(model_name(model)))
            for name, model in zip(names, models, strict=True)
        ]

    def _price(self, given: Any) -> tuple[Decimal, Decimal]:
        try:
            read, written = (Money(each, "USD").amount for each in _listed(given))
        except ValueError:
            read = written = Decimal(-1)
        if min(read, written) < 0:
            raise DefinitionError(
                f"{self.name}: a price is the US dollars for a million tokens read and written, "
                f'like ("2.50", "10"); got {given!r}.'
            )
        return read, written

    def _preset(self, given: Any) -> Any:
        try:
            return given if given is None else self.answering.input({"answer": given})["answer"]
        except InvalidArguments as error:
            raise DefinitionError(f"{self.name}: preset_answer does not fit: {error}") from None

    def _offers(self, tools: Sequence[Tool[..., Any]]) -> dict[str, OfferedTool]:
        found: dict[str, OfferedTool] = {}
        for tool in tools:
            if not isinstance(tool, Tool) or tool.compensates:
                raise DefinitionError(f"{self.name}: tools are made by @tool; got {tool!r}.")
            name = offered_tools.safe_name(tool.name)
            if (
                name in (ASK_PERSON, FINAL_ANSWER, SUBMIT_PLAN, *found)
                or CONFIDENCE in tool.signature.parameters
            ):
                raise DefinitionError(
                    f"{self.name}: to a model, {tool.name} would clash with another tool, "
                    f"or with one of {ASK_PERSON}, {FINAL_ANSWER}, {SUBMIT_PLAN} and {CONFIDENCE}. "
                    "Rename it."
                )
            found[name] = OfferedTool(tool.signature, tool)
        return found


def agent(
    name: str,
    *,
    model: "Model | str",
    instructions: str = "",
    tools: Iterable[Tool[..., Any]] = (),
    **options: Unpack[Options],
) -> Agent:
    """Declare an agent. It is a workflow whose input is {"prompt": "..."}."""
    declared = Agent(name, model, instructions, list(dict.fromkeys(_listed(tools))), options)
    # So that agents of one name in two modules are told apart, as workflows are.
    declared.fn.__module__ = inspect.stack(0)[1].frame.f_globals.get("__name__", "")
    registration.register(registry.workflows, declared)
    for tool in filter(None, [*declared.models, declared.planner]):
        registration.register(registry.tools, tool)
    return declared


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
