from typing import Any
from uuid import UUID

from django.db import connection, transaction

from audit.actors import Actor
from audit.models import Event, Pending
from audit.text import folded, words


def append(
    action: str, actor: Actor, body: dict[str, Any], *, task: UUID | None = None, tool: str = ""
) -> Event:
    """Record a change, inside the transaction that makes it."""
    if not connection.in_atomic_block:
        raise RuntimeError(f"{action} must be recorded in the transaction of its change.")
    return Event.objects.create(
        action=action,
        actor=actor.name,
        via=actor.via,
        task=task,
        tool=tool,
        body=body,
        search=search_text(action, actor, tool, body),
    )


def search_text(action: str, actor: Actor, tool: str, body: dict[str, Any]) -> str:
    # The body's own keys are the same in every event, so they would match everything.
    found = dict.fromkeys([action, actor.name, tool, *words(list(body.values()))])
    return folded("\n".join(found))


def take_pending(limit: int) -> list[Event]:
    """Events that nobody has taken yet, without their bodies. Each goes to one caller."""
    with transaction.atomic():
        pending = Pending.objects.select_for_update(skip_locked=True).order_by("pk")
        ids = list(pending.values_list("pk", flat=True)[:limit])
        if not ids:
            return []
        Pending.objects.filter(pk__in=ids).delete()
        return list(Event.objects.filter(pk__in=ids).defer("body", "search"))
