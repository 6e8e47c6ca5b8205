"""Sends one request to a model through pydantic-ai, and turns the response into a `Reply`.

1. The conversation and the offered tools are put into pydantic-ai's form.
2. The request is sent, usually by `streaming`. A failure becomes one of the engine's own errors.
3. The calls in the response get distinct ids, safe names and parsed arguments.
4. A response that was cut off is marked as flawed, and one that broke off raises an error.

Importing pydantic-ai takes seconds, so import this module only where it is used.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentops.agents import io_loop, streaming
from agentops.agents.conversation import TURNS_LEFT_OUT, History, RequestToModel, Turn
from agentops.agents.offered_tools import OfferedTool, safe_name
from agentops.agents.stop_conditions import Price
from agentops.sdk.errors import Permanent, RateLimited, Transient
from agentops.sdk.http import client_errors
from agentops.sdk.replies import Flaw, Reply, Usage
from agentops.sdk.values import Json, parse_json, storable

STORED_PART_TYPES = (messages.TextPart, messages.ThinkingPart, messages.ToolCallPart)
MILLION = 1_000_000
# Why a reply ended, in pydantic-ai's words, and in those of providers that it does not translate.
COMPLETE = {"stop", "tool_call", "tool_calls", "tool_use", "stop_sequence", "complete", "completed"}
COMPLETE |= {"end", "end_turn", "eos", "eos_token", "finish_reason_unspecified"}
TOO_LONG = {"length", "max_tokens", "max_output_tokens", "model_length"}
FILTERED = {"content_filter", "content_filtered", "guardrail_intervened", "refusal", "sensitive"}
# Providers share no code for a request that is too long, so this goes by their messages.
OVER_THE_CONTEXT = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (model|number of)"
    r" (length|tokens)|too many (input )?tokens",
    re.IGNORECASE,
)
_part_adapter: TypeAdapter[Any] = TypeAdapter(messages.ModelResponsePart)


class TooLong(Exception):
    """The provider has refused the request as longer than its model can read."""


def resolve_model(model: Model | str) -> Model:
    """Return the pydantic-ai model. Raises Permanent for an unknown name or a missing key."""
    with _translate_errors():
        return streaming.model_by_name(model) if isinstance(model, str) else model


def send(
    model: Model,
    request: RequestToModel,
    history: History,
    timeout: float,
    price: Price | None,
    on_text: Callable[[str], None] | None,
) -> Reply:
    """Send the request with these earlier turns, and return the reply.

    Without a `price`, pydantic-ai looks one up. With `on_text`, the reply is streamed.
    Raises TooLong if the request might fit with fewer earlier turns.
    """
    conversation, tools = request.conversation, request.offered_tools
    instructions = [*request.instructions, TURNS_LEFT_OUT if history.left_out else ""]
    options: dict[str, Any] = {
        # Only the engine retries, because there each attempt is seen and recorded.
        "model_settings": {**request.model_settings, "max_retries": 0},
        "model_request_parameters": ModelRequestParameters(
            function_tools=[_tool_definition(name, tool) for name, tool in tools.items()],
            instruction_parts=[messages.InstructionPart(text) for text in instructions if text],
        ),
    }
    sent = _with_distinct_ids([m for t in conversation.turns(history) for m in _to_messages(t)])
    with _translate_errors():
        try:
            if on_text:
                response = io_loop.run(streaming.request(model, sent, on_text, **options), timeout)
            else:
                response = io_loop.run(direct.model_request(model, sent, **options), timeout)
        except exceptions.ModelHTTPError as error:
            if history.turns and _is_over_the_context(error):
                raise TooLong from None
            raise
    reply = _to_reply(response, conversation.call_ids(), _usage(response, price))
    return replace(reply, turns_left_out=history.left_out)


def _is_over_the_context(error: exceptions.ModelHTTPError) -> bool:
    is_about_length = error.status_code in (400, 422) and OVER_THE_CONTEXT.search(str(error.body))
    return error.status_code == 413 or bool(is_about_length)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise pydantic-ai's errors as Permanent, RateLimited or Transient."""
    try:
        yield
    except (exceptions.UserError, ImportError, exceptions.ContentFilterError) as error:
        raise Permanent(str(error)) from None
    except (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior) as error:
        status = getattr(error, "status_code", 500)
        wait = getattr(error, "retry_after", None) or client_errors.retry_after(error)
        is_out_of_quota = isinstance(error, exceptions.ModelQuotaExceededError)
        if client_errors.is_rate_limit(error) and not is_out_of_quota:
            raise RateLimited(str(error), retry_after=wait) from None
        if status >= 500 or status == 408:
            raise Transient(str(error), retry_after=wait) from None
        raise Permanent(str(error)) from None


