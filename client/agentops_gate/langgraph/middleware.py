"""The LangChain middleware that puts each tool call through the gate.

1. The call's arguments are validated as the tool would, and the call is proposed.
2. Once it may run, LangChain's own handler runs it with the approved arguments.
3. The model gets the result with the reviewers' remarks, or an error message if it did not run.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic import BaseModel, create_model

from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import NotDone, Refused
from agentops_gate.gate import Gate
from agentops_gate.langgraph import tool_results
from agentops_gate.langgraph.tool_run import ToolRun, require_no_generator
from agentops_gate.protocol import Outcome


class ErrorMessage(Exception):
    """LangChain has made a message of the tool's error."""


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates an agent's tools. Its two methods also fit a ToolNode's arguments of the same names."""

    def __init__(self, gate: Gate, skip: set[str]) -> None:
        self.gate = gate
        self.skip = skip

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        """Put one tool call through the gate, and return the message or Command for the graph."""

        def execute(call: Call) -> Any:
            run = ToolRun()
            with run.detecting_not_done():
                return _raise_if_error(handler(run.watch(_as_approved(request, call))))

        if request.tool_call["name"] in self.skip:
            return handler(request)
        try:
            return _result_with_remarks(
                request, self.gate.call(_proposal(request), execute, tool_results.to_json)
            )
        except (Refused, NotDone, ErrorMessage) as error:
            return tool_results.tool_message(request.tool_call, str(error), status="error")

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        """Do the same as `wrap_tool_call`, for an async graph."""

        async def execute(call: Call) -> Any:
            run = ToolRun()
            with run.detecting_not_done():
                return _raise_if_error(await handler(run.watch(_as_approved(request, call))))

        if request.tool_call["name"] in self.skip:
            return await handler(request)
        try:
            outcome = await self.gate.acall(_proposal(request), execute, tool_results.to_json)
        except (Refused, NotDone, ErrorMessage) as error:
            return tool_results.tool_message(request.tool_call, str(error), status="error")
        return _result_with_remarks(request, outcome)


def _proposal(request: ToolCallRequest) -> Proposal:
    call, reply = request.tool_call, _reply_that_made(request)
    node = request.runtime.execution_info
    key = None
    # The key comes from the model's message, which an update of the graph's state does not change.
    if reply and reply.id and node and node.thread_id:
        key = json.dumps(
            [node.thread_id, reply.id, call["id"], call["args"]], sort_keys=True, default=str
        )
    because = {"because": reply.text} if reply else {}
    return Proposal(call["name"], _validated_args(request, call["args"]), key, because)


def _reply_that_made(request: ToolCallRequest) -> AIMessage | None:
    """Return the model's message that has this call, if the graph's state has it."""
    state = request.state
    if isinstance(state, dict):
        messages = state.get("messages", [])
    else:
        messages = getattr(state, "messages", [])
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            call_ids = [call["id"] for call in message.tool_calls]
            if request.tool_call["id"] in call_ids:
                return message
    return None


def _validated_args(request: ToolCallRequest, args: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as the tool will get them. Raises NotDone if it could not run."""
    if request.tool is None:
        raise NotDone(f"There is no tool {request.tool_call['name']}.")
    require_no_generator(request.tool)
    full_schema, offered_schema = request.tool.args_schema, request.tool.tool_call_schema
    if not (isinstance(full_schema, type) and issubclass(full_schema, BaseModel)):
        return args
    # LangChain fills these in later. The model is not offered them.
    injected = full_schema.model_fields.keys() - getattr(offered_schema, "model_fields", {}).keys()
    made_optional: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    try:
        valid = create_model(
            full_schema.__name__, __base__=full_schema, **made_optional
        ).model_validate(args)
    except ValueError as error:
        raise NotDone(f"The arguments do not fit: {error}") from None
    # A default that is made afresh would differ when the node runs again.
    varying = {name for name, field in full_schema.model_fields.items() if field.default_factory}
    hidden = injected | (varying - valid.model_fields_set)
    return valid.model_dump(mode="json", by_alias=True, exclude=hidden)


def _as_approved(request: ToolCallRequest, call: Call) -> ToolCallRequest:
    """Return the request with a reviewer's edit in it."""
    if not call.edited:
        return request
    if _validated_args(request, call.args) != call.args:
        raise NotDone("The tool's validators would change the arguments that were approved.")
    return request.override(tool_call={**request.tool_call, "args": call.args})


def _raise_if_error(result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.status == "error":
        raise ErrorMessage(result.text)
    return result


def _result_with_remarks(request: ToolCallRequest, outcome: Outcome) -> Any:
    result = outcome.value
    if outcome.is_repeat:
        result = tool_results.from_json(request.tool_call, outcome.value)
    remarks = "\n".join(outcome.call.remarks)
    if remarks and isinstance(result, ToolMessage):
        if isinstance(result.content, str):
            result.content = f"{remarks}\n{result.content}"
        else:
            result.content = [remarks, *result.content]
    return result
