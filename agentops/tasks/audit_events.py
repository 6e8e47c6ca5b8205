"""Writes a task's events to the audit trail, with its secrets masked.

A secret is a value that was found under a redacted name, such as `token`. Once a task has seen one,
it is masked wherever it turns up in that task's events.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from django.db.models import Q

from agentops.accounts import users
from agentops.sdk import registry
from agentops.sdk.http.url_masking import mask_urls
from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.sdk.values.tags import HIDDEN, STATE
from agentops.tasks.models import Step, StepKind, Task, load_steps
from agentops.tasks.tool_secrets import ToolSecrets
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.messages import Message, message_field
from audit.redact import (
    masked,
    masked_arguments,
    secrets_in,
    stored_secret_pattern,
    with_secret_replaced,
)
from audit.visibility import team_field

# The engine makes these itself, so a secret that happens to occur in one must not spoil it.
UNMASKED_KEYS = {
    "step",
    "type",
    "effect",
    "attempt",
    "amount",
    "idempotency_key",
    "undoes",
    "makers",
    "approved_by",
    "policy_version",
    "duration_ms",
    "parent",
    "child",
    "batch",
    "rerun_of",
    "dry_run_of",
    "continues",
    "continued_as",
    "open_children",
    "events",
    "from_step",
    "as",
}
EFFECTS = ("once", "idempotent")
# If one of these is a sentence of ours, the event also has its code, from which pages translate it.
SENTENCE_KEYS = ("error", "reason")

EventBody = dict[str, Json]


def record(
    task: Task, action: str, body: dict[str, Any], *, actor: Actor = SYSTEM, tool: str = ""
) -> None:
    """Append an event about the task to the trail, in the caller's transaction."""
    trail.insert(event_row(task, action, body, actor=actor, tool=tool))


def event_row(
    task: Task, action: str, body: dict[str, Any], *, actor: Actor = SYSTEM, tool: str = ""
) -> trail.EventRow:
    """Return an event without storing it, for a statement that stores it with its change."""
    shown = redacted(task, body) | common_fields(task)
    for key in SENTENCE_KEYS:
        # A secret may span two values of a message, so one that has been masked gets no code.
        if isinstance(body.get(key), Message) and shown[key] == body[key]:
            shown |= message_field(key, body[key], partial(_masked_text, task))
    return trail.build_row(action, actor, shown, task.pk, tool, task.retention)


def _masked_text(task: Task, text: str) -> str:
    return str(redacted(task, {"error": text})["error"])


def common_fields(task: Task) -> dict[str, Json]:
    """Return the fields that every event of a task has, so that each can be read on its own."""
    fields: dict[str, Json] = {"workflow": task.workflow, **team_field(task.team)}
    if task.on_behalf_of_id:
        fields["on_behalf_of"] = users.name_of(task.on_behalf_of_id)
    if task.conversation:
        fields["conversation"] = task.conversation
    if task.line_number:
        fields["line"] = task.line_number
    if task.is_dry_run:
        fields["dry_run"] = True
    return fields


def collect_secrets(task: Task, steps: list[Step]) -> set[str]:
    """Find the task's secrets, keep them on the task object, and return them.

    `steps` are the task's steps, in order.
    """
    task.tool_secrets = ToolSecrets(steps)
    names = _redacted_names(task)
    secrets = secrets_in([task.input, task.metadata], names).union(task.known_secrets)
    # One step at a time, because all their values together may not fit in memory.
    for step in steps:
        secrets |= secrets_in([step.input, step.output], names)
    task.secrets = secrets
    return secrets


def take_over_secrets(task: Task, earlier: Task, later_steps: list[Step]) -> None:
    """Do what `collect_secrets` does, starting from what an earlier copy of the task has found."""
    collect_secrets(task, later_steps).update(secrets_of(earlier))
    task.tool_secrets = earlier.tool_secrets


def secrets_in_value(task: Task, value: Json) -> set[str]:
    """Return what the task would take for secrets in this value."""
    return secrets_in(value, _redacted_names(task))


