"""An event loop that lasts as long as the process, on which sync code runs async tools.

A connection belongs to the loop that opened it. With a new loop for each call, an HTTP client that
is kept in a module would break on its second use.
"""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NoReturn


class EventLoop:
    """An event loop in a thread of its own, which starts on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def run(self, work: Awaitable[Any]) -> Any:
        """Await the work on the loop, and return its result. This blocks the calling thread."""
        with self._starting:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[loop], name=self._name, daemon=True).start()
                self._loop = loop
        return asyncio.run_coroutine_threadsafe(_as_coroutine(work), self._loop).result()


async def _as_coroutine(work: Awaitable[Any]) -> Any:
    return await work


def _serve(loop: asyncio.AbstractEventLoop) -> NoReturn:
    while True:
        # asyncio lets these two stop the loop, but one tool must not strand all the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
