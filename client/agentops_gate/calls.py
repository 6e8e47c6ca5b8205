"""A call as it is proposed to the server, and as the server describes it."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel

# The call is not over.
OPEN_STATUSES = {"queued", "pending", "held", "ready", "running", "unknown"}


@dataclass(frozen=True)
class Proposal:
    """A call that the agent wants to make."""

    tool: str
    args: dict[str, Any]
    # Without one, nobody can come back for the call, so it is withdrawn if the wait ends.
    key: str | None = None
    # Further fields of the request, such as the conversation.
    context: dict[str, Any] = field(default_factory=dict)


class GoAhead(BaseModel):
    """Permission to make one attempt of a call, before the deadline."""

    attempt: int
    idempotency_key: str
    deadline: datetime


class Call(BaseModel):
    """A call and its status, as the server last described it."""

    id: str
    tool: str
    status: str
    detail: str
    args: dict[str, Any]
    edited: bool
    comments: list[str]
    result: Any
    url: str
    go_ahead: GoAhead | None

    def __str__(self) -> str:
        return f"The call of {self.tool} is {self.status.replace('_', ' ')}. {self.detail}".strip()

    @property
    def is_waiting(self) -> bool:
        """Whether the call is open, and cannot be claimed yet."""
        return self.status in OPEN_STATUSES - {"ready"}

    @property
    def remarks(self) -> list[str]:
        """The reviewers' edit and comments, for a model to read beside the result."""
        remarks = []
        if self.edited:
            args = json.dumps(self.args, ensure_ascii=False)
            remarks.append(f"A reviewer changed the arguments to {args}")
        return remarks + [f"The reviewer's comment: {comment}" for comment in self.comments]


# It is set while a gated tool runs.
active_go_ahead: ContextVar[GoAhead] = ContextVar("active_go_ahead")


def current_go_ahead() -> GoAhead:
    """Return the running tool's go-ahead, whose key and deadline it can pass to another system."""
    return active_go_ahead.get()
