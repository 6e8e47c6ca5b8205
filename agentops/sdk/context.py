"""`current_step()`: what a running tool can ask about its own attempt."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class CurrentStep:
    """One attempt of a step, as its tool sees it."""

    idempotency_key: str
    attempt: int
    deadline: datetime
    metadata: Mapping[str, Any]
    task_id: str
    position: int


# For the logs. It returns the id of this thread's task, and the position of its latest step.
active_task: ContextVar[Callable[[], tuple[str, int]]] = ContextVar("active_task")
# The engine sets this around the call of a tool's function.
active_step: ContextVar[CurrentStep] = ContextVar("active_step")


def current_step() -> CurrentStep:
    """Return the attempt that this tool is making. Raises RuntimeError outside a tool."""
    if step := active_step.get(None):
        return step
    raise RuntimeError("current_step() works only inside a tool that a workflow has called.")
