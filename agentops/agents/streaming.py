"""Asks a model for its reply as a stream, and passes its text on while it is being written.

Not every model or server can stream, and they show it in three ways. None costs a second reply:

- A model object has no code for it. It is asked for its whole reply.
- A server refuses `stream`. It is asked for its whole reply.
- A server ignores `stream`, and sends its whole reply. That reply is used.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2
from pydantic_ai import direct, exceptions, providers
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart
from pydantic_ai.models import Model, StreamedResponse, infer_model
from pydantic_ai.models.openai import OpenAIResponsesStreamedResponse, OpenAIStreamedResponse

from agentops.sdk.errors import Transient
from agentops.sdk.replies import join_texts

# The providers whose names may stand for any server that speaks OpenAI's protocols.
OPENAI_COMPATIBLE = ("openai", "openai-chat", "ollama", "vllm")
# Not "upstream", which many a proxy has in its errors.
NAMES_STREAMING = re.compile(r"\bstream", re.IGNORECASE)
# The whole text so far is passed on each time, so a long one is passed on less often.
MIN_PAUSE_SECONDS = 0.1
MAX_CHARS_A_SECOND = 50_000

_unread_response: ContextVar[httpx2.Response | None] = ContextVar("unread", default=None)


class _CameWhole(BaseException):
    """A server has ignored `stream`. OpenAI's client would take an Exception for an outage."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


class _Client(httpx2.AsyncClient):
    """Keeps a whole reply that came in place of a stream, as the answer to the plain request."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if unread := _unread_response.get():
            return unread
        response = await super().send(request, **options)
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        if options.get("stream") and response.is_success and is_json:
            await response.aread()
            raise _CameWhole(response)
        return response


@cache
def model_by_name(name: str) -> Model:
    """Return the pydantic-ai model that has this name."""
    if name.partition(":")[0] not in OPENAI_COMPATIBLE:
        return infer_model(name)
    # The attempt's own timeout bounds a request, and the worker's threads bound the connections.
    client = _Client(timeout=httpx2.Timeout(None, connect=5), limits=httpx2.Limits())
    provider_class: Any = providers.infer_provider_class(name.partition(":")[0])
    return infer_model(name, lambda _: provider_class(http_client=client))


async def request(
    model: Model, sent: list[ModelMessage], on_text: Callable[[str], None], **options: Any
) -> ModelResponse:
    """Return the model's response. `on_text` gets its text so far, in a thread that may block."""
    async with AsyncExitStack() as stack:
        try:
            opening = direct.model_request_stream(model, sent, **options)
            stream = await stack.enter_async_context(opening)
        except _CameWhole as whole:
            _unread_response.set(whole.response)
        except Exception as error:
            if not _is_about_streaming(error):
                raise
        else:
            return await _read(stream, on_text)
    return await direct.model_request(model, sent, **options)


def _is_about_streaming(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelHTTPError):
        return error.status_code != 429 and bool(NAMES_STREAMING.search(str(error.body)))
    # A FunctionModel asserts that it has a function to stream with.
    return isinstance(error, NotImplementedError | AssertionError)


async def _read(stream: StreamedResponse, on_text: Callable[[str], None]) -> ModelResponse:
    passing_on = asyncio.create_task(_keep_passing_on(stream, on_text))
    try:
        async for _ in stream:
            pass
        response = stream.get()
        if not _has_ended(stream, response):
            raise Transient("the model's reply may not be whole: its stream had no proper end")
    except Exception:
        # So that what it had said is there to be withdrawn, however soon it broke off.
        if text := _text_of(stream):
            await asyncio.to_thread(on_text, text)
        raise
    finally:
        passing_on.cancel()
    return response


def _has_ended(stream: StreamedResponse, response: ModelResponse) -> bool:
    """Whether the provider has said that the reply is over. pydantic-ai often just assumes so."""
    reason = (response.provider_details or {}).get("finish_reason")
    if isinstance(stream, OpenAIStreamedResponse):
        # Some servers give no reason, but the count of tokens too comes only at the end.
        return bool(reason or response.finish_reason != "stop" or response.usage.total_tokens)
    if isinstance(stream, OpenAIResponsesStreamedResponse):
        return bool(reason or response.finish_reason)
    return response.state == "complete"


async def _keep_passing_on(stream: StreamedResponse, on_text: Callable[[str], None]) -> None:
    passed_on = ""
    while True:
        await asyncio.sleep(max(MIN_PAUSE_SECONDS, len(passed_on) / MAX_CHARS_A_SECOND))
        if (text := _text_of(stream)) != passed_on:
            await asyncio.to_thread(on_text, passed_on := text)


def _text_of(stream: StreamedResponse) -> str:
    return join_texts(part.content for part in stream.get().parts if isinstance(part, TextPart))
