from agentops.guards.models.breaker import Breaker, Cause, Pace, Scope
from agentops.guards.models.halt import Halt
from agentops.guards.models.hold import Hold
from agentops.guards.models.policy import PolicyVersion
from agentops.guards.models.use import Use, UseOutcome

__all__ = [
    "Breaker",
    "Cause",
    "Halt",
    "Hold",
    "Pace",
    "PolicyVersion",
    "Scope",
    "Use",
    "UseOutcome",
]
