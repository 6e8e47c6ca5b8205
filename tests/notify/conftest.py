"""Other people's servers, on loopback."""

import asyncio
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from agentops.engine.live_updates import announce
from agentops.notify import notices, sending
from audit import sealing
from tests.driving import advance
from tests.ports import free_port


@pytest.fixture
def smtp():
    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    mails, server = [], Controller(Mailbox(), "127.0.0.1", free_port())
    server.start()
    url = f"mailto://127.0.0.1:{server.port}?from=ops@example.com&to=desk@example.com"
    yield SimpleNamespace(url=url, mails=mails)
    server.stop()


@pytest.fixture
def clock(db):
    """Takes the new events, lets that many seconds pass, and sends what is due."""

    def tick(seconds=0, *, wait=True):
        sealing.seal()
        announce(loop, notices.queue)
        advance(seconds)
        threads = sending.send_due()
        for thread in threads if wait else ():
            thread.join()
        return threads

    with asyncio.Runner() as loop:
        yield tick
