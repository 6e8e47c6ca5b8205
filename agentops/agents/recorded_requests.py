"""Records what a model is sent, and puts a request together again for people to read.

A request is stored in three parts, so that nothing large is stored twice:

1. The instructions, the model, its settings and the tools are a `Setup`. It is stored once for each
   version, in its table and in the trail.
2. The messages come from the steps of the task, and of its conversation's earlier turns.
3. The step that asks the model keeps the little that those lack, and a digest of the messages.
   The digest tells whether the messages that are built later are those that were sent.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, TypedDict

from django.db import transaction
from django.utils import translation
from django.utils.translation import gettext

from agentops.agents import history
from agentops.agents.conversation import (
    TURNS_LEFT_OUT,
    Conversation,
    History,
    Message,
    RequestToModel,
    Turn,
)
from agentops.agents.models import Setup
from agentops.db.connections import connection_scope, retry_during_outage
from agentops.exceptions import NotFound
from agentops.sdk.context import CurrentStep
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events, family
from agentops.tasks.models import Step, Task
from audit import trail
from audit.actors import SYSTEM
from audit.models import Retention
from audit.redact import MASK, masked
from audit.visibility import team_field


class StoredRequest(TypedDict):
    """The JSON of `Step.request`."""

    setup: str
    # How many earlier turns were sent, and how many before those were left out.
    turns: int
    turns_left_out: int
    # How many replies this turn had so far.
    replies: int
    # None if it is the task's own. A workflow that calls an agent makes its prompt.
    prompt: str | None
    # By a call's id: those results since the last reply that no single step has.
    results: dict[str, str]
    digest: str


@dataclass(frozen=True)
class WholeRequest:
    """What a model was sent at one step."""

    setup: Setup
    instructions: str
    messages: list[Message]
    turns_left_out: int
    # False if pruning or a change of code keeps the messages from being built as they were sent.
    is_exact: bool


def setup_of(
    request: RequestToModel, model: str, own_settings: Mapping[str, Any] | None
) -> dict[str, Json]:
    """Return the fields of the request's `Setup`. A model object may have settings of its own."""
    settings = {**(own_settings or {}), **request.model_settings}
    # Any header may be a credential, whatever its name.
    if headers := settings.get("extra_headers"):
        settings["extra_headers"] = dict.fromkeys(headers, MASK)
    return {
        "agent": request.agent,
        "model": model,
        "instructions": "\n\n".join(filter(None, request.instructions)),
        # The text of another object may have its address, which would make a version each time.
        "settings": masked(json.loads(json.dumps(settings, default=lambda v: type(v).__name__))),
        "tools": [
            {"name": name, "description": tool.description, "parameters": tool.schema}
            for name, tool in request.offered_tools.items()
        ],
    }


def record(
    step: CurrentStep, setup: dict[str, Json], conversation: Conversation, earlier: History
) -> str:
    """Store what the running step is about to send, and return the version of its setup."""
    last = conversation.exchanges[-1] if conversation.exchanges else None
    results = last.results.items() if last and not last.reply.flaws else ()
    own_results = {id: text for id, text in results if last and id not in last.described}
    prompt, messages_digest = conversation.prompt, _digest(_messages(conversation.turns(earlier)))

    @connection_scope()
    @transaction.atomic
    def store() -> str:
        task = Task.objects.get(pk=step.task_id)
        stored = StoredRequest(
            setup=_store_setup(setup, task),
            turns=len(earlier.turns),
            turns_left_out=earlier.left_out,
            replies=len(conversation.exchanges),
            prompt=None if prompt == task.input.get("prompt") else prompt,
            results=own_results,
            digest=messages_digest,
        )
        this_attempt = {"task": step.task_id, "position": step.position, "tries": step.attempt}
        Step.objects.filter(**this_attempt).update(request=stored)
        return stored["setup"]

    return retry_during_outage(store)


def _store_setup(fields: dict[str, Json], task: Task) -> str:
    version = digest([fields, task.team])[:32]
    if Setup.objects.get_or_create(version=version, defaults=fields | {"team": task.team})[1]:
        # An operator may have pasted a secret into the instructions of a rerun.
        shown = audit_events.redacted(task, {"instructions": fields["instructions"]})
        body = fields | shown | {"version": version, **team_field(task.team)}
        # Tasks of any age may name it, so it is kept as long as any of their events.
        row = trail.build_row("agent.configured", SYSTEM, body, None, "", Retention.TRANSACTION)
        trail.insert(row)
    return version


def setups_of(steps: list[Step]) -> list[Setup]:
    """Return the setups with which these steps asked their models, in the order of first use."""
    versions = dict.fromkeys(step.request["setup"] for step in steps if step.request)
    found = Setup.objects.in_bulk(versions)
    return [found[version] for version in versions]


def whole_request(task: Task, position: int) -> WholeRequest:
    """Return what the task's model was sent at this step. Raises NotFound."""
    step = task.steps.filter(position=position).first()
    if step and step.copy_of and (original := Step.objects.filter(pk=step.copy_of).first()):
        return whole_request(original.task, original.position)
    if step is None or not step.request:
        refusal = gettext("No request to a model is recorded for step {position}.")
        raise NotFound(refusal.format(position=position))
    stored: StoredRequest = step.request
    steps = list(task.steps.filter(position__lte=position).order_by("position"))
    prompt = task.input["prompt"] if stored["prompt"] is None else stored["prompt"]
    first_run = Task.objects.get(pk=family.first_run(task))
    # The model was told in English what had happened, whatever language this reader has.
    with translation.override(None):
        # This step's own reply came after the request.
        exchanges = history.exchanges_in(steps)[: -1 if step.succeeded else None]
        own = exchanges[len(exchanges) - stored["replies"] :]
        earlier = list(islice(history.earlier_turns(first_run), stored["turns"]))[::-1]
        messages = _messages([*earlier, Turn(prompt, own)])
    setup = Setup.objects.get(pk=stored["setup"])
    instructions = [setup.instructions, TURNS_LEFT_OUT if stored["turns_left_out"] else ""]
    return WholeRequest(
        setup,
        "\n\n".join(filter(None, instructions)),
        messages,
        stored["turns_left_out"],
        is_exact=_digest(messages) == stored["digest"],
    )


def _messages(turns: list[Turn]) -> list[Message]:
    return [message for turn in turns for message in turn.messages()]


def _digest(messages: list[Message]) -> str:
    return digest([asdict(message) for message in messages])[:32]
