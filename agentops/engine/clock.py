"""The clock. Any number may run; each piece of work goes to one of them."""

import asyncio
import signal
import threading
from functools import partial

from agentops.engine import duties
from agentops.engine.announcing import announce
from agentops.engine.due import send_due
from agentops.tasks import heartbeats
from agentops.tasks.pruning import prune
from agentops.tasks.schedules import fire_due

TICK_SECONDS = 0.25
SCHEDULE_SECONDS = 1
PRUNE_SECONDS = 30


def serve() -> None:
    stopped = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stopped.set())
    threads = [
        duties.start(send_due, TICK_SECONDS, stopped),
        duties.start(partial(announce, asyncio.Runner()), TICK_SECONDS, stopped),
        duties.start(fire_due, SCHEDULE_SECONDS, stopped),
        duties.start(prune, PRUNE_SECONDS, stopped),
        duties.start(partial(heartbeats.beat, "clock"), heartbeats.BEAT_SECONDS, stopped),
    ]
    for thread in threads:
        thread.join()
    heartbeats.leave()
