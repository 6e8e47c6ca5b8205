"""Appends events to the trail, and hands sealed events to those who follow it."""

import json
from collections.abc import Callable
from typing import Any, TypedDict
from uuid import UUID

from django.db import connection, transaction

from audit import search_columns
from audit.actors import Actor
from audit.bulk import IsAmong
from audit.models import Event, Follower, Leaf, Retention
from audit.redact import masked
from audit.text import replace_non_finite, storable
from audit.visibility import ALL_TEAMS, NO_TEAM


class EventRow(TypedDict):
    """An event's columns, ready to be sent as JSON. The database adds its id, time and salt."""

    retention: str
    action: str
    actor: str
    via: str
    task: str | None
    tool: str
    body: str
    search: str
    pairs: list[int] | None
    approvers: list[str] | None
    amount: str | None
    currency: str
    team: str


# What is called with events that have just happened.
Listener = Callable[[list[Event]], None]

APPEND_SQL = "SELECT audit_append(json_populate_record(NULL::audit_event, %s), agentops_now())"
_strict_json = json.JSONEncoder(allow_nan=False)


def append(
    action: str,
    actor: Actor,
    body: dict[str, Any],
    *,
    task: UUID | None = None,
    tool: str = "",
    retention: str = Retention.SYSTEM,
) -> int:
    """Record a change, inside the transaction that makes it. Returns the event's id.

    The body is masked here, unless the event is a task's. A task knows more about its secrets, and
    has to mask them itself.
    """
    return insert(build_row(action, actor, body if task else masked(body), task, tool, retention))


def insert(event: EventRow) -> int:
    """Store a row from `build_row`, in the caller's transaction. Returns the event's id."""
    if not connection.in_atomic_block:
        raise RuntimeError(f"{event['action']} must be recorded in the transaction of its change.")
    with connection.cursor() as cursor:
        cursor.execute(APPEND_SQL, [json.dumps(event)])
        id: int = cursor.fetchone()[0]
    return id


def build_row(
    action: str, actor: Actor, body: dict[str, Any], task: UUID | None, tool: str, retention: str
) -> EventRow:
    """Return an event's row without storing it. The body has to be masked already."""
    try:
        text = _strict_json.encode(body | actor.details)
    except ValueError:
        text = _strict_json.encode(replace_non_finite(body | actor.details))
    name, tool = storable(actor.name), storable(tool)
    # From the body as it will be read back, since that is what they are verified against.
    columns = search_columns.derive(action, name, tool, json.loads(text))
    return {
        # Whatever its workflow says, what moves money is a transaction.
        "retention": Retention.TRANSACTION if "amount" in body else retention,
        "action": action,
        "actor": name,
        "via": actor.via,
        "task": str(task) if task else None,
        "tool": tool,
        "body": text,
        "search": columns.search,
        "pairs": columns.pairs,
        "approvers": columns.approvers,
        "amount": None if columns.amount is None else str(columns.amount),
        "currency": columns.currency,
        "team": columns.team,
    }


def take_sealed(reader: str, limit: int) -> list[Event]:
    """Return the next sealed events that this reader has not had, without their bodies."""
    with transaction.atomic():
        follower, _ = Follower.objects.get_or_create(name=reader)
        leaves = Leaf.objects.filter(index__gte=follower.taken).order_by("index")
        if not (taken := dict(leaves.values_list("index", "event_id")[:limit])):
            return []
        # If several processes read under this name, only the one that moves the row gets them.
        unmoved = Follower.objects.filter(name=reader, taken=follower.taken)
        if not unmoved.update(taken=max(taken) + 1):
            return []
        events = Event.objects.filter(IsAmong("pk", taken.values()))
        return list(events.only("action", "task", "team"))


def team_for_overseers() -> str:
    """Return the team for an event that may quote any team's work. Without teams it is none."""
    return ALL_TEAMS if Event.objects.filter(team__gt=NO_TEAM).exists() else NO_TEAM
