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
from agentops_gate.protocol import Steps

Graph = Pregel[Any, Any, Any, Any]

# With several calls waiting, each is listened to in turn for this long.
TURN_SECONDS = 1
MAX_NODES_REMEMBERED = 10_000

# The calls of each run of a node. Not in a context variable, which its threads would not share.
_made: dict[int, tuple[ExecutionInfo, Counter[str]]] = {}
_counting = threading.Lock()


class GraphGate(Gate):
    """A node that runs again, in any process, comes back to the calls that it made before."""

    def middleware(self, *, skip: Collection[str] = ()) -> GateMiddleware:
        return GateMiddleware(self, {skip} if isinstance(skip, str) else set(skip))

    def resume(self, graph: Graph, config: RunnableConfig, **options: Any) -> Any:
        """Run a paused graph on as its calls are decided. The options are those of `invoke`."""
        give_up_at, state = protocol.deadline_of(self.wait), graph.get_state(config)
        output, is_cut_short = state.values, state.next and not state.interrupts
        while (ids := _waiting(state)) or is_cut_short:
            self.transport.drive(_until_one_moves(ids, give_up_at))
            output = graph.invoke(None, config, **options)
            state, is_cut_short = graph.get_state(config), False
        return output

    async def aresume(self, graph: Graph, config: RunnableConfig, **options: Any) -> Any:
        give_up_at, state = protocol.deadline_of(self.wait), await graph.aget_state(config)
        output, is_cut_short = state.values, state.next and not state.interrupts
        while (ids := _waiting(state)) or is_cut_short:
            await self.transport.adrive(_until_one_moves(ids, give_up_at))
            output = await graph.ainvoke(None, config, **options)
            state, is_cut_short = await graph.aget_state(config), False
        return output

    def _place(self, proposal: Proposal) -> Proposal:
        if (node := _node()) is None:
            return proposal
        thread = {"conversation": str(node.thread_id)[:200]} if node.thread_id else {}
        key = proposal.key or _key_within(node, proposal)
        return replace(proposal, key=key, context=proposal.context | thread)

    def _pause(self, call: Call) -> None:
        is_resumable = _node() and get_config()["configurable"].get("__pregel_checkpointer")
        # Whatever value it is resumed with, only the console's answer counts.
        while is_resumable and call.status != "queued":
            interrupt({"agentops": call.model_dump(include={"id", "tool", "status", "url"})})


def _node() -> ExecutionInfo | None:
    with suppress(RuntimeError, AttributeError):
        return get_runtime().execution_info
    return None


def _key_within(node: ExecutionInfo, proposal: Proposal) -> str:
    """By its arguments, because calls that are made at once come in any order."""
    call = json.dumps([node.task_id, proposal.tool, proposal.args], sort_keys=True)
    with _counting:
        _, counts = _made[id(node)] = _made.pop(id(node), (node, Counter[str]()))
        counts[call] += 1
        if len(_made) > MAX_NODES_REMEMBERED:
            del _made[next(iter(_made))]
        return f"{call} {counts[call]}"


def _waiting(state: StateSnapshot) -> list[str]:
    values = (each.value for each in state.interrupts)
    return [v["agentops"]["id"] for v in values if isinstance(v, dict) and "agentops" in v]


def _until_one_moves(ids: list[str], give_up_at: float) -> Steps[None]:
    while ids:
        for id in ids:
            left = give_up_at - time.monotonic()
            call = yield from protocol.poll(id, min(left, TURN_SECONDS) if ids[1:] else left)
            if not call.is_waiting:
                return
        if time.monotonic() >= give_up_at:
            raise Undecided(call)
