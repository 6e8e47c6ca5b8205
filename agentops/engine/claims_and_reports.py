"""The two requests by which an outside agent moves its own call on.

Each runs an execution in the web process, which writes what came of it back into the request.
"""

from dataclasses import dataclass
from datetime import datetime

from agentops.engine.tool_threads import Answer
from agentops.guards.declared_tools import OutsideTool
from agentops.sdk.errors import MAX_ERROR_CHARS, Unstorable
from agentops.sdk.values import Json, storable
from agentops.tasks.errors import ErrorText


@dataclass
class ClaimRequest:
    """The agent asks for the go-ahead, because it is about to make the call."""

    admitted_until: datetime | None = None


@dataclass
class ReportRequest:
    """The agent says what came of the call."""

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
        """Return the report as the answer of its attempt."""
        if self.has_failed:
            message = (self.error or "it was not done")[:MAX_ERROR_CHARS]
            return Answer(returned=False, error=tool.error(message, not_done=self.not_done))
        try:
            if isinstance(self.result, Unstorable):
                raise self.result
            return Answer(returned=True, output=storable(self.result))
        except Unstorable as cause:
            lost = Unstorable(ErrorText.RESULT_NOT_STORED(tool=tool.name, cause=cause))
            return Answer(returned=True, error=lost)