def _tool_definition(name: str, tool: OfferedTool) -> ToolDefinition:
    # Strict mode would have the model fill in every optional argument.
    return ToolDefinition(
        name=name, description=tool.description, parameters_json_schema=tool.schema, strict=False
    )


def _with_distinct_ids(sent: list[messages.ModelMessage]) -> list[messages.ModelMessage]:
    """Rename a call whose id is in an earlier turn that its own request had left out."""
    used: set[str] = set()
    renamed: dict[str, str] = {}
    for part in (part for message in sent for part in message.parts):
        if isinstance(part, messages.ToolCallPart):
            renamed[part.tool_call_id] = _unused_call_id(part.tool_call_id, used)
            used.add(renamed[part.tool_call_id])
        if isinstance(part, messages.ToolCallPart | messages.ToolReturnPart):
            part.tool_call_id = renamed[part.tool_call_id]
    return sent


def _to_messages(turn: Turn) -> Iterator[messages.ModelMessage]:
    yield messages.ModelRequest([messages.UserPromptPart(_utf8_safe(turn.prompt))])
    for exchange in turn.exchanges:
        reply = exchange.reply
        stored_parts = reply.parts
        if not (reply.text or reply.proposals):
            # Some providers refuse an empty message.
            stored_parts = [{"part_kind": "text", "content": "…"}]
        parts = [_part_adapter.validate_python(part) for part in _utf8_safe(stored_parts)]
        yield messages.ModelResponse(parts, model_name=reply.model, provider_name=reply.provider)

        in_return: list[messages.ModelRequestPart] = [
            messages.ToolReturnPart(call.tool, _utf8_safe(exchange.results[call.id]), call.id)
            for call in reply.proposals
        ]
        if exchange.remark:
            in_return.append(messages.UserPromptPart(_utf8_safe(exchange.remark)))
        # Nothing comes in return for the answer of an earlier turn.
        if in_return:
            yield messages.ModelRequest(in_return)


def _utf8_safe(value: Json) -> Json:
    """Return the value with its lone surrogates replaced, because UTF-8 cannot encode them."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _to_reply(response: messages.ModelResponse, used_ids: set[str], usage: Usage) -> Reply:
    parts, flaws = [], []
    for part in response.parts:
        if isinstance(part, messages.ToolCallPart):
            id = _unused_call_id(part.tool_call_id, used_ids)
            used_ids.add(id)
            try:
                args = _parse_arguments(part.args)
            except ValueError as error:
                args = {}
                text = f"Not run. The arguments are not a JSON object: {error}."
                flaws.append(Flaw("malformed", text, id))
            tidied: Any = {"tool_call_id": id, "tool_name": safe_name(part.tool_name), "args": args}
            part = replace(part, **tidied)
        if isinstance(part, STORED_PART_TYPES):
            parts.append(_part_adapter.dump_python(part, exclude_none=True))
    reason = _finish_reason(response)
    if reason in FILTERED:
        raise Permanent("the provider's content filter refused the request")
    if reason in TOO_LONG:
        flaws.append(Flaw("malformed", "Your reply was cut off at its length limit. Be briefer."))
    elif reason not in COMPLETE:
        raise Transient(f"the model's reply may not be whole: it ended with {reason!r}")
    return Reply(response.model_name or "", response.provider_name, parts, usage, flaws)


def _finish_reason(response: messages.ModelResponse) -> str:
    """Return why the reply ended. Some providers give no reason for a reply that is complete."""
    in_providers_words = (response.provider_details or {}).get("finish_reason")
    return str(response.finish_reason or in_providers_words or response.state).lower()


def _unused_call_id(given: str, used_ids: set[str]) -> str:
    """Return the model's id for a call, or a new one if the conversation already has that id.

    Models do repeat ids, and providers then refuse the whole conversation.
    """
    id, number = safe_name(given), len(used_ids)
    while id in used_ids:
        number += 1
        id = f"call_{number}"
    return id


def _parse_arguments(given: str | Mapping[str, Any] | None) -> dict[str, Json]:
    """Return a call's arguments as a JSON object. Raises ValueError."""
    args = parse_json(given.strip() or "{}") if isinstance(given, str) else given or {}
    if not isinstance(args, dict):
        raise ValueError("they are another kind of value")
    stored: dict[str, Json] = storable(args)
    return stored


def _usage(response: messages.ModelResponse, price: Price | None) -> Usage:
    input_tokens, output_tokens = response.usage.input_tokens, response.usage.output_tokens
    if not input_tokens:
        # A provider that reports no tokens has not answered for free.
        return Usage(input_tokens, output_tokens, unpriced=1)
    if price:
        cost = (input_tokens * price.input + output_tokens * price.output) / MILLION
        return Usage(input_tokens, output_tokens, cost)
    with suppress(LookupError, ValueError):
        return Usage(input_tokens, output_tokens, response.cost().total_price)
    return Usage(input_tokens, output_tokens, unpriced=1)
