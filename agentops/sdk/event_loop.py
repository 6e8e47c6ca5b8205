"""An event loop that lives as long as the process, for code that runs in ordinary threads.

A connection belongs to the loop that opened it. With a new loop for each call, a client that is
kept in a module would break on its second use.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

Result = TypeVar("Result")

# For `asyncio.to_thread` and name lookups. All calls share them, and Python's default of a few
# threads would make each wait for the others. They are started only as they are needed.
MAX_THREADS = 2000


class EventLoop:
    """An event loop in a thread of its own, which starts on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run the coroutine on the loop, and wait for its result."""
        return self.submit(work).result()

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Start the coroutine on the loop, with the caller's context variables."""
        with self._starting:
            if self._loop is None:
                self._loop = self._start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _start(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(MAX_THREADS, self._name))
        threading.Thread(target=_serve, args=[loop], name=self._name, daemon=True).start()
        return loop


def is_in_event_loop() -> bool:
    """Whether this thread is running an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _serve(loop: asyncio.AbstractEventLoop) -> NoReturn:
    while True:
        # asyncio lets these two stop the loop, but one task must not strand all the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
