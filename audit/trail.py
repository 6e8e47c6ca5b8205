import json
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db import connection, transaction

from audit import search_columns
from audit.actors import Actor
from audit.models import Event, Follower, Leaf, Retention
from audit.redact import masked
from audit.text import replace_non_finite, storable

# An event's columns as JSON, but for those that the database fills in.
EventRow = dict[str, Any]

APPEND = "SELECT audit_append(json_populate_record(NULL::audit_event, %s), agentops_now())"
_strict = json.JSONEncoder(allow_nan=False)


def append(
    action: str,
    actor: Actor,
    body: dict[str, Any],
    *,
    task: UUID | None = None,
    tool: str = "",
    retention: str = Retention.SYSTEM,
) -> int:
    """Record a change, inside the transaction that makes it. A task masks its own secrets."""
    return insert(build_row(action, actor, body if task else masked(body), task, tool, retention))


def insert(event: EventRow) -> int:
    """Returns the event's id."""
    if not connection.in_atomic_block:
        raise RuntimeError(f"{event['action']} must be recorded in the transaction of its change.")
    with connection.cursor() as cursor:
        cursor.execute(APPEND, [json.dumps(event)])
        id: int = cursor.fetchone()[0]
    return id


def build_row(
    action: str, actor: Actor, body: dict[str, Any], task: UUID | None, tool: str, retention: str
) -> EventRow:
    try:
        text = _strict.encode(body | actor.details)
    except ValueError:
        text = _strict.encode(replace_non_finite(body | actor.details))
    name, tool = storable(actor.name), storable(tool)
    # From the body as it will be read back, since that is what they are verified against.
    derived = search_columns.derive(action, name, tool, json.loads(text))
    return derived._asdict() | {
        # Whatever its workflow says, what moves money is a transaction.
        "retention": Retention.TRANSACTION if "amount" in body else retention,
        "action": action,
        "actor": name,
        "via": actor.via,
        "task": task and str(task),
        "tool": tool,
        "body": text,
        "amount": None if derived.amount is None else str(derived.amount),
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


Listener = Callable[[list[Event]], None]
