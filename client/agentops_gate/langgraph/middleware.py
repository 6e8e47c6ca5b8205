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
from agentops_gate.langgraph import answers
from agentops_gate.langgraph.running import ToolRun, require_no_generator
from agentops_gate.protocol import Outcome


class ErrorMessage(Exception):
    """LangChain has made a message of the tool's error."""


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Its two methods also fit a ToolNode's arguments of the same names."""

    def __init__(self, gate: Gate, skip: set[str]) -> None:
        self.gate, self.skip = gate, skip

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        def execute(call: Call) -> Any:
            run = ToolRun()
            with run.explaining():
                return _raising(handler(run.watched(_as_approved(request, call))))

        if request.tool_call["name"] in self.skip:
            return handler(request)
        try:
            return _answer(request, self.gate.call(_proposal(request), execute, answers.stored))
        except (Refused, NotDone, ErrorMessage) as error:
            return answers.message(request.tool_call, str(error), status="error")

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        async def execute(call: Call) -> Any:
            run = ToolRun()
            with run.explaining():
                return _raising(await handler(run.watched(_as_approved(request, call))))

        if request.tool_call["name"] in self.skip:
            return await handler(request)
        try:
            outcome = await self.gate.acall(_proposal(request), execute, answers.stored)
        except (Refused, NotDone, ErrorMessage) as error:
            return answers.message(request.tool_call, str(error), status="error")
        return _answer(request, outcome)


def _proposal(request: ToolCallRequest) -> Proposal:
    call, state = request.tool_call, request.state
    messages = (
        state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", [])
    )
    replies = (each for each in reversed(messages) if isinstance(each, AIMessage))
    reply = next((r for r in replies if any(c["id"] == call["id"] for c in r.tool_calls)), None)
    node, key = request.runtime.execution_info, None
    # By the model's message, which stays the same when the graph's state is updated.
    if reply and reply.id and node and node.thread_id:
        key = json.dumps(
            [node.thread_id, reply.id, call["id"], call["args"]], sort_keys=True, default=str
        )
    because = {"because": reply.text} if reply else {}
    return Proposal(call["name"], _validated(request, call["args"]), key, because)


def _validated(request: ToolCallRequest, args: dict[str, Any]) -> dict[str, Any]:
    """As the tool will get them. Nobody is asked about a call that could not run."""
    if request.tool is None:
        raise NotDone(f"There is no tool {request.tool_call['name']}.")
    require_no_generator(request.tool)
    whole, offered = request.tool.args_schema, request.tool.tool_call_schema
    if not (isinstance(whole, type) and issubclass(whole, BaseModel)):
        return args
    injected = whole.model_fields.keys() - getattr(offered, "model_fields", {}).keys()
    left_open: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    try:
        valid = create_model(whole.__name__, __base__=whole, **left_open).model_validate(args)
    except ValueError as error:
        raise NotDone(f"The arguments do not fit: {error}") from None
    # A default that is made afresh would differ when the node runs again.
    varying = {name for name, field in whole.model_fields.items() if field.default_factory}
    hidden = injected | (varying - valid.model_fields_set)
    return valid.model_dump(mode="json", by_alias=True, exclude=hidden)


def _as_approved(request: ToolCallRequest, call: Call) -> ToolCallRequest:
    if not call.edited:
        return request
    if _validated(request, call.args) != call.args:
        raise NotDone("The tool's validators would change the arguments that were approved.")
    return request.override(tool_call={**request.tool_call, "args": call.args})


def _raising(answer: Any) -> Any:
    if isinstance(answer, ToolMessage) and answer.status == "error":
        raise ErrorMessage(answer.text)
    return answer


def _answer(request: ToolCallRequest, outcome: Outcome) -> Any:
    answer = (
        answers.restored(request.tool_call, outcome.value) if outcome.is_repeat else outcome.value
    )
    if isinstance(answer, ToolMessage) and (remarks := "\n".join(outcome.call.remarks)):
        content = answer.content
        answer.content = (
            f"{remarks}\n{content}" if isinstance(content, str) else [remarks, *content]
        )
    return answer
