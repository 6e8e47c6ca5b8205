"""A task's events, with its secrets left out."""

from collections.abc import Iterable
from typing import Any

from agentops.accounts import users
from agentops.sdk import registry
from agentops.sdk.values import Json
from agentops.tasks.models import Task
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.redact import masked, secrets_in

# The engine makes these itself, so a secret that happens to occur in one must not spoil it.
OUR_OWN = {"step", "type", "effect", "attempt", "amount", "idempotency_key", "undoes"}
OUR_OWN |= {"makers", "approved_by", "policy_version", "duration_ms"}


def learn(task: Task, of_steps: Iterable[Json]) -> set[str]:
    """Note the task's secrets, given the inputs and outputs of its steps."""
    task.secrets = secrets_in([task.input, task.metadata, *of_steps], _names(task))
    task.secrets.update(task.known_secrets)
    return task.secrets


def secrets_of(task: Task) -> set[str]:
    if task.secrets is None:
        return learn(task, task.steps.values_list("input", "output"))
    return task.secrets


def remember(task: Task, more: Iterable[str] = ()) -> None:
    """Store the secrets of a locked task, for its relatives and its later turns."""
    secrets_of(task).update(more)
    if (known := sorted(secrets_of(task))) != task.known_secrets:
        task.known_secrets = known
        task.save(update_fields=["known_secrets"])


def redacted(task: Task, body: dict[str, Any]) -> dict[str, Any]:
    secrets, names = secrets_of(task), _names(task)
    foreign = {name: value for name, value in body.items() if name not in OUR_OWN}
    secrets |= secrets_in(list(foreign.values()), names)
    return body | masked(foreign, names, secrets)


def origin(task: Task) -> dict[str, Json]:
    """Every event of a task says this, so that each can be read on its own."""
    principal = (
        {"on_behalf_of": users.name_of(task.on_behalf_of_id)} if task.on_behalf_of_id else {}
    )
    conversation = {"conversation": task.conversation} if task.conversation else {}
    return {"workflow": task.workflow} | principal | conversation


def record(
    task: Task, action: str, body: dict[str, Any], *, actor: Actor = SYSTEM, tool: str = ""
) -> None:
    trail.insert(row(task, action, body, actor=actor, tool=tool))


def row(
    task: Task, action: str, body: dict[str, Any], *, actor: Actor = SYSTEM, tool: str = ""
) -> trail.Row:
    """For a statement that stores the event together with its change."""
    body = redacted(task, body) | origin(task)
    return trail.row(action, actor, body, task.pk, tool, task.retention)


def _names(task: Task) -> set[str]:
    # Every tool's, because one tool's secret passes through others and through the task.
    return set(task.redact).union(*(tool.redacted_names for tool in registry.tools.values()))
