"""One event loop for the process, because a connection belongs to the loop that opened it."""

import asyncio
import threading
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, name="connections", daemon=True).start()


def run(work: Awaitable[Result], timeout: float) -> Result:
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, timeout), _loop).result()
