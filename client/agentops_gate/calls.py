"""What is sent to the server, and what it answers."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel

OPEN = {"queued", "pending", "held", "ready", "running", "unknown"}


@dataclass(frozen=True)
class Proposal:
    tool: str
    args: dict[str, Any]
    # Without one, nobody can come back for the call, so it is withdrawn if the wait ends.
    key: str | None = None
    # Such as the conversation.
    context: dict[str, Any] = field(default_factory=dict)


class GoAhead(BaseModel):
    attempt: int
    idempotency_key: str
    deadline: datetime


class Call(BaseModel):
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
        return self.status in OPEN - {"ready"}

    @property
    def remarks(self) -> list[str]:
        """What a model should hear beside the result."""
        edit = f"A reviewer changed the arguments to {json.dumps(self.args, ensure_ascii=False)}"
        return [edit] * self.edited + [f"The reviewer's comment: {each}" for each in self.comments]


running: ContextVar[GoAhead] = ContextVar("running")


def current_go_ahead() -> GoAhead:
    """Inside a tool: the idempotency key and the deadline to pass on to the other system."""
    return running.get()
