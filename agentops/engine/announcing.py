"""Tells open pages what has been sealed. Only names travel, never data."""

import asyncio
from collections.abc import Callable, Iterator

from channels.layers import get_channel_layer
from django.db import transaction

from audit import trail
from audit.models import Event

GROUP = "console"
MAX_BATCH = 5000
TIMEOUT_SECONDS = 2

Listener = Callable[[list[Event]], None]


def announce(loop: asyncio.Runner, listener: Listener) -> None:
    """The layer keeps a connection for each event loop, so every call is given the same one."""
    # One transaction, so that a crash cannot take events from the listener.
    with transaction.atomic():
        if events := trail.take_sealed("clock", MAX_BATCH):
            listener(events)
    changed = {topic for event in events for topic in _topics(event)}
    if changed:
        message = {"type": "changed", "topics": sorted(changed)}
        loop.run(asyncio.wait_for(get_channel_layer().group_send(GROUP, message), TIMEOUT_SECONDS))


def _topics(event: Event) -> Iterator[str]:
    yield event.action.partition(".")[0]
    yield "audit"
    if event.task:
        yield "task"
        yield f"task.{event.task}"
