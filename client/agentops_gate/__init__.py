"""Asks an AgentOps server before a tool runs, and reports what came of the call.

- `gate` has `Gate`, whose decorator wraps a function. `functions` converts its arguments.
- `protocol` decides which requests to send for one call, and `transport` sends them.
- `calls` and `errors` have the types that a caller sees.
- `langgraph` and `openai` fit the gate into those frameworks.
"""

from agentops_gate.calls import Call, GoAhead, current_go_ahead
from agentops_gate.errors import (
    AuthExpired,
    GateError,
    NotDone,
    Permanent,
    RateLimited,
    Refused,
    Transient,
    Undecided,
    Unreachable,
)
from agentops_gate.gate import Gate

__all__ = [
    "AuthExpired",
    "Call",
    "Gate",
    "GateError",
    "GoAhead",
    "NotDone",
    "Permanent",
    "RateLimited",
    "Refused",
    "Transient",
    "Undecided",
    "Unreachable",
    "current_go_ahead",
]
