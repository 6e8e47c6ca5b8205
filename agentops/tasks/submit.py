"""Creates a task: checks the request, stores the task with its first event, and queues it."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, connection, transaction
from django.db.models import QuerySet
from django.utils.translation import gettext

from agentops.accounts import users
from agentops.accounts.callers import Caller, Permission
from agentops.accounts.models import User
from agentops.db.compiled_queries import compiled
from agentops.sdk import registry
from agentops.sdk.errors import Unstorable, suggest, why_invalid
from agentops.sdk.files import files_in
from agentops.sdk.values import Json, digest, storable
from agentops.sdk.workflows import Workflow
from agentops.tasks import (
    audit_events,
    conversations,
    ownership,
    quick_insert,
    selectors,
    trace_context,
)
from agentops.tasks.files import access as file_access
from agentops.tasks.models import Task
from agentops.tasks.queue import mark_due
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.now import now
from audit.tallies import PROMISE

MAX_KEY_CHARS = 255
MAX_PRIORITY = 100


def submit(
    caller: Caller,
    workflow: str,
    input: Mapping[str, Any],
    *,
    on_behalf_of: str | None = None,
    priority: int = 0,
    metadata: Mapping[str, Any] | None = None,
    idempotency_key: str = "",
    conversation: str = "",
    traceparent: str = "",
    drafted: Task | None = None,
) -> Task:
    """Accept a task. With a key that the caller has used, return the task that it made.

    An outside call comes `drafted`, with its own fields and a validated input.
    """
    caller.require(Permission.SUBMIT)
    ownership.require_may_start(caller, workflow)
    check_idempotency_key(idempotency_key)
    conversations.check_name(conversation)
    if abs(priority) > MAX_PRIORITY:
        raise ValidationError(f"priority must be from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
    given, metadata = to_storable("input", input), to_storable("metadata", metadata or {})
    request = request_digest(workflow, given, on_behalf_of, priority, metadata, conversation)
    submitter = submitter_for(caller)
    # This comes before validating, so that a client's retry still finds its task after a deploy.
    if not drafted and (earlier := _task_with_key(submitter, idempotency_key, request)):
        return earlier

    # An unknown name is refused: a slip in it would let that person check their own request.
    principal = users.find(on_behalf_of) if on_behalf_of else None
    task = drafted or Task(workflow=workflow, input=validate_input(caller, workflow, given))
    task.team = ownership.team_for(caller, task)
    task.metadata, task.priority = metadata, priority
    task.submitted_by, task.on_behalf_of = submitter, principal
    task.makers = [user.pk for user in (submitter, principal) if user]
    task.idempotency_key, task.request_digest = idempotency_key, request
    task.traceparent = trace_context.accepted(traceparent)
    details: dict[str, Json] = {} if submitter == caller.user else {"single_person": True}
    try:
        if connection.in_atomic_block or conversation or any(files_in(task.input)):
            with transaction.atomic():
                if conversation:
                    conversations.add_turn(task, conversation)
                save_and_queue(task, caller.actor, **details)
                file_access.give_to_task(caller, task, task.input)
        else:
            # Nothing has to commit with it but its events.
            _take_from_workflow(task)
            quick_insert.insert_and_queue(task, _first_events(task, caller.actor, details))
    except IntegrityError:
        # Another request with the same key may have got there first.
        if winner := _task_with_key(submitter, idempotency_key, request):
            return winner
        raise
    return task


def request_digest(
    workflow: str,
    input: Json,
    on_behalf_of: str | None = None,
    priority: int = 0,
    metadata: Json = None,
    conversation: str = "",
) -> str:
    """Return the digest that tells a repeat of a request from another with the same key."""
    request = [workflow, input, on_behalf_of, priority, metadata or {}]
    return digest([*request, conversation] if conversation else request)


def submitter_for(caller: Caller) -> User | None:
    """Return the user who counts as the submitter of the caller's tasks.

    In single-person mode the owner is the only checker, and so must not be a maker. The service
    user submits in their place.
    """
    is_owner = settings.AGENTOPS_SINGLE_PERSON and caller.user and caller.may(Permission.READ_ALL)
    return users.service_user() if is_owner else caller.user


def save_and_queue(task: Task, actor: Actor = SYSTEM, **details: Json) -> None:
    """Store a new task and queue it, in the caller's transaction. `details` go in its event."""
    _take_from_workflow(task)
    # One that comes with a lease is started by its submitter's own request.
    if task.lease_expires_at is None:
        mark_due(task, now())
    task.save(force_insert=True)
    for event in _first_events(task, actor, details):
        trail.insert(event)


