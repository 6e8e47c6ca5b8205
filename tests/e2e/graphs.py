"""Graphs as people build them by hand."""

import asyncio
from decimal import Decimal
from uuid import uuid4

from agentops_gate.langgraph import GraphGate
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, RetryPolicy

from tests.driving import raising


class State(MessagesState):
    cart: list


def of_one_node(node, **options):
    graph = StateGraph(State, context_schema=dict).add_node("node", node, **options)
    return graph.set_entry_point("node").compile(InMemorySaver())


class Graphs:
    an_approval = Command(resume="approve")

    def __init__(self, site):
        self.gate = GraphGate(site.url, site.agent.token, wait=60)
        self.config = {"configurable": {"thread_id": uuid4().hex}}

    def refunding(self, *amounts):
        """All but the last at once."""
        made = []

        @self.gate.tool
        async def issue_refund(amount: Decimal) -> Decimal:
            made.append(amount)
            return amount

        async def node(state):
            first = await asyncio.gather(*(issue_refund(Decimal(n)) for n in amounts[:-1]))
            return {"cart": [*first, await issue_refund(Decimal(amounts[-1]))]}

        return of_one_node(node), made

    def shopping(self):
        made = []

        @tool(description="Fill the cart.")
        def get_cart(runtime: ToolRuntime[dict]):
            made.append("cart")
            said = ToolMessage("filled", tool_call_id=runtime.tool_call_id)
            return Command(update={"cart": ["tea"], "messages": [said]})

        @tool(description="A receipt.", response_format="content_and_artifact")
        def get_receipt():
            made.append("receipt")
            return "printed", {"pages": 2}

        @tool(description="Refund.")
        def issue_refund(amount: int, runtime: ToolRuntime[dict], order: str = "A-1"):
            made.append(f"refund for {runtime.context['user']}")

        calls = {get_cart.name: {}, get_receipt.name: {}, issue_refund.name: {"amount": 45}}
        asked = AIMessage(
            "", tool_calls=[{"name": n, "args": a, "id": n} for n, a in calls.items()]
        )
        wrap = self.gate.middleware().wrap_tool_call
        return (
            of_one_node(ToolNode([get_cart, get_receipt, issue_refund], wrap_tool_call=wrap)),
            asked,
            made,
        )

    def calling(self, function, wrappers=("wrap_tool_call",), **options):
        """A graph of one ToolNode, and the input that makes it call the function once."""
        middleware, called = self.gate.middleware(), tool(function, description="A tool.")
        node = ToolNode(
            [called], **{name: getattr(middleware, name) for name in wrappers}, **options
        )
        asked = AIMessage("", tool_calls=[{"name": called.name, "args": {"amount": 5}, "id": "1"}])
        return of_one_node(node), {"messages": [asked]}

    def flaky(self):
        fail = raising(ConnectionError())
        get_cart = self.gate.tool(name="get_cart")(lambda: fail() or ["tea"])
        retry = RetryPolicy(initial_interval=0, jitter=False)
        return of_one_node(lambda state: {"cart": get_cart()}, retry_policy=retry)
