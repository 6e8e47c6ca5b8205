"""An agent's options after they have been checked, in the form that its loop reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentops.agents.model_tool import ModelTool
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
