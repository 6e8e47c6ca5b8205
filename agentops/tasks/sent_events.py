"""Delivers an event from outside to a task, whose workflow takes it with `run.wait_for`."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.accounts.callers import Caller
from agentops.exceptions import Conflict
from agentops.sdk.errors import DefinitionError
from agentops.sdk.registration import require_name
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events, family
from agentops.tasks.actions import require_control
from agentops.tasks.files import access as file_access
from agentops.tasks.models import Delivery, Task, WaitingFor
from agentops.tasks.queue import wake
from agentops.tasks.submit import check_idempotency_key, to_storable

MAX_UNTAKEN = 1000


def send(
    caller: Caller, task_id: UUID, name: str, payload: Json, *, idempotency_key: str = ""
) -> None:
    """Store an event for the task, and wake the task if it waits for one.

    If the task has continued as new, its chain's latest task gets the event. Sending the same
    event with the same key again does nothing. Raises Conflict if the task has ended, or has too
    many events that it has not taken.
    """
    # A large payload takes a while to check, so that is done before the task is locked.
    require_control(caller, Task.objects.only("submitted_by", "team").get(pk=task_id))
    check_idempotency_key(idempotency_key)
    try:
        require_name(name)
    except DefinitionError as error:
        raise ValidationError(str(error)) from None
    delivery = Delivery(
        name=name,
        payload=to_storable("event", payload),
        sender=caller.actor.name,
        idempotency_key=idempotency_key,
    )
    _send_to_latest_run(caller, task_id, delivery)


@transaction.atomic
def _send_to_latest_run(caller: Caller, task_id: UUID, delivery: Delivery) -> None:
    task = family.lock_current(task_id)
    require_control(caller, task)
    if _was_sent(task, delivery):
        return
    # The sender may know only the id that the first run gave out.
    if rerun := Task.objects.filter(rerun_of=task).only("pk").first():
        _send_to_latest_run(caller, rerun.pk, delivery)
    else:
        _deliver(caller, task, delivery)


def _was_sent(task: Task, delivery: Delivery) -> bool:
    key = delivery.idempotency_key
    if not key:
        return False
    # An event that was taken stays with the task of the chain that took it.
    sent = Delivery.objects.filter(task__chain=task.chain) if task.chain else task.deliveries.all()
    earlier = sent.filter(sender=delivery.sender, idempotency_key=key).first()
    if earlier is None:
        return False
    if digest([earlier.name, earlier.payload]) != digest([delivery.name, delivery.payload]):
        raise ValidationError(f"The idempotency key {key!r} was used for a different event.")
    return True


def _deliver(caller: Caller, task: Task, delivery: Delivery) -> None:
    if task.is_final or task.ending:
        raise Conflict("The task's workflow has ended, so nothing would take the event.")
    if task.deliveries.filter(is_taken=False).count() >= MAX_UNTAKEN:
        raise Conflict(f"The task already has {MAX_UNTAKEN:,} events that it has not taken.")
    file_access.give_to_task(caller, task, delivery.payload)
    delivery.task = task
    delivery.save()
    body = {"event": delivery.name, "payload": delivery.payload}
    audit_events.record(task, "task.event_sent", body, actor=caller.actor)
    # A wait looks for its event under the same lock before it parks.
    if task.waiting_for == WaitingFor.EVENT:
        wake(task)
