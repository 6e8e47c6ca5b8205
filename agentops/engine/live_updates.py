"""Tells open pages what has been sealed, and of progress. Only names travel, never data."""

import asyncio
from collections.abc import Iterator
from functools import partial
from uuid import UUID

from channels.layers import get_channel_layer
from django.db import transaction

from agentops.sdk.event_loop import EventLoop
from agentops.tasks import jobs
from audit import trail
from audit.models import Event
from audit.trail import Listener
from audit.visibility import NO_TEAM

GROUP = "console"
READER = "clock"
MAX_BATCH = 5000
MAX_UNSENT_TOPICS = 5000
TIMEOUT_SECONDS = 2

# The topics that Redis has not taken yet, each after the team that may hear of it.
_unsent: set[tuple[str, str]] = set()
_progress_loop = EventLoop("announce progress")


def announce(loop: asyncio.Runner, listener: Listener) -> None:
    """Give newly sealed events to the listener, and their topics to open pages.

    The layer keeps a connection for each event loop, so every call is given the same one.
    """
    # One transaction, so that a crash cannot take events from the listener.
    with transaction.atomic():
        if events := trail.take_sealed(READER, MAX_BATCH):
            listener(events)
    # In a long outage of Redis the rest are dropped, since pages also poll.
    if len(_unsent) < MAX_UNSENT_TOPICS:
        _unsent.update(topic for event in events for topic in _topics(event))
    if _unsent:
        updates = {"the live updates of pages": partial(_tell_pages, loop)}
        jobs.handle_each(updates, max_pause=jobs.MIN_PAUSE_SECONDS)


def announce_progress(task_id: UUID | str, team: str) -> None:
    """Tell the task's pages and streams, without waiting. If this is lost, they look later."""
    message = {"type": "changed", "topics": [(team, f"task.{task_id}")]}
    sending = get_channel_layer().group_send(GROUP, message)
    _progress_loop.submit(asyncio.wait_for(sending, TIMEOUT_SECONDS))


def _tell_pages(loop: asyncio.Runner) -> None:
    topics = sorted(_unsent)
    message = {"type": "changed", "topics": topics}
    loop.run(asyncio.wait_for(get_channel_layer().group_send(GROUP, message), TIMEOUT_SECONDS))
    _unsent.difference_update(topics)


def _topics(event: Event) -> Iterator[tuple[str, str]]:
    family = event.action.partition(".")[0]
    # A new policy may change what anyone sees, although only overseers can read its event.
    yield NO_TEAM if family == "policy" else event.team, family
    yield event.team, "audit"
    if event.task:
        yield event.team, "task"
        yield event.team, f"task.{event.task}"
