import json
from typing import Any
from uuid import UUID

from django.db import connection, transaction

from audit import columns
from audit.actors import Actor
from audit.models import Event, Follower, Leaf, Retention
from audit.redact import masked
from audit.text import finite, storable


def append(
    action: str,
    actor: Actor,
    body: dict[str, Any],
    *,
    task: UUID | None = None,
    tool: str = "",
    retention: str = Retention.SYSTEM,
) -> Event:
    """Record a change, inside the transaction that makes it. A task masks its own secrets."""
    if not connection.in_atomic_block:
        raise RuntimeError(f"{action} must be recorded in the transaction of its change.")
    return Event.objects.create(
        **fields(action, actor, body if task else masked(body), tool, retention), task=task
    )


def fields(
    action: str, actor: Actor, body: dict[str, Any], tool: str, retention: str
) -> dict[str, Any]:
    """An event's columns, but for its task and those that the database fills in."""
    # As it will be read back, since that is what the search columns are verified against.
    body = json.loads(json.dumps(finite(body | actor.details)))
    name, tool = storable(actor.name), storable(tool)
    derived = columns.derived(action, name, tool, body)
    return derived._asdict() | {
        # Whatever its workflow says, what moves money is a transaction.
        "retention": str(Retention.TRANSACTION if "amount" in body else retention),
        "action": action,
        "actor": name,
        "via": actor.via,
        "tool": tool,
        "body": body,
    }


def take_sealed(reader: str, limit: int) -> list[Event]:
    """The next events that this reader has not had, without their bodies."""
    with transaction.atomic():
        follower, _ = Follower.objects.get_or_create(name=reader)
        leaves = Leaf.objects.filter(index__gte=follower.taken).order_by("index")
        if not (taken := dict(leaves.values_list("index", "event_id")[:limit])):
            return []
        # Of several callers, one moves it on.
        if not Follower.objects.filter(name=reader, taken=follower.taken).update(
            taken=max(taken) + 1
        ):
            return []
        return list(Event.objects.filter(pk__in=taken.values()).only("action", "task"))
