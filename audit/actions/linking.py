"""Says which action an event is part of.

An event leaves a handle, such as "step 2 of this task". A later event joins the same action by
looking for a handle. If it finds none, it either begins an action or is part of none.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from audit.models import Event

SUCCESSES = ("attempt.succeeded", "step.succeeded")
# The types of step that carry on the call of the step before them.
CONTINUATIONS = ("fallback", "last_good", "escalation", "retry")
TASK_CONTROLS = (
    "task.paused",
    "task.resumed",
    "task.cancel_requested",
    "task.event_sent",
    "task.run_again",
    "batch.stopped",
)
MAX_HANDLE_CHARS = 200


class Link(NamedTuple):
    """The fields of an `ActionEvent`."""

    event_id: int
    action_id: int
    handle: str
    is_undo: bool


def link_all(events: Iterable[Event], earlier: Mapping[str, Link]) -> list[Link]:
    """Return the links of these events, which are in order.

    `earlier` has the first stored link for each of their `wanted_handles`.
    """
    known, links = dict(earlier), []
    for event in events:
        if link := _link(event, known):
            links.append(link)
            if link.handle not in known or known[link.handle].event_id >= event.pk:
                known[link.handle] = link
    return links


def wanted_handles(event: Event) -> list[str]:
    """Return the handles by which the event may join an action, the surest first."""
    if event.task is None:
        return [_handle("request", event.text("approval"))] if event.text("approval") else []
    if not isinstance(step := event.body.get("step"), int):
        return []
    handles = [_handle("effect", event.text("undoes"))] if event.text("undoes") else []
    handles.append(_handle("step", event.task, step))
    if event.text("type") in CONTINUATIONS:
        handles.append(_handle("step", event.task, step - 1))
    return handles


def is_undo(event: Event) -> bool:
    """Whether the event says that it is about undoing a call."""
    return bool(event.text("undoes")) or event.text("type") == "undo"


def _link(event: Event, known: Mapping[str, Link]) -> Link | None:
    for handle in wanted_handles(event):
        if (found := known.get(handle)) and found.event_id < event.pk:
            undoes = found.is_undo or is_undo(event)
            return Link(event.pk, found.action_id, _own_handle(event), undoes)
    if _begins_an_action(event):
        return Link(event.pk, event.pk, _own_handle(event), is_undo(event))
    return None


def _own_handle(event: Event) -> str:
    if event.action in SUCCESSES and (key := event.text("idempotency_key")):
        # Only an undoing can follow a success, and it may come from another task.
        return _handle("effect", key)
    if event.task is None:
        return next(iter(wanted_handles(event)), "")
    return _handle("step", event.task, event.text("step")) if "step" in event.body else ""


def _begins_an_action(event: Event) -> bool:
    if event.task is None:
        # The clock's routine verifications would bury the rest.
        return (event.action, event.actor) != ("audit.verified", "system")
    if "step" not in event.body:
        return event.action in TASK_CONTROLS
    has_effect = event.text("effect") not in ("", "read")
    return has_effect or event.action.startswith("approval.") or event.text("gate") == "deny"


def _handle(*parts: object) -> str:
    # An index refuses a very long value, and one forged event must not stop the list.
    return " ".join(map(str, parts))[:MAX_HANDLE_CHARS]
