"""Asks an AgentOps server before a tool runs, and tells it what came of the call."""

from agentops_gate.calls import Call, GoAhead, current_go_ahead
from agentops_gate.errors import GateError, NotDone, Refused, Undecided, Unreachable
from agentops_gate.gate import Gate

__all__ = [
    "Call",
    "Gate",
    "GateError",
    "GoAhead",
    "NotDone",
    "Refused",
    "Undecided",
    "Unreachable",
    "current_go_ahead",
]
