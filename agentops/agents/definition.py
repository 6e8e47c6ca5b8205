"""Declares an agent, and refuses wrong options as soon as its module is imported."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack, cast

from django.utils.translation import gettext
from pydantic import StringConstraints

from agentops.agents.config import AgentConfig
from agentops.agents.model_tool import DeferredModel, ModelTool, model_name
from agentops.agents.offered_tools import (
    ASK_PERSON,
    CONFIDENCE,
    FINAL_ANSWER,
    SUBMIT_PLAN,
    OfferedTool,
    ask_person,
    final_answer_signature,
    safe_name,
)
from agentops.agents.plans.planner import Planner
from agentops.agents.stop_conditions import Budget, Price
from agentops.sdk import registration, registry
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, InvalidArguments, require_known
from agentops.sdk.money import Money
from agentops.sdk.questions import mistake_in_who
from agentops.sdk.replies import FALLBACK_MODEL
from agentops.sdk.run import Run
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool
from agentops.sdk.workflows import Workflow
from agentops.tasks.wording import Summary
from audit import phrases

if TYPE_CHECKING:
    from pydantic_ai.models import Model

DEFAULT_MAX_STEPS = 100
# With their retries and fallbacks, this many stay under a task's own bound on steps. Going over
# that bound would roll the task back.
HIGHEST_MAX_STEPS = 2000
MODEL_TIMEOUT_SECONDS = 120
# About 50,000 tokens.
DEFAULT_HISTORY_CHARS = 200_000
# Of the part after the provider.
MAX_MODEL_CHARS = 200
MODEL_NAME = re.compile(rf"[a-z0-9/_-]{{1,50}}:\S{{1,{MAX_MODEL_CHARS}}}")

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# The options that mean for an agent what they mean for any workflow.
WORKFLOW_OPTIONS = ("timeout", "retention", "internal")


class Options(TypedDict, total=False):
    """The optional arguments of `agent`."""

    description: str
    summary: str
    output: Any
    fallback_models: "Sequence[Model | str]"
    preset_answer: Any
    max_steps: int
    max_tokens: int
    max_cost: Money
    prices: Mapping[str, tuple[str | Decimal, str | Decimal]]
    history_chars: int
    can_ask: bool
    ask: str
    question_timeout: Duration
    planning: bool
    review_plan: bool
    model_settings: Mapping[str, Any]
    model_timeout: Duration
    stream: bool
    timeout: Duration
    retention: str
    internal: bool


class Agent(Workflow):
    """A workflow whose calls a model chooses."""

    def __init__(
        self,
        name: str,
        model: "Model | DeferredModel | str",
        instructions: str,
        tools: Sequence[Tool[..., Any]],
        options: Options,
    ) -> None:
        for option in options:
            require_known(name, "option", option, Options.__annotations__)

        def converse(run: Run, prompt: Prompt) -> Any:
            # The loop imports Django's models, and `import agentops` has to work before those load.
            from agentops.agents.loop import AgentLoop

            config = self.config.with_overrides(run.overrides)
            return AgentLoop(config, run, prompt).run_until_answer()

        converse.__annotations__["return"] = options.get("output", str)
        shared = {key: value for key, value in options.items() if key in WORKFLOW_OPTIONS}
        summary = options.get("summary", "{prompt}")
        super().__init__(converse, name=name, summary=summary, **cast(Any, shared))
        self.description = options.get("description", Summary.ANY_AGENT())
        self.config = _build_config(name, model, instructions, tools, options)

    @property
    def models(self) -> list[ModelTool]:
        """The tools that ask its first model and its fallback models."""
        return self.config.models

    def mistake_in_overrides(self, overrides: Mapping[str, str]) -> str | None:
        """Return why a rerun cannot have this `model`. Whether it answers, only a worker knows."""
        own, model = [model_name(tool.model) for tool in self.models], overrides.get("model")
        if model is None or model in own or MODEL_NAME.fullmatch(model):
            return None
        if len(model.partition(":")[2]) > MAX_MODEL_CHARS:
            mistake = gettext("A model's name may have {count} characters after its provider.")
            return mistake.format(count=MAX_MODEL_CHARS)
        mistake = gettext(
            'A model is a name such as "openai:gpt-4o", or one of {names}; got {model!r}.'
        )
        return mistake.format(names=phrases.listed(own), model=model[:100])


def agent(
    name: str,
    *,
    model: "Model | DeferredModel | str",
    instructions: str = "",
    tools: Iterable[Tool[..., Any]] = (),
    **options: Unpack[Options],
) -> Agent:
    """Declare an agent. It is a workflow whose input is {"prompt": "..."}."""
    distinct_tools = list(dict.fromkeys(_as_list(tools)))
    declared = Agent(name, model, instructions, distinct_tools, options)
    # With the caller's module, the registry notices when two modules use the same name.
    declared.fn.__module__ = inspect.stack(0)[1].frame.f_globals.get("__name__", "")
    registration.register(registry.workflows, declared)
    for model_tool in declared.models:
        registration.register(registry.tools, model_tool)
    if declared.config.planner:
        registration.register(registry.tools, declared.config.planner)
    return declared


def _build_config(
    name: str,
    model: "Model | DeferredModel | str",
    instructions: str,
    tools: Sequence[Tool[..., Any]],
    options: Options,
) -> AgentConfig:
    """Check the options, and fill in their defaults. Raises DefinitionError."""
    budget = _build_budget(name, options)
    models = _build_model_tools(name, model, options)
    output_type = options.get("output", str)
    answer_signature = final_answer_signature(output_type)
    preset_answer = _validate_preset_answer(name, answer_signature, options.get("preset_answer"))
    question_timeout = options.get("question_timeout")
    seconds(question_timeout or 0, f"{name}: question_timeout")  # Raises unless it is a duration.
    app_tools = _offer_app_tools(name, tools)

    history_chars = options.get("history_chars", DEFAULT_HISTORY_CHARS)
    if not isinstance(history_chars, int) or history_chars < 0:
        raise DefinitionError(f"{name}: history_chars must be from 0; got {history_chars!r}.")
    if mistake := mistake_in_who(options.get("ask")):
        raise DefinitionError(f"{name}: ask {mistake}")
    if options.get("ask") and not options.get("can_ask", True):
        raise DefinitionError(f"{name}: ask does not go with can_ask=False.")

    built_in_tools = {}
    if options.get("can_ask", True):
        built_in_tools[ASK_PERSON] = OfferedTool(Signature(ASK_PERSON, ask_person))
    if output_type is not str:
        built_in_tools[FINAL_ANSWER] = OfferedTool(answer_signature)

    planner = None
    if options.get("planning"):
        planner = Planner(name, tools, is_reviewed=options.get("review_plan", True))
    elif "review_plan" in options:
        raise DefinitionError(f"{name}: review_plan goes with planning=True.")

    return AgentConfig(
        name=name,
        instructions=inspect.cleandoc(instructions),
        models=models,
        model_settings=options.get("model_settings", {}),
        is_streamed=options.get("stream", True),
        budget=budget,
        app_tools=app_tools,
        built_in_tools=built_in_tools,
        planner=planner,
        has_typed_answer=output_type is not str,
        answer_signature=answer_signature,
        preset_answer=preset_answer,
        question_timeout=question_timeout,
        ask=options.get("ask"),
        history_chars=history_chars,
    )


def _build_budget(name: str, options: Options) -> Budget:
    steps = options.get("max_steps", DEFAULT_MAX_STEPS)
    if steps not in range(1, HIGHEST_MAX_STEPS + 1):
        raise DefinitionError(
            f"{name}: max_steps must be 1 to {HIGHEST_MAX_STEPS:,}; got {steps!r}."
        )
    tokens = options.get("max_tokens")
    if tokens is not None and not (isinstance(tokens, int) and tokens > 0):
        raise DefinitionError(f"{name}: max_tokens must be a whole number from 1; got {tokens!r}.")
    cost = options.get("max_cost")
    is_dollars = isinstance(cost, Money) and cost.currency == "USD" and cost.amount > 0
    if cost is not None and not is_dollars:
        raise DefinitionError(f'{name}: max_cost must be like Money("0.50", "USD"); got {cost!r}.')
    return Budget(steps, tokens, cost.amount if cost else None)


def _build_model_tools(
    name: str, first: "Model | DeferredModel | str", options: Options
) -> list[ModelTool]:
    models = [first, *_as_list(options.get("fallback_models", ()))]
    for model in models:
        if not (model and (isinstance(model, str) or hasattr(model, "model_name"))):
            raise DefinitionError(
                f'{name}: a model is a name such as "openai:gpt-4o", '
                f"or a pydantic-ai model; got {model!r}."
            )
    prices = {}
    for priced, price in options.get("prices", {}).items():
        require_known(name, "model in prices", priced, [model_name(model) for model in models])
        prices[priced] = _parse_price(name, price)
    timeout = options.get("model_timeout", MODEL_TIMEOUT_SECONDS)
    places = ["model", *(f"{FALLBACK_MODEL}_{number}" for number in range(1, len(models)))]
    return [
        ModelTool(f"{name}.{place}", model, timeout, prices.get(model_name(model)))
        for place, model in zip(places, models, strict=True)
    ]


def _parse_price(name: str, given: Any) -> Price:
    with suppress(ValueError):
        input, output = (Money(amount, "USD").amount for amount in _as_list(given))
        if input >= 0 and output >= 0:
            return Price(input, output)
    raise DefinitionError(
        f"{name}: a price is the US dollars for a million tokens read and written, "
        f'like ("2.50", "10"); got {given!r}.'
    )


def _validate_preset_answer(name: str, answer_signature: Signature, given: Any) -> Any:
    if given is None:
        return None
    try:
        return answer_signature.input({"answer": given})["answer"]
    except InvalidArguments as error:
        raise DefinitionError(f"{name}: preset_answer does not fit: {error}") from None


def _offer_app_tools(name: str, tools: Sequence[Tool[..., Any]]) -> dict[str, OfferedTool]:
    """Return the tools by the names that the model sees, which have to be distinct."""
    offered: dict[str, OfferedTool] = {}
    for tool in tools:
        if not isinstance(tool, Tool) or tool.compensates:
            raise DefinitionError(f"{name}: tools are made by @tool; got {tool!r}.")
        offered_name = safe_name(tool.name)
        is_taken = offered_name in (ASK_PERSON, FINAL_ANSWER, SUBMIT_PLAN, *offered)
        if is_taken or CONFIDENCE in tool.signature.parameters:
            raise DefinitionError(
                f"{name}: to a model, {tool.name} would clash with another tool, "
                f"or with one of {ASK_PERSON}, {FINAL_ANSWER}, {SUBMIT_PLAN} and {CONFIDENCE}. "
                "Rename it."
            )
        offered[offered_name] = OfferedTool(tool.signature, tool)
    return offered


def _as_list(given: Any) -> list[Any]:
    """Return the items of a collection, or a single value as a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
