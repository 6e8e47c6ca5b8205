"""The clock's second duty: tell open pages what has changed. Only names travel, never data."""

import asyncio
from collections.abc import Iterator

from channels.layers import get_channel_layer

from audit import trail
from audit.models import Event

GROUP = "console"
MAX_BATCH = 5000
TIMEOUT_SECONDS = 2


def announce(loop: asyncio.Runner) -> None:
    """The layer keeps a connection for each event loop, so every call is given the same one."""
    changed = {topic for event in trail.take_pending(MAX_BATCH) for topic in _topics(event)}
    if changed:
        message = {"type": "changed", "topics": sorted(changed)}
        loop.run(asyncio.wait_for(get_channel_layer().group_send(GROUP, message), TIMEOUT_SECONDS))


def _topics(event: Event) -> Iterator[str]:
    yield event.action.partition(".")[0]
    yield "audit"
    if event.task:
        yield "task"
        yield f"task.{event.task}"
