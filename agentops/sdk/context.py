"""`current_step()`: what a running tool can ask about its own attempt."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agentops.sdk.progress import Progress


@dataclass(frozen=True)
class CurrentStep:
    """One attempt of a step, as its tool sees it."""

    idempotency_key: str
    attempt: int
    deadline: datetime
    metadata: Mapping[str, Any]
    task_id: str
    position: int
    # The engine stores it. In a step that a test has made, it goes nowhere.
    _report: Callable[[Progress], None] = field(default=lambda _: None, repr=False, compare=False)
    # The W3C header that puts a span under this attempt's. Empty while tracing is off.
    traceparent: str = ""

    def progress(self, text: str, done: float | None = None, total: float | None = None) -> None:
        """Say how far this attempt is, on the task's page and in its stream."""
        self._report(Progress.of(text, done, total))


# For the logs. It returns the id of this thread's task, and the position of its latest step.
active_task: ContextVar[Callable[[], tuple[str, int]]] = ContextVar("active_task")
# The engine sets this around the call of a tool's function.
active_step: ContextVar[CurrentStep] = ContextVar("active_step")


def current_step() -> CurrentStep:
    """Return the attempt that this tool is making. Raises RuntimeError outside a tool."""
    if step := active_step.get(None):
        return step
    raise RuntimeError(
        "current_step() works only inside a tool that a workflow has called. "
        "In a test, run such a workflow with the `engine` fixture."
    )
