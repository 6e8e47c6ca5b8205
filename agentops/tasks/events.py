from typing import Any

from agentops.sdk import registry
from agentops.tasks.models import Task
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.redact import masked


def redacted(body: dict[str, Any], seen: Any = None) -> dict[str, Any]:
    # Every tool's names, because one tool's secret passes through others and through the task.
    return masked(body, {name for tool in registry.tools.values() for name in tool.redact}, seen)


def record(
    task: Task,
    action: str,
    body: dict[str, Any],
    *,
    actor: Actor = SYSTEM,
    tool: str = "",
    seen: Any = None,
) -> None:
    trail.append(action, actor, redacted(body, seen), task=task.pk, tool=tool)
