"""Wakes the requests that wait for a task to change.

A waiting request is only a future in the event loop. One watcher reads the versions of the tasks
for all of them, in one query, at these moments:

1. When a wait begins, since the task may have changed after the request read it.
2. When the clock announces an event of the task, through Redis.
3. Every SWEEP_SECONDS, because Redis may lose an announcement.

The trail and the offers to a host are watched in the same way, each under an id of its own.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from uuid import UUID

from asgiref.sync import sync_to_async
from channels.layers import get_channel_layer
from django.db import DatabaseError, InterfaceError

from agentops.db.connections import connection_scope
from agentops.engine.live_updates import GROUP
from agentops.sdk.values import digest
from agentops.tasks.models import Task
from audit import tree

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 2.0
# The least time between two queries. The waits that begin within it share one.
GATHER_SECONDS = 0.02
RESUBSCRIBE_SECONDS = 5
# Each lease raises the fence, so two waits that look alike still have different versions.
VERSION_FIELDS = (
    "fence",
    "state",
    "waiting_for",
    "ending",
    "pause",
    "lease_expires_at",
    "continues_id",
)
# The audit trail is watched like a task with this id. Its version is its number of leaves.
TRAIL = UUID(int=0)


def version_of(task: Task) -> str:
    """Return a value that changes when the task moves, waits, ends, or is paused or resumed."""
    return _version([getattr(task, name) for name in VERSION_FIELDS])


def _version(values: list[object]) -> str:
    *others, lease_expires_at, continues_id = values
    # A request that follows a chain must not take the next task for the one that it has seen.
    place = [str(continues_id)] if continues_id else []
    # Renewing a lease is no change.
    return digest([*others, lease_expires_at is None, *place])[:16]


@connection_scope()
def read_versions(ids: Collection[UUID]) -> dict[UUID, str]:
    """Return the present version of each of these tasks, in one query."""
    rows = Task.objects.filter(pk__in=ids).values_list("pk", *VERSION_FIELDS)
    trail = {TRAIL: str(tree.sealed_size())} if TRAIL in ids else {}
    return {id: _version(values) for id, *values in rows} | trail


class TaskWatcher:
    """Watches tasks for all the requests of one event loop. The first wait starts its loops."""

    def __init__(self, read: Callable[[Collection[UUID]], dict[UUID, str]]) -> None:
        """`read` returns the versions of some tasks."""
        self.read = read
        # For each task, its waits with the version that each has seen.
        self._waits: dict[UUID, dict[asyncio.Future[None], str]] = {}
        self._to_check: set[UUID] = set()
        self._has_work = asyncio.Event()
        self._loops: list[asyncio.Task[None]] = []

    async def wait_for_change(self, id: UUID, version: str) -> None:
        """Return once the task's version differs from this one."""
        if not self._loops:
            loops = (self._check_forever(), self._listen_forever(), self._sweep_forever())
            self._loops = [asyncio.create_task(loop) for loop in loops]
        wait = asyncio.get_running_loop().create_future()
        self._waits.setdefault(id, {})[wait] = version
        self.check_soon([id])
        try:
            await wait
        finally:
            del self._waits[id][wait]
            if not self._waits[id]:
                del self._waits[id]

    def check_soon(self, ids: Collection[UUID]) -> None:
        """Have the next query read those of these tasks that some request is waiting for."""
        if watched := self._waits.keys() & ids:
            self._to_check |= watched
            self._has_work.set()

    async def _check_forever(self) -> None:
        """Read the tasks that are to be checked, and end the waits whose version is outdated."""
        while await self._has_work.wait():
            await asyncio.sleep(GATHER_SECONDS)
            self._has_work.clear()
            # Copied first: a wait that begins during the query has seen a newer version than it.
            waits = {id: dict(self._waits.get(id, {})) for id in self._to_check}
            self._to_check = set()
            # While the database is away the waits go on, and the next sweep tries again.
            with suppress(DatabaseError, InterfaceError):
                versions = await sync_to_async(self.read, thread_sensitive=False)(list(waits))
                for id, seen in waits.items():
                    for wait, version in seen.items():
                        if version != versions.get(id) and not wait.done():
                            wait.set_result(None)

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.check_soon(self._waits)

    async def _listen_forever(self) -> None:
        """Check each task that the clock announces, and subscribe again if Redis goes away."""
        layer = get_channel_layer()
        while True:
            try:
                channel = await layer.new_channel()
                await layer.group_add(GROUP, channel)
                while True:
                    topics = [topic for _, topic in (await layer.receive(channel))["topics"]]
                    ids = (topic.removeprefix("task.") for topic in topics if "task." in topic)
                    self.check_soon([UUID(id) for id in ids])
                    self.check_soon([TRAIL] if "audit" in topics else [])
            except Exception as error:
                logger.warning("Long polls end later while Redis does not answer: %r", error)
                await asyncio.sleep(RESUBSCRIBE_SECONDS)
