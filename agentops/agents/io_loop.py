"""The event loop of the connections to models and MCP servers.

A connection belongs to the loop that opened it. The apps' async tools run on another loop, so that
one which blocks cannot stall these.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from agentops.sdk.event_loop import EventLoop

Result = TypeVar("Result")

_loop = EventLoop("connections")


def run(work: Awaitable[Result], timeout: float) -> Result:
    """Wait for the work on that loop. After `timeout` seconds, cancel it and raise TimeoutError."""
    return _loop.run(asyncio.wait_for(work, timeout))
