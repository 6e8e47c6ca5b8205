from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from agentops.sdk.errors import StepFailed
from agentops.sdk.tools import Tool


@dataclass(frozen=True)
class Reasoning:
    """The agent's own account of a call. Reviewers see it marked as a claim."""

    text: str = ""
    confidence: float | None = None


class Engine(Protocol):
    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], reasoning: Reasoning) -> Any: ...

    def now(self) -> datetime: ...


class Run:
    """A workflow's handle on its own task."""

    def __init__(self, engine: Engine, task_id: str) -> None:
        self.task_id = task_id
        self.degraded: list[str] = []
        self._engine = engine
        self._reasoning = Reasoning()

    def call(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Any:
        """The same as `tool(**arguments)`."""
        return self._engine.call(tool, arguments, self._reasoning)

    def now(self) -> datetime:
        """The time, kept as a checkpoint so that every replay sees the same one."""
        return self._engine.now()

    def degrade(self, note: str) -> None:
        """Mark the task's result as less than was asked for."""
        self.degraded.append(str(note))

    @contextmanager
    def because(self, reason: str, *, confidence: float | None = None) -> Iterator[None]:
        """Explain the calls in this block. A low confidence sends them to a person."""
        if confidence is not None and not 0 <= confidence <= 1:
            raise ValueError(f"confidence must be from 0 to 1; got {confidence!r}.")
        outer = self._reasoning
        # An inner explanation must not hide the doubt of an outer one.
        stated = [float(c) for c in (confidence, outer.confidence) if c is not None]
        self._reasoning = Reasoning(str(reason), min(stated, default=None))
        try:
            yield
        finally:
            self._reasoning = outer

    @contextmanager
    def optional(self, label: str) -> Iterator[None]:
        """If a call in this block fails, skip the rest of it and go on, degraded."""
        try:
            yield
        except StepFailed as error:
            self.degrade(f"{label}: {error}")
