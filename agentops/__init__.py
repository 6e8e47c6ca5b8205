"""What an app imports to define its tools and workflows."""

from agentops.sdk.context import current_step
from agentops.sdk.errors import (
    AuthExpired,
    Denied,
    Expired,
    InvalidArguments,
    LoopDetected,
    NotDone,
    Permanent,
    RateLimited,
    Rejected,
    SentBack,
    StepFailed,
    Transient,
)
from agentops.sdk.http import single_request
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.run import Child, Run
from agentops.sdk.tools import Tool, tool
from agentops.sdk.workflows import Workflow, workflow

__all__ = [
    "AuthExpired",
    "Child",
    "Denied",
    "Expired",
    "InvalidArguments",
    "LoopDetected",
    "Money",
    "NotDone",
    "Permanent",
    "RateLimited",
    "Rejected",
    "Retry",
    "Run",
    "SentBack",
    "StepFailed",
    "Tool",
    "Transient",
    "Workflow",
    "current_step",
    "single_request",
    "tool",
    "workflow",
]
