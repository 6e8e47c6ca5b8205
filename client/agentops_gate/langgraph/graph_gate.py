"""`GraphGate`, which interrupts a graph while a call waits, and resumes it afterwards.

LangGraph resumes a node by running it again from its start. So each call gets a key that is the
same in every run of its node, and the server answers a repeat with the first outcome.
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import StateSnapshot, interrupt

from agentops_gate import protocol
from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import Undecided
from agentops_gate.gate import Gate
from agentops_gate.langgraph.middleware import GateMiddleware
from agentops_gate.protocol import Flow

Graph = Pregel[Any, Any, Any, Any]

# When several calls wait, they are polled one after another, each for this long.
POLL_EACH_SECONDS = 1
MAX_NODES_REMEMBERED = 10_000

# How often each run of a node has made each call, by the id of the run's ExecutionInfo. That object
# is kept too, so that its id is not used again. A context variable would not reach its threads.
_call_counts: dict[int, tuple[ExecutionInfo, Counter[str]]] = {}
_call_counts_lock = threading.Lock()


class GraphGate(Gate):
    """A gate for graphs. A node that runs again, in any process, finds its earlier calls."""

    def middleware(self, *, skip: Collection[str] = ()) -> GateMiddleware:
        """Return a middleware that gates every tool of an agent, except those named in `skip`."""
        return GateMiddleware(self, {skip} if isinstance(skip, str) else set(skip))

    def resume(self, graph: Graph, config: RunnableConfig, **options: Any) -> Any:
        """Continue a paused graph as its calls are decided. The options are those of `invoke`."""
        give_up_at = protocol.deadline_after(self.wait)
        state = graph.get_state(config)
        output, has_work_left = state.values, _was_cut_short(state)
        while (ids := _waiting_call_ids(state)) or has_work_left:
            self.transport.drive(_wait_for_any(ids, give_up_at))
            output = graph.invoke(None, config, **options)
            state, has_work_left = graph.get_state(config), False
        return output

    async def aresume(self, graph: Graph, config: RunnableConfig, **options: Any) -> Any:
        """Do the same as `resume`, for an async graph."""
        give_up_at = protocol.deadline_after(self.wait)
        state = await graph.aget_state(config)
        output, has_work_left = state.values, _was_cut_short(state)
        while (ids := _waiting_call_ids(state)) or has_work_left:
            await self.transport.adrive(_wait_for_any(ids, give_up_at))
            output = await graph.ainvoke(None, config, **options)
            state, has_work_left = await graph.aget_state(config), False
        return output

    def _with_framework_context(self, proposal: Proposal) -> Proposal:
        if (node := _current_node()) is None:
            return proposal
        thread = {"conversation": str(node.thread_id)[:200]} if node.thread_id else {}
        key = proposal.key or _key_within(node, proposal)
        return replace(proposal, key=key, context=proposal.context | thread)

    def _pause(self, call: Call) -> None:
        """Interrupt the graph, if it has a checkpointer from which it can be resumed."""
        is_resumable = _current_node() and get_config()["configurable"].get("__pregel_checkpointer")
        # Whatever value it is resumed with, only the console's answer counts.
        while is_resumable and call.status != "queued":
            interrupt({"agentops": call.model_dump(include={"id", "tool", "status", "url"})})


def _current_node() -> ExecutionInfo | None:
    with suppress(RuntimeError, AttributeError):
        return get_runtime().execution_info
    return None


def _key_within(node: ExecutionInfo, proposal: Proposal) -> str:
    """Return a key for the call from its arguments, because parallel calls come in any order."""
    call = json.dumps([node.task_id, proposal.tool, proposal.args], sort_keys=True)
    with _call_counts_lock:
        # Taking it out and putting it back keeps the longest unused node first.
        _, counts = _call_counts.pop(id(node), (node, Counter[str]()))
        _call_counts[id(node)] = (node, counts)
        counts[call] += 1
        if len(_call_counts) > MAX_NODES_REMEMBERED:
            del _call_counts[next(iter(_call_counts))]
        return f"{call} {counts[call]}"


def _waiting_call_ids(state: StateSnapshot) -> list[str]:
    values = [pending.value for pending in state.interrupts]
    return [
        value["agentops"]["id"]
        for value in values
        if isinstance(value, dict) and "agentops" in value
    ]


def _was_cut_short(state: StateSnapshot) -> bool:
    """Return whether the graph has nodes left to run and no interrupt, as after a crash."""
    return bool(state.next) and not state.interrupts


def _wait_for_any(ids: list[str], give_up_at: float) -> Flow[None]:
    """Return once any of these calls has stopped waiting. Raises Undecided at the deadline."""
    while ids:
        for id in ids:
            seconds = give_up_at - time.monotonic()
            if len(ids) > 1:
                seconds = min(seconds, POLL_EACH_SECONDS)
            call = yield from protocol.poll(id, seconds)
            if not call.is_waiting:
                return
        if time.monotonic() >= give_up_at:
            raise Undecided(call)
