"""The client's event loop, on which hosts and sync graphs run async tools."""

import asyncio
import sys

import pytest
from agentops_gate.event_loop import EventLoop


async def running_loop():
    return asyncio.get_running_loop()


def test_a_tool_that_exits_ends_only_its_own_call():
    async def exiting():
        sys.exit(3)

    loop = EventLoop("test")
    first = loop.run(running_loop())
    with pytest.raises(SystemExit):
        loop.run(exiting())
    assert loop.run(running_loop()) is first
