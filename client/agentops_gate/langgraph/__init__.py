"""Gates the tools of LangGraph and LangChain. A call that has to wait interrupts its graph."""

from agentops_gate.langgraph.graph_gate import GraphGate
from agentops_gate.langgraph.middleware import GateMiddleware

__all__ = ["GateMiddleware", "GraphGate"]