def secrets_of(task: Task) -> set[str]:
    """Return the task's secrets. The first call on a task object may read its steps."""
    if task.secrets is not None:
        return task.secrets
    # Reading every step would make each event that is sent to a long task slower than the last.
    pattern = stored_secret_pattern(_redacted_names(task))
    steps = task.steps.filter(Q(input__iregex=pattern) | Q(output__iregex=pattern))
    secrets = collect_secrets(task, load_steps(steps))
    # That has to go through all the steps, so it is made only if it is needed.
    task.tool_secrets = None
    return secrets


def secrets_of_tools(task: Task) -> set[str]:
    """Return those of the task's secrets that the app's own tools produced."""
    if not secrets_of(task):
        return set()
    if task.tool_secrets is None:
        task.tool_secrets = ToolSecrets(load_steps(task.steps.all()))
    return task.tool_secrets.find(task, _redacted_names(task))


def store_secrets(task: Task, more: Iterable[str] = ()) -> None:
    """Store the secrets of a locked task, for its relatives and its later executions."""
    secrets_of(task).update(more)
    if (known := sorted(secrets_of(task))) != task.known_secrets:
        task.known_secrets = known
        task.save(update_fields=["known_secrets"])


def redacted(task: Task, body: dict[str, Any]) -> dict[str, Any]:
    """Mask the body of an event. The task learns the secrets that are in it.

    If the body is about an effect, only the secrets of tools mask its arguments and the sentence
    that is made from them. A submitter, a model or an outsider may have chosen the other secrets.
    """
    secrets, names = secrets_of(task), _redacted_names(task)
    to_mask = {name: value for name, value in body.items() if name not in UNMASKED_KEYS}
    secrets |= secrets_in(list(to_mask.values()), names)
    if isinstance(to_mask.get("error"), str):
        # An error that an earlier version stored, or a workflow's own, may still have its URLs.
        to_mask["error"] = mask_urls(to_mask["error"])
    # This is done for every step, so that its queries come as a step ends and delay no tool.
    tool_secrets = secrets_of_tools(task) if "step" in body else set()
    arguments_shown = {}
    if body.get("effect") in EFFECTS:
        for part in to_mask.keys() & {"input", "summary"}:
            arguments_shown[part] = masked_arguments(
                to_mask.pop(part), names, secrets, tool_secrets
            )
        if body["type"] in (StepKind.UNDO, StepKind.RETRY):
            arguments_shown["input"] |= masked(
                _result_to_undo(task, body), names | {HIDDEN, STATE}, secrets
            )
    # Under these two keys, a stored value keeps its excluded fields and private attributes.
    shown = body | masked(to_mask, names | {HIDDEN, STATE}, secrets) | arguments_shown
    # A sentence may reformat a secret, so it goes into the trail only if its arguments have none.
    if shown.get("input") != body.get("input"):
        shown.pop("summary", None)
    return shown


def _result_to_undo(task: Task, body: dict[str, Any]) -> dict[str, Json]:
    """Return the argument of a compensation that is its call's result, and may quote a secret."""
    undoing = task.steps.filter(position=body["step"], undoes__isnull=False)
    call = undoing.values_list("undoes__input", "undoes__output").first()
    if call is None:
        return {}
    arguments, result = call
    return {
        name: value
        for name, value in body["input"].items()
        if value == result and value != arguments.get(name)
    }


def is_amount_secret(tool: Tool[..., Any], input: dict[str, Json], money: Money) -> bool:
    """Whether a call's amount is taken from a value that is masked by its name.

    Being equal to such a value is not enough, since the caller may have chosen it to be. So the
    value is changed, to see whether the amount follows it.
    """
    if tool.amount in tool.redact:
        return True
    figure = str(money.amount)
    if figure not in secrets_in(input, tool.redacted_names):
        return False
    other = figure[:-1] + ("2" if figure.endswith("1") else "1")
    try:
        changed = with_secret_replaced(input, tool.redacted_names, figure, other)
        return tool.amount_of(changed) != money
    except Exception:  # The app's own validators. The amount may or may not follow.
        return True


def _redacted_names(task: Task) -> set[str]:
    # The names of every tool count, because one tool's secret passes through the others.
    return set(task.redact).union(*(tool.redacted_names for tool in registry.tools.values()))
