"""Runs a LangChain tool once it has the go-ahead, and notes whether its function began.

LangChain checks and injects arguments before it calls the function, and may turn any error into a
message. An error is reported as an unknown outcome only if the function may have done something.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentops_gate.errors import NotDone
from agentops_gate.event_loop import EventLoop
from agentops_gate.functions import yields

# For the async tools of a sync graph, whose caller may be blocking an event loop of its own.
_event_loop = EventLoop("agentops-gate")


def _functions_of(tool: BaseTool | None) -> tuple[Any, Any]:
    """Return a tool's sync and async function. A tool with a class of its own shows neither."""
    if isinstance(tool, StructuredTool | Tool) and type(tool) in (StructuredTool, Tool):
        return tool.func, tool.coroutine
    return None, None


def require_no_generator(tool: BaseTool) -> None:
    """Raise NotDone if the tool's function is a generator."""
    if any(yields(function) for function in _functions_of(tool)):
        raise NotDone(f"{tool.name} yields, and LangChain would never run its code.")


class ToolRun:
    """One run of a tool."""

    def __init__(self) -> None:
        self._may_have_begun = False
        self._not_done: NotDone | None = None

    def watch(self, request: ToolCallRequest) -> ToolCallRequest:
        """Return the request with a copy of its tool, which notes when its function begins."""
        func, coroutine = _functions_of(request.tool)
        if request.tool is None or not (func or coroutine):
            self._may_have_begun = True
            return request

        @wraps(func or coroutine)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._inside_function():
                value = (func or coroutine)(*args, **kwargs)
                return _event_loop.run(value) if inspect.iscoroutine(value) else value

        @wraps(coroutine or func)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            with self._inside_function():
                return await coroutine(*args, **kwargs)

        functions = {"func": call, "coroutine": acall if coroutine else None}
        return request.override(tool=request.tool.model_copy(update=functions))

    @contextmanager
    def detecting_not_done(self) -> Iterator[None]:
        """Turn an error into NotDone if it is certain that nothing happened."""
        try:
            yield
        except Exception as error:
            if self._not_done:
                raise self._not_done from None
            if not (self._may_have_begun or isinstance(error, NotDone)):
                raise NotDone(f"The tool was not called: {error}") from error
            raise

    @contextmanager
    def _inside_function(self) -> Iterator[None]:
        # A handler may try the function again, and then a NotDone covers only the last try.
        is_first_try = not self._may_have_begun
        self._may_have_begun, self._not_done = True, None
        try:
            yield
        except NotDone as error:
            self._not_done = error if is_first_try else None
            raise
