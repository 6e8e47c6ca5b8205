"""One request to a model, through pydantic-ai. Importing that takes seconds, so this is lazy."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from pydantic import TypeAdapter
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentops.agents import io_loop
from agentops.agents.conversation import Conversation
from agentops.agents.offered_tools import OfferedTool, safe_name
from agentops.sdk.errors import Permanent, RateLimited, Transient
from agentops.sdk.http import client_errors
from agentops.sdk.replies import Flaw, Reply, Usage
from agentops.sdk.values import Json, parse_json, storable

if TYPE_CHECKING:
    from agentops.agents.conversation import TurnRequest

KEPT_PARTS = (messages.TextPart, messages.ThinkingPart, messages.ToolCallPart)
MILLION = 1_000_000
# Why a reply ended, in pydantic-ai's words, and in those of providers that it does not translate.
WHOLE = {"stop", "tool_call", "tool_calls", "tool_use", "stop_sequence", "complete", "completed"}
WHOLE |= {"end", "end_turn", "eos", "eos_token", "finish_reason_unspecified"}
TOO_LONG = {"length", "max_tokens", "max_output_tokens", "model_length"}
FILTERED = {"content_filter", "content_filtered", "guardrail_intervened", "refusal", "sensitive"}
_part: TypeAdapter[Any] = TypeAdapter(messages.ModelResponsePart)


def resolve(model: "Model | str") -> Model:
    """Raises Permanent for an unknown name or a missing key."""
    with _classified():
        return _named(model) if isinstance(model, str) else model


def send(model: "Model | str", request: "TurnRequest", timeout: float) -> Reply:
    offers, conversation = request.offers, request.conversation
    # The engine retries, where it is seen and recorded.
    settings = cast(ModelSettings, {**request.settings, "max_retries": 0})
    parameters = ModelRequestParameters(
        function_tools=[_definition(name, offer) for name, offer in offers.items()],
        instruction_parts=[messages.InstructionPart(text) for text in request.instructions if text],
    )
    asking = direct.model_request(
        resolve(model),
        list(_messages(conversation)),
        model_settings=settings,
        model_request_parameters=parameters,
    )
    with _classified():
        response = io_loop.run(asking, timeout)
    return _reply(response, conversation.ids, _usage(response, request.price))


@cache
def _named(name: str) -> Model:
    return infer_model(name)


@contextmanager
def _classified() -> Iterator[None]:
    try:
        yield
    except (exceptions.UserError, ImportError, exceptions.ContentFilterError) as error:
        raise Permanent(str(error)) from None
    except (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior) as error:
        status = getattr(error, "status_code", 500)
        wait = getattr(error, "retry_after", None) or client_errors.retry_after(error)
        if client_errors.is_rate_limit(error) and not isinstance(
            error, exceptions.ModelQuotaExceededError
        ):
            raise RateLimited(str(error), retry_after=wait) from None
        if status >= 500 or status == 408:
            raise Transient(str(error), retry_after=wait) from None
        raise Permanent(str(error)) from None


def _definition(name: str, offer: OfferedTool) -> ToolDefinition:
    # Strict mode would have the model fill in every optional argument.
    return ToolDefinition(
        name=name, description=offer.description, parameters_json_schema=offer.schema, strict=False
    )


def _messages(conversation: Conversation) -> Iterator[messages.ModelMessage]:
    yield messages.ModelRequest([messages.UserPromptPart(_sendable(conversation.prompt))])
    for exchange in conversation.exchanges:
        reply = exchange.reply
        # Some providers refuse an empty message.
        said = (
            reply.parts
            if reply.text or reply.proposals
            else [{"part_kind": "text", "content": "…"}]
        )
        parts = [_part.validate_python(part) for part in _sendable(said)]
        yield messages.ModelResponse(parts, model_name=reply.model, provider_name=reply.provider)
        results: list[messages.ModelRequestPart] = [
            messages.ToolReturnPart(each.tool, _sendable(exchange.results[each.id]), each.id)
            for each in reply.proposals
        ]
        remarks = [messages.UserPromptPart(_sendable(exchange.remark))] * bool(exchange.remark)
        yield messages.ModelRequest([*results, *remarks])


def _sendable(value: Json) -> Json:
    """A lone surrogate has no form in UTF-8."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _reply(response: messages.ModelResponse, taken: set[str], usage: Usage) -> Reply:
    parts, flaws = [], []
    for part in response.parts:
        if isinstance(part, messages.ToolCallPart):
            id = _unused(part.tool_call_id, taken)
            try:
                args = _arguments(part.args)
            except ValueError as error:
                args = {}
                text = f"Not run. The arguments are not a JSON object: {error}."
                flaws.append(Flaw("malformed", text, id))
            named: Any = {"tool_call_id": id, "tool_name": safe_name(part.tool_name), "args": args}
            part = replace(part, **named)
        if isinstance(part, KEPT_PARTS):
            parts.append(_part.dump_python(part, exclude_none=True))
    reason = _finish_reason(response)
    if reason in FILTERED:
        raise Permanent("the provider's content filter refused the request")
    if reason in TOO_LONG:
        flaws.append(Flaw("malformed", "Your reply was cut off at its length limit. Be briefer."))
    elif reason not in WHOLE:
        raise Transient(f"the model's reply may not be whole: it ended with {reason!r}")
    return Reply(response.model_name or "", response.provider_name, parts, usage, flaws)


def _finish_reason(response: messages.ModelResponse) -> str:
    """Why the reply ended. Some providers give no reason for a reply that is complete."""
    in_providers_words = (response.provider_details or {}).get("finish_reason")
    return str(response.finish_reason or in_providers_words or response.state).lower()


def _unused(given: str, taken: set[str]) -> str:
    """Models repeat ids, and providers then refuse the conversation."""
    id, number = safe_name(given), len(taken)
    while id in taken:
        number += 1
        id = f"call_{number}"
    taken.add(id)
    return id


def _arguments(given: str | Mapping[str, Any] | None) -> dict[str, Json]:
    args = parse_json(given.strip() or "{}") if isinstance(given, str) else given or {}
    if not isinstance(args, dict):
        raise ValueError("they are another kind of value")
    stored: dict[str, Json] = storable(args)
    return stored


def _usage(response: messages.ModelResponse, price: tuple[Decimal, Decimal] | None) -> Usage:
    read, written = response.usage.input_tokens, response.usage.output_tokens
    if price and read:
        return Usage(read, written, (read * price[0] + written * price[1]) / MILLION)
    with suppress(LookupError, ValueError):
        return Usage(read, written, response.cost().total_price)
    return Usage(read, written, unpriced=1)
