"""A task's events, with its secrets left out."""

from typing import Any

from agentops.sdk import registry
from agentops.tasks.models import Task
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.redact import masked, secrets_in


def redacted(task: Task, body: dict[str, Any]) -> dict[str, Any]:
    # Every tool's names, because one tool's secret passes through others and through the task.
    names = {name for tool in registry.tools.values() for name in tool.redacted_names}
    if not names:
        return body
    if task.secrets is None:
        stored = [task.input, task.metadata, *task.steps.values_list("input", "output")]
        task.secrets = secrets_in(stored, names) | set(task.edited_secrets)
    task.secrets |= secrets_in(list(body.values()), names)
    return masked(body, names, task.secrets)


def record(
    task: Task, action: str, body: dict[str, Any], *, actor: Actor = SYSTEM, tool: str = ""
) -> None:
    trail.append(action, actor, redacted(task, body), task=task.pk, tool=tool)
