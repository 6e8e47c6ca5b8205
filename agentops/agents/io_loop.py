"""The event loop on which the connections to models and MCP servers live.

A connection belongs to the loop that opened it. The apps' async tools run on another loop, so that
a tool which blocks cannot stall these connections. The loop's thread starts on first use.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from agentops.sdk.event_loop import EventLoop

Result = TypeVar("Result")

_loop = EventLoop("connections")


def run(work: Awaitable[Result], timeout: float) -> Result:
    """Run the work on that loop, and return its result.

    After `timeout` seconds the work is cancelled, and TimeoutError is raised.
    """
    return _loop.run(asyncio.wait_for(work, timeout))
