"""Describes one request to a model as OpenTelemetry's GenAI conventions do."""

from typing import NamedTuple

from agentops.agents.model_tool import ModelTool
from agentops.agents.models import Setup
from agentops.sdk import registry
from agentops.sdk.replies import Reply
from agentops.tasks import model_usage
from agentops.tasks.models import Step, Task
from agentops.tracing import content
from agentops.tracing.content import Attributes
from audit.text import storable

OPERATION = "chat"
# The providers that pydantic-ai and the conventions have different names for.
PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-gla": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
# The model settings that have an attribute of the same name.
SETTINGS = ("max_tokens", "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")


class ModelCall(NamedTuple):
    """The name and the attributes of the span."""

    name: str
    attributes: Attributes


def describe(task: Task, step: Step, *, has_reply: bool) -> ModelCall:
    """Describe an attempt of a step that asks a model. Only its last attempt can have the reply."""
    # There is none if the attempt failed before it could send anything, as without a key.
    setup = Setup.objects.filter(pk=step.request["setup"]).first() if step.request else None
    provider, model = _provider_and_model(step, setup)
    attributes: Attributes = {"gen_ai.operation.name": OPERATION, "gen_ai.request.model": model}
    for name in SETTINGS:
        if setup and isinstance(value := setup.settings.get(name), int | float):
            attributes[f"gen_ai.request.{name}"] = value
    if has_reply and (reply := model_usage.reply_of(step)):
        provider = reply.provider or provider
        attributes |= _of_reply(reply) | content.of_model_call(task, step, reply)
    attributes["gen_ai.provider.name"] = PROVIDERS.get(provider, provider)
    return ModelCall(f"{OPERATION} {model}".strip(), attributes)


def _provider_and_model(step: Step, setup: Setup | None) -> tuple[str, str]:
    tool = registry.tools.get(step.tool)
    declared = tool.model if isinstance(tool, ModelTool) else ""
    if not isinstance(declared, str):
        # A model object's name has no provider in front, and may have a colon of its own.
        return "", setup.model if setup else declared.model_name
    provider, colon, model = (setup.model if setup else declared).partition(":")
    return (provider, model) if colon else ("", provider)


def _of_reply(reply: Reply) -> Attributes:
    usage = reply.usage
    attributes: Attributes = {"gen_ai.response.model": storable(reply.model)}
    # A provider that reports no tokens has not used none.
    if usage.input_tokens:
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    if usage.known_cost is not None:
        attributes["agentops.usage.cost_usd"] = float(usage.known_cost)
    if not reply.flaws:
        attributes["gen_ai.response.finish_reasons"] = [content.finish_reason(reply)]
    return attributes
