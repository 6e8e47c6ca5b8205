"""What running code can ask about where it runs."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class CurrentStep:
    idempotency_key: str
    attempt: int
    deadline: datetime
    metadata: Mapping[str, Any]
    task_id: str
    position: int


# For the logs: the id of the task in hand, and the position of its latest step.
active_task: ContextVar[Callable[[], tuple[str, int]]] = ContextVar("active_task")
active_step: ContextVar[CurrentStep] = ContextVar("active_step")


def current_step() -> CurrentStep:
    """The attempt that this tool is making."""
    if step := active_step.get(None):
        return step
    raise RuntimeError("current_step() works only inside a tool that a workflow has called.")
