"""A model that says what a test tells it to."""

from typing import TYPE_CHECKING

from agentops.agents.offered_tools import safe_name
from agentops.sdk.errors import Permanent
from agentops.sdk.values import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model


def scripted(replies: list[Json]) -> "Model":
    """Return a model that gives these replies in order: text, or {tool name: arguments}."""
    from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import AgentInfo, FunctionModel

    def reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn >= len(replies):
            raise Permanent(f"the script has no reply {turn + 1}")
        said = replies[turn]
        if isinstance(said, str):
            return ModelResponse([TextPart(said)])
        return ModelResponse([ToolCallPart(safe_name(name), args) for name, args in said.items()])

    return FunctionModel(reply, model_name="script")
