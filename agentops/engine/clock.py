"""The clock, which runs the periodic jobs. Any number may run; each piece of work goes to one."""

import asyncio
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from django.db import connection

from agentops.engine import deadlines, duties
from agentops.engine.announcing import Listener, announce
from agentops.engine.due import send_due
from agentops.guards import holds, pace, uses
from agentops.tasks import heartbeats, jobs, pruning
from agentops.tasks.schedules import fire_due
from audit import outside, sealing

TICK_SECONDS = 0.25
SEAL_SECONDS = 0.15
PRUNE_SECONDS = 30


class Periodic(NamedTuple):
    """A job for the clock: the name that people see, its function, and the seconds between runs."""

    name: str
    work: jobs.Work
    every: float


def serve(listener: Listener, more: Iterable[Periodic], ready_file: Path | None) -> None:
    """Run the clock's own jobs and `more`, until a signal. The listener hears each event once."""
    stopped = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stopped.set())
    heartbeats.arrive("clock", ready_file)
    connection.close()
    own = [
        Periodic("wake due tasks", send_due, TICK_SECONDS),
        Periodic("release held tasks", holds.release, TICK_SECONDS),
        Periodic("seal the trail", seal, SEAL_SECONDS),
        Periodic("copy seals to their folder", sealing.keep_latest, 1),
        Periodic("announce events", partial(announce, asyncio.Runner(), listener), SEAL_SECONDS),
        Periodic("keep approval deadlines", deadlines.keep, 1),
        Periodic("fire schedules", fire_due, 1),
        Periodic("watch the pace of workflows", pace.watch, pace.WATCH_SECONDS),
        Periodic("prune old records", prune, PRUNE_SECONDS),
        Periodic("clock heartbeat", partial(heartbeats.beat, "clock"), heartbeats.BEAT_SECONDS),
    ]
    for thread in [duties.start(job.work, job.every, stopped, job.name) for job in [*own, *more]]:
        # A signal that lands on another thread is handled only once this one wakes.
        while thread.is_alive():
            thread.join(TICK_SECONDS)
    # In a thread, so that a folder of seals that hangs cannot keep the clock from stopping.
    last_seal = threading.Thread(target=jobs.Job("seal the trail", seal).run, daemon=True)
    last_seal.start()
    last_seal.join(duties.STOP_SECONDS)
    heartbeats.leave()


def seal() -> None:
    """Seal the pending events, whether or not the folder of seals takes the copies."""

    def copy(note: str) -> None:
        # The job that copies seals tries again, and reports the folder. Each seal covers all the
        # events before it, so one later copy makes up for every missed one.
        with suppress(OSError):
            outside.keep(note)

    sealing.seal(lambda note: jobs.handle_each({"the copy of a seal": partial(copy, note)}))


def prune() -> None:
    jobs.handle_each(
        {
            "checkpoints": pruning.prune,
            "the use of limits": uses.prune,
            "the holds of finished tasks": holds.prune,
            "the pace of workflows": pace.prune,
            "heartbeats": heartbeats.prune,
        }
    )
