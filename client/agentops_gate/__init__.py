"""Asks an AgentOps server before a tool runs, and reports what came of the call.

- `gate` has `Gate`, whose decorator wraps a function. `functions` converts its arguments.
- `protocol` decides which requests to send for one call, and `transport` sends them.
- `tasks` follows a task and acts on it, with the requests of `task_protocol`.
- `hosting` runs tools for the server, `hosted_functions` declares them, and `django` fits both into
  a Django project. `tracing` joins their spans to a task's trace.
- `event_loop` runs an async tool for a sync caller.
- `calls` and `errors` have the types that a caller sees.
- `langgraph` and `openai` fit the gate into those frameworks.
- `cli` is the command `agentops-gate`, and `hooks` fits the gate into coding agents.

The public names are imported on first use. A hook starts anew for every call of a coding agent, and
has no time to load httpx and pydantic.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
    from agentops_gate.hosting import Host
    from agentops_gate.tasks import AsyncTask, Task

__all__ = [
    "AsyncTask",
    "AuthExpired",
    "Call",
    "Gate",
    "GateError",
    "GoAhead",
    "Host",
    "NotDone",
    "Permanent",
    "RateLimited",
    "Refused",
    "Task",
    "Transient",
    "Undecided",
    "Unreachable",
    "current_go_ahead",
]
# Each name of `__all__` is taken from the first of these that defines or imports it.
_MODULES = ("errors", "calls", "gate")

# mypy must not see these, or it would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name in __all__:
            for module in map(__getattr__, _MODULES):
                if hasattr(module, name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
