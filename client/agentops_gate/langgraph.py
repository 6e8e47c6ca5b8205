"""For LangGraph and LangChain. A call that has to wait interrupts its graph."""

import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import StateSnapshot, interrupt
from pydantic import BaseModel

from agentops_gate import protocol
from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import NotDone, Refused, Undecided
from agentops_gate.gate import Gate
from agentops_gate.protocol import Outcome, Steps

# With several calls waiting, each is listened to in turn for this long.
TURN_SECONDS = 1

_made: ContextVar[tuple[ExecutionInfo, Counter[str]] | None] = ContextVar("made", default=None)


class GraphGate(Gate):
    """A node that runs again, in any process, comes back to the calls that it made before."""

    def middleware(self, *, skip: tuple[str, ...] | list[str] = ()) -> "GateMiddleware":
        return GateMiddleware(self, set(skip))

    def resume(self, graph: Pregel[Any, Any, Any, Any], config: RunnableConfig) -> Any:
        """Run a paused graph on as its calls are decided, until none waits. Returns its state."""
        give_up_at, state = protocol.deadline_of(self.wait), graph.get_state(config)
        output = state.values
        while ids := _waiting(state):
            self.transport.drive(_until_one_moves(ids, give_up_at))
            output, state = graph.invoke(None, config), graph.get_state(config)
        return output

    async def aresume(self, graph: Pregel[Any, Any, Any, Any], config: RunnableConfig) -> Any:
        give_up_at, state = protocol.deadline_of(self.wait), await graph.aget_state(config)
        output = state.values
        while ids := _waiting(state):
            await self.transport.adrive(_until_one_moves(ids, give_up_at))
            output, state = await graph.ainvoke(None, config), await graph.aget_state(config)
        return output

    def _place(self, proposal: Proposal) -> Proposal:
        if (node := _node()) is None:
            return proposal
        made = _made.get()
        if made is None or made[0] is not node:
            _made.set(made := (node, Counter()))
        # Without the arguments. If they differ in a second run, the server refuses the key.
        call = f"{node.task_id} {proposal.tool} {proposal.context.get('id', '')}"
        made[1][call] += 1
        context = {name: value for name, value in proposal.context.items() if name != "id"}
        context |= {"conversation": str(node.thread_id)[:200]} if node.thread_id else {}
        return replace(proposal, key=proposal.key or f"{call} {made[1][call]}", context=context)

    def _pause(self, call: Call) -> None:
        is_resumable = (node := _node()) is not None and node.thread_id is not None
        # Whatever value it is resumed with, only the console's answer counts.
        while is_resumable and call.status != "queued":
            interrupt({"agentops": call.model_dump(include={"id", "tool", "status", "url"})})


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Its two methods also fit a ToolNode's arguments of the same names."""

    def __init__(self, gate: GraphGate, skip: set[str]) -> None:
        self.gate, self.skip = gate, skip

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        if request.tool_call["name"] in self.skip:
            return handler(request)
        try:
            proposal = _proposal(request)
            outcome = self.gate.call(
                proposal, lambda c: _raising(handler(_as_approved(request, c))), _content
            )
        except (Refused, NotDone, ErrorMessage) as error:
            return _error(request, error)
        return _answer(request, outcome)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        async def execute(call: Call) -> Any:
            return _raising(await handler(_as_approved(request, call)))

        if request.tool_call["name"] in self.skip:
            return await handler(request)
        try:
            outcome = await self.gate.acall(_proposal(request), execute, _content)
        except (Refused, NotDone, ErrorMessage) as error:
            return _error(request, error)
        return _answer(request, outcome)


class ErrorMessage(Exception):
    """LangChain has made a message of the tool's error."""


def _node() -> ExecutionInfo | None:
    with suppress(RuntimeError, AttributeError):
        return get_runtime().execution_info
    return None


def _waiting(state: StateSnapshot) -> list[str]:
    values = (each.value for each in state.interrupts)
    return [v["agentops"]["id"] for v in values if isinstance(v, dict) and "agentops" in v]


def _until_one_moves(ids: list[str], give_up_at: float) -> Steps[None]:
    while True:
        for id in ids:
            left = give_up_at - time.monotonic()
            call = yield from protocol.poll(id, min(left, TURN_SECONDS) if ids[1:] else left)
            if not call.is_waiting:
                return
        if time.monotonic() >= give_up_at:
            raise Undecided(call)


def _proposal(request: ToolCallRequest) -> Proposal:
    call, state = request.tool_call, request.state
    messages = state.get("messages", []) if isinstance(state, dict) else []
    said = next((each.text for each in reversed(messages) if isinstance(each, AIMessage)), "")
    # With the arguments, because a model may give two calls one id.
    id = json.dumps([call["id"], call["args"]], sort_keys=True, default=repr)
    return Proposal(
        call["name"], _validated(request, call["args"]), None, {"because": said, "id": id}
    )


def _validated(request: ToolCallRequest, args: dict[str, Any]) -> dict[str, Any]:
    """With its defaults. Nobody is asked about a call that could not run."""
    if request.tool is None:
        raise NotDone(f"There is no tool {request.tool_call['name']}.")
    schema = request.tool.tool_call_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel) and schema.model_fields):
        return args
    try:
        valid = schema.model_validate(args)
    except ValueError as error:
        raise NotDone(f"The arguments do not fit: {error}") from None
    # A default that is made afresh would differ when the node runs again.
    varying = {name for name, field in schema.model_fields.items() if field.default_factory}
    return valid.model_dump(mode="json", by_alias=True, exclude=varying - valid.model_fields_set)


def _as_approved(request: ToolCallRequest, call: Call) -> ToolCallRequest:
    args = _validated(request, call.args) if call.edited else request.tool_call["args"]
    return request.override(tool_call={**request.tool_call, "args": args})


def _raising(answer: Any) -> Any:
    if isinstance(answer, ToolMessage) and answer.status == "error":
        raise ErrorMessage(answer.text)
    return answer


def _content(answer: Any) -> Any:
    return answer.content if isinstance(answer, ToolMessage) else repr(answer)


def _answer(request: ToolCallRequest, outcome: Outcome) -> Any:
    answer = outcome.value
    if outcome.is_repeat:
        answer = _message(request, answer if isinstance(answer, str | list) else json.dumps(answer))
    if isinstance(answer, ToolMessage) and (remarks := "\n".join(outcome.call.remarks)):
        content = answer.content
        answer.content = (
            f"{remarks}\n{content}" if isinstance(content, str) else [remarks, *content]
        )
    return answer


def _error(request: ToolCallRequest, error: Exception) -> ToolMessage:
    return _message(request, str(error), status="error")


def _message(request: ToolCallRequest, content: Any, **more: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **more)
