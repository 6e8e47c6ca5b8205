"""What an outside agent's request takes a task's turn for. The turn notes what came of it."""

from dataclasses import dataclass
from datetime import datetime

from agentops.engine.calling import Answer
from agentops.guards.declared import OutsideTool
from agentops.sdk.errors import MAX_ERROR_CHARS, Unstorable
from agentops.sdk.values import Json, storable


@dataclass
class Claiming:
    admitted_until: datetime | None = None


@dataclass
class Reporting:
    # None for the latest.
    attempt: int | None = None
    # Or the Unstorable error that says why it was not read.
    result: Json = None
    error: str | None = None
    not_done: bool = False
    is_recorded: bool = False

    @property
    def has_failed(self) -> bool:
        return self.error is not None or self.not_done

    def answer(self, tool: OutsideTool) -> Answer:
        if self.has_failed:
            message = (self.error or "it was not done")[:MAX_ERROR_CHARS]
            return Answer(returned=False, error=tool.error(message, not_done=self.not_done))
        try:
            if isinstance(self.result, Unstorable):
                raise self.result
            return Answer(returned=True, output=storable(self.result))
        except Unstorable as cause:
            lost = Unstorable(f"{tool.name} ran, but its result cannot be stored: {cause}")
            return Answer(returned=True, error=lost)
