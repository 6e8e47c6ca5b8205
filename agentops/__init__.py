"""What an app imports to define its tools and workflows."""

from agentops.agents.definition import Agent, agent
from agentops.agents.plans.workflow import plan
from agentops.sdk.context import current_step
from agentops.sdk.errors import (
    AuthExpired,
    Denied,
    Expired,
    FileUnavailable,
    InvalidArguments,
    LoopDetected,
    NotDone,
    Permanent,
    RateLimited,
    Rejected,
    SentBack,
    StepFailed,
    Stopped,
    Transient,
)
from agentops.sdk.files import File
from agentops.sdk.money import Money
from agentops.sdk.retry import Retry
from agentops.sdk.run import Child, Run
from agentops.sdk.single_request import single_request
from agentops.sdk.tools import Tool, tool
from agentops.sdk.workflows import Workflow, workflow

__all__ = [
    "Agent",
    "AuthExpired",
    "Child",
    "Denied",
    "Expired",
    "File",
    "FileUnavailable",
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
    "Stopped",
    "Tool",
    "Transient",
    "Workflow",
    "agent",
    "current_step",
    "plan",
    "single_request",
    "tool",
    "workflow",
]
