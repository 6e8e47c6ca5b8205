"""What an app imports to define its tools and workflows."""

from agentops.sdk.context import current_step
from agentops.sdk.errors import (
    AuthExpired,
    InvalidArguments,
    Permanent,
    RateLimited,
    Rejected,
    StepFailed,
    Transient,
)
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.run import Run
from agentops.sdk.tools import Tool, tool
from agentops.sdk.workflows import Workflow, workflow

__all__ = [
    "AuthExpired",
    "InvalidArguments",
    "Money",
    "Permanent",
    "RateLimited",
    "Rejected",
    "Retry",
    "Run",
    "StepFailed",
    "Tool",
    "Transient",
    "Workflow",
    "current_step",
    "tool",
    "workflow",
]