def _take_from_workflow(task: Task) -> None:
    """Give a new task its workflow's retention, and its title."""
    if workflow := registry.workflows.get(task.workflow):
        task.retention = workflow.retention or task.retention
        task.title = task.title or workflow.title(task.input)


def _first_events(task: Task, actor: Actor, details: dict[str, Json]) -> list[trail.EventRow]:
    body = {"input": task.input, "metadata": task.metadata}
    # A title may reformat a secret, so it goes into the trail only if nothing is masked.
    audit_events.collect_secrets(task, [])
    if task.title and audit_events.redacted(task, body) == body:
        body["title"] = task.title
    body |= details | {PROMISE: True}
    events = [audit_events.event_row(task, "task.submitted", body, actor=actor)]
    if task.lease_expires_at:
        events.append(audit_events.event_row(task, "task.started", {}))
    return events


def related_task(task: Task, **fields: Any) -> Task:
    """Return an unsaved task that has the same team, and the same makers, who cannot check it."""
    inherited = (
        "team",
        "metadata",
        "priority",
        "retention",
        "submitted_by_id",
        "on_behalf_of_id",
        "makers",
        "choosers",
    )
    relative = Task(**{name: getattr(task, name) for name in inherited} | fields)
    relative.traceparent = trace_context.for_relative(relative, task)
    return relative


def check_idempotency_key(idempotency_key: str) -> None:
    """Raise ValidationError if the key is too long."""
    if len(idempotency_key) > MAX_KEY_CHARS:
        raise ValidationError(f"An idempotency key may have up to {MAX_KEY_CHARS} characters.")


def to_storable(name: str, value: Any) -> Json:
    """Return the value as JSON that can be stored. Raises ValidationError, which uses `name`."""
    try:
        return storable(value)
    except Unstorable as error:
        refusal = gettext("The {name} cannot be stored: {error}.")
        raise ValidationError(refusal.format(name=name, error=error)) from None


def startable_workflows(caller: Caller) -> dict[str, Workflow]:
    """Return the apps' workflows that the caller could submit, by name."""
    own = selectors.visible_workflows(caller, caller.own_teams)
    return {name: workflow for name, workflow in own.items() if not workflow.internal}


def require_not_internal(workflow: str) -> None:
    """Raise PermissionDenied if nobody may submit the workflow."""
    if workflow in registry.workflows and registry.workflows[workflow].internal:
        refusal = gettext(
            "The workflow {name!r} is internal. Only another task or its schedule starts it."
        )
        raise PermissionDenied(refusal.format(name=workflow))


def validate_input(caller: Caller, workflow: str, given: Mapping[str, Json]) -> Json:
    """Return the input as the workflow accepts it. Raises ValidationError and PermissionDenied."""
    if workflow not in registry.workflows:
        name = workflow[:100]
        hint = suggest(name, startable_workflows(caller))
        raise ValidationError(f"There is no workflow {name!r}. {hint}")
    require_not_internal(workflow)
    try:
        return registry.workflows[workflow].accept_from(given, partial(ownership.may_call, caller))
    except PermissionDenied:
        raise
    except Exception as error:  # Also the app's own validators.
        raise ValidationError(why_invalid(error)) from None


def _task_with_key(submitter: User | None, key: str, request: str) -> Task | None:
    """Return the task that this key has made. Raises ValidationError if its request differed."""
    if not (key and (ids := _ids_with_key(submitter.pk if submitter else None, key))):
        return None
    task = Task.objects.get(pk=ids[0])
    if task.request_digest != request:
        refusal = gettext("The idempotency key {key!r} was used for a different request.")
        raise ValidationError(refusal.format(key=key))
    return task


@compiled
def _ids_with_key(submitter_id: int | None, key: str) -> QuerySet[Task, UUID]:
    tasks = Task.objects.filter(submitted_by=submitter_id, idempotency_key=key)
    return tasks.values_list("pk", flat=True)
