"""Shares a web process among the holders of tokens, so that none of them can slow a trip.

Python runs one thread at a time. A trip that has to share the interpreter with a hundred busy
threads takes a hundred times as long. So only a few API requests run at once. The others wait for
their turn in the event loop, where they need no thread and no database connection.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

# Half of the database's pool, which leaves the rest to the console.
MAX_RUNNING = 5
MAX_RUNNING_FOR_A_USER = 3
# Requests that can keep the interpreter busy for seconds.
MAX_COSTLY_RUNNING = 1
# Each large body is held in memory until its request has been answered.
MAX_LARGE_BODIES_FOR_A_USER = 4
MAX_QUEUE_SECONDS = 60.0
# A trip that takes longer than this is waiting for something else than the interpreter.
MAX_GIVE_WAY_SECONDS = 1.0


class ServerBusy(Exception):
    """The server had no room for the request, and nothing was done."""


@dataclass
class UserQueue:
    """What one user has of this process."""

    turns: "Scheduler"
    open_requests: int = 0
    running: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_RUNNING_FOR_A_USER)
    )
    costly: asyncio.Lock = field(default_factory=asyncio.Lock)
    large_bodies: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_LARGE_BODIES_FOR_A_USER)
    )

    @asynccontextmanager
    async def turn(self, *, is_costly: bool = False) -> AsyncIterator[None]:
        """Wait until the request may run. Raises Busy."""
        # The user's own queue comes first, so a long one does not stand in front of other users.
        queues: list[asyncio.Lock | asyncio.Semaphore] = [self.running, self.turns.running]
        if is_costly:
            queues = [self.costly, self.turns.costly, *queues]
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(MAX_QUEUE_SECONDS):
                    for queue in queues:
                        await held.enter_async_context(queue)
            except TimeoutError:
                raise ServerBusy from None
            await self.turns.give_way()
            yield


# That of the request which is being served.
current_queue: ContextVar[UserQueue] = ContextVar("current_share")


class Scheduler:
    def __init__(self) -> None:
        self.running = asyncio.Semaphore(MAX_RUNNING)
        self.costly = asyncio.Semaphore(MAX_COSTLY_RUNNING)
        self._shares: dict[str, UserQueue] = {}
        self._trips = 0
        self._no_trip = asyncio.Event()
        self._no_trip.set()

    @contextmanager
    def opened_by(self, user: str) -> Iterator[UserQueue]:
        """Count a request among the user's open ones."""
        if user not in self._shares:
            self._shares[user] = UserQueue(self)
        share = self._shares[user]
        share.open_requests += 1
        outer = current_queue.set(share)
        try:
            yield share
        finally:
            current_queue.reset(outer)
            share.open_requests -= 1
            if not share.open_requests:
                del self._shares[user]

    def open_requests(self, user: str) -> int:
        return self._shares[user].open_requests if user in self._shares else 0

    @contextmanager
    def tripping(self) -> Iterator[None]:
        """No other request starts during this block."""
        self._trips += 1
        self._no_trip.clear()
        try:
            yield
        finally:
            self._trips -= 1
            if not self._trips:
                self._no_trip.set()

    async def give_way(self) -> None:
        """Wait until no trip is running."""
        if self._trips:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._no_trip.wait(), MAX_GIVE_WAY_SECONDS)
