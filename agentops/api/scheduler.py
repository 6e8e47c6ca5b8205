"""Limits how many API requests run at once, so that they cannot slow a trip of the kill switch.

`agentops.site.asgi` has the whole story. A request needs a *permit* to run. Until it has one, it
waits in the event loop, where it needs no thread and no database connection. It waits for:

1. If it is costly, its user's earlier costly requests, and then everyone else's.
2. One of its user's permits.
3. One of the process's permits.
4. Any trip that is running.

The user's own limit comes before the shared one, so that a user with a long queue does not make
other users wait behind all of it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

# Half of the database's pool, which leaves the rest to the console.
MAX_RUNNING = 5
MAX_RUNNING_FOR_A_USER = 3
# A costly request is one that can keep the interpreter busy for seconds.
MAX_COSTLY_RUNNING = 1
# Each large body is held in memory until its request has been answered.
MAX_LARGE_BODIES_FOR_A_USER = 4
# Each upload or download of a file has a temporary file or a thread.
MAX_TRANSFERS_FOR_A_USER = 4
MAX_QUEUE_SECONDS = 60.0
# A trip that takes longer than this is waiting for something other than the interpreter.
MAX_WAIT_FOR_TRIP_SECONDS = 1.0

# The queue of the user whose request is being served.
current_queue: ContextVar["UserQueue"] = ContextVar("current_queue")


class ServerBusy(Exception):
    """The server had no room for the request, and nothing was done."""


class Scheduler:
    """The permits of one web process, and a queue for each user who has requests open."""

    def __init__(self) -> None:
        self.permits = asyncio.Semaphore(MAX_RUNNING)
        self.costly_permits = asyncio.Semaphore(MAX_COSTLY_RUNNING)
        self._queues: dict[str, UserQueue] = {}
        self._running_trips = 0
        self._no_trip_is_running = asyncio.Event()
        self._no_trip_is_running.set()

    @contextmanager
    def open_request(self, user: str) -> Iterator["UserQueue"]:
        """Count a request as open during this block, and give it the user's queue."""
        if user not in self._queues:
            self._queues[user] = UserQueue(self)
        queue = self._queues[user]
        queue.open_requests += 1
        previous = current_queue.set(queue)
        try:
            yield queue
        finally:
            current_queue.reset(previous)
            queue.open_requests -= 1
            if not queue.open_requests:
                del self._queues[user]

    def count_open_requests(self, user: str) -> int:
        """Return how many of the user's requests have begun and are not yet answered."""
        return self._queues[user].open_requests if user in self._queues else 0

    @contextmanager
    def running_trip(self) -> Iterator[None]:
        """Keep other requests from starting during this block."""
        self._running_trips += 1
        self._no_trip_is_running.clear()
        try:
            yield
        finally:
            self._running_trips -= 1
            if not self._running_trips:
                self._no_trip_is_running.set()

    async def wait_for_trips(self) -> None:
        """Wait until no trip is running, for at most MAX_WAIT_FOR_TRIP_SECONDS."""
        if self._running_trips:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._no_trip_is_running.wait(), MAX_WAIT_FOR_TRIP_SECONDS)


class UserQueue:
    """Where one user's requests wait for their permits."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.open_requests = 0
        self.large_bodies = asyncio.Semaphore(MAX_LARGE_BODIES_FOR_A_USER)
        self.transfers = asyncio.Semaphore(MAX_TRANSFERS_FOR_A_USER)
        self._scheduler = scheduler
        self._permits = asyncio.Semaphore(MAX_RUNNING_FOR_A_USER)
        self._costly_permit = asyncio.Lock()

    @asynccontextmanager
    async def permit(self, *, is_costly: bool = False) -> AsyncIterator[None]:
        """Wait until the request may run, and hold its permit during the block.

        Raises ServerBusy after MAX_QUEUE_SECONDS.
        """
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(MAX_QUEUE_SECONDS):
                    if is_costly:
                        await held.enter_async_context(self._costly_permit)
                        await held.enter_async_context(self._scheduler.costly_permits)
                    await held.enter_async_context(self._permits)
                    await held.enter_async_context(self._scheduler.permits)
            except TimeoutError:
                raise ServerBusy from None
            await self._scheduler.wait_for_trips()
            yield
