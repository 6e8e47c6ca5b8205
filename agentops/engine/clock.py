"""The clock. Any number may run; each piece of work goes to one of them."""

import asyncio
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from django.db import DatabaseError, connection

from agentops.engine import deadlines, duties
from agentops.engine.announcing import Listener, announce
from agentops.engine.due import send_due
from agentops.guards import holds, pace, uses
from agentops.tasks import heartbeats, pruning
from agentops.tasks.schedules import fire_due
from audit import sealing

TICK_SECONDS = 0.25
SEAL_SECONDS = 0.15
PRUNE_SECONDS = 30


def serve(
    listener: Listener, more: Mapping[Callable[[], object], float], ready_file: Path | None
) -> None:
    """The listener is told of every event once. `more` are duties, with the seconds between."""
    stopped = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stopped.set())
    heartbeats.arrive("clock", ready_file)
    connection.close()
    own: dict[Callable[[], object], float] = {
        send_due: TICK_SECONDS,
        holds.release: TICK_SECONDS,
        sealing.seal: SEAL_SECONDS,
        partial(announce, asyncio.Runner(), listener): SEAL_SECONDS,
        sealing.keep_latest: 1,
        deadlines.keep: 1,
        fire_due: 1,
        pace.watch: pace.WATCH_SECONDS,
        prune: PRUNE_SECONDS,
        partial(heartbeats.beat, "clock"): heartbeats.BEAT_SECONDS,
    }
    for thread in [duties.start(duty, every, stopped) for duty, every in {**own, **more}.items()]:
        # A signal that lands on another thread is handled only once this one wakes.
        while thread.is_alive():
            thread.join(TICK_SECONDS)
    with suppress(DatabaseError):
        sealing.seal()
    heartbeats.leave()


def prune() -> None:
    for kept in (pruning, uses, holds, pace):
        kept.prune()
