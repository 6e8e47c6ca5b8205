"""An agent's options after they have been checked, in the form that its loop reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from agentops.agents.model_tool import ModelTool, model_name
from agentops.agents.offered_tools import SUBMIT_PLAN, OfferedTool
from agentops.agents.plans.planner import Planner
from agentops.agents.stop_conditions import Budget
from agentops.sdk.durations import Duration
from agentops.sdk.signature import Signature


@dataclass(frozen=True)
class AgentConfig:
    """What one agent is told, what it may call, and what it may spend."""

    name: str
    instructions: str
    # The first model, and then its fallbacks.
    models: list[ModelTool]
    model_settings: Mapping[str, Any]
    is_streamed: bool
    budget: Budget
    # Both are keyed by the name that the model sees. The loop runs the built-in ones itself.
    app_tools: dict[str, OfferedTool]
    built_in_tools: dict[str, OfferedTool]
    # None unless the agent was declared with `planning=True`.
    planner: Planner | None
    # False if the answer is plain text.
    has_typed_answer: bool
    answer_signature: Signature
    # The answer to give when no model is left. With None, an operator is asked.
    preset_answer: Any
    question_timeout: Duration | None
    # Whom its questions are for, as `who` in `run.ask`.
    ask: str | None
    # How much of a conversation's earlier turns the model is sent at most.
    history_chars: int
    # False if all of `models` are the one that a rerun has been given.
    uses_fallbacks: bool = True

    def with_overrides(self, overrides: Mapping[str, str]) -> "AgentConfig":
        """Return it with the `instructions` and the `model` that a rerun has been given."""
        config = replace(self, instructions=overrides.get("instructions", self.instructions))
        if not (name := overrides.get("model")):
            return config
        own = next((tool for tool in self.models if model_name(tool.model) == name), None)
        model, price = (own.model, own.price) if own else (name, None)
        # Every place keeps its tool, since the copied steps may have got as far as a fallback.
        models = [ModelTool(tool.name, model, tool.timeout, price) for tool in self.models]
        return replace(config, models=models, uses_fallbacks=False)

    def instruction_parts(self) -> list[str]:
        """Return the instructions that go with every request to the model."""
        if self.planner:
            return [self.instructions, self.planner.instructions]
        return [self.instructions]

    def offered_tools(self, *, is_planning: bool) -> dict[str, OfferedTool]:
        """Return what the model may call now, by the names that it sees."""
        if self.planner is None:
            return self.app_tools | self.built_in_tools
        # An agent that plans gets to run one plan, and calls no tool of the app outside it.
        if is_planning:
            submit_plan = OfferedTool(self.planner.signature, self.planner)
            return {SUBMIT_PLAN: submit_plan} | self.built_in_tools
        return self.built_in_tools
