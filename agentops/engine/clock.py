"""The clock process, which runs the periodic jobs. `own_jobs` lists them.

Any number of clocks may run, and each piece of work goes to one of them. Most jobs sleep until
they may have work, so an idle clock makes little more than the one query of `job_conditions`.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from agentops.db import statements
from agentops.db.connections import connection_scope
from agentops.engine import approval_expiry, deploys, due_tasks, live_updates
from agentops.engine.batches import dispatch
from agentops.guards import breakers, held_tasks, limits, running_totals
from agentops.guards.policy import rechecks
from agentops.tasks import heartbeats, job_runner, jobs, pruning, schedules
from agentops.tasks.files import pruning as file_pruning
from agentops.tasks.job_conditions import POLL_SECONDS, Condition, Poller
from audit import seal_files, sealing
from audit.actions import index
from audit.trail import Listener
from audit.verification import runs

TICK_SECONDS = 0.25
SEAL_SECONDS = 0.15
# After a run that has sealed this many events, the next comes with the first poll after the rest,
# which is about half a second later.
BUSY_EVENTS = 30
BUSY_REST_SECONDS = 0.4
PRUNE_SECONDS = 30
ANNOUNCE_JOB = "announce events"

HAS_PENDING_EVENTS = Condition("(SELECT max(event_id) FROM audit_pending) IS NOT NULL")
LATEST_SEAL = "SELECT note FROM audit_seal ORDER BY size DESC LIMIT 1"
# A leaf that no seal covers is a finding too.
ENDS_OF_THE_TRAIL = f"SELECT (({LATEST_SEAL}), min(index), max(index)) FROM audit_leaf"
# The column holds JSON as text.
IS_VERIFICATION_REQUESTED = "SELECT requested_by <> 'null' FROM audit_verificationstate"


class Periodic(NamedTuple):
    """A job for the clock: the name that people see, its function, and the seconds between runs.

    With a condition, the job runs only when that is met.
    """

    name: str
    work: jobs.Work
    every: float
    condition: Condition | None = None


def serve(listener: Listener, more: Iterable[Periodic], ready_file: Path | None) -> None:
    """Run the clock's own jobs and `more`, until a signal. The listener hears each event once."""
    stopped = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stopped.set())
    with connection_scope():
        heartbeats.announce_ready("clock", ready_file)
    poller = Poller()
    all_jobs = [
        # New seals are announced at once, and not after the next poll.
        *own_jobs(listener, after_seal=partial(poller.wake, ANNOUNCE_JOB)),
        *more,
        Periodic("look for work", poller.poll, POLL_SECONDS),
    ]
    woken = {
        job.name: poller.add(job.name, job.condition, job.every)
        for job in all_jobs
        if job.condition
    }
    threads = [
        job_runner.start(job.work, job.every, stopped, job.name, woken.get(job.name))
        for job in all_jobs
    ]
    for thread in threads:
        # A signal that lands on another thread is handled only once this one wakes.
        while thread.is_alive():
            thread.join(TICK_SECONDS)
            poller.wake_all_if_silent()
    # The last seal has a thread, so that a folder that hangs cannot keep the clock from stopping.
    last_seal = threading.Thread(target=jobs.Job("seal the trail", seal).run, daemon=True)
    last_seal.start()
    last_seal.join(job_runner.STOP_SECONDS)
    statements.close()
    heartbeats.announce_stopped()


def own_jobs(listener: Listener, after_seal: Callable[[], None]) -> list[Periodic]:
    """Return the jobs of the engine, and of the packages below it."""
    announce = partial(live_updates.announce, asyncio.Runner(), listener)
    verify, check_code = runs.Background(), deploys.WakeChangedTasks()
    may_verify = Condition(IS_VERIFICATION_REQUESTED, ENDS_OF_THE_TRAIL, verify.is_due)
    has_new_slot = Condition(is_due=schedules.SlotWatch().has_slot_come)
    return [
        Periodic("wake due tasks", due_tasks.send_due, TICK_SECONDS, due_tasks.HAS_WORK),
        Periodic(
            "release held tasks", held_tasks.wake_held_tasks, TICK_SECONDS, held_tasks.HAS_WORK
        ),
        Periodic("seal the trail", Sealer(after_seal), SEAL_SECONDS, HAS_PENDING_EVENTS),
        Periodic(
            "copy seals to their folder",
            sealing.save_latest_seal,
            1,
            Condition(changes=LATEST_SEAL),
        ),
        Periodic("list the trail's actions", list_actions, 1, is_behind(index.READER)),
        Periodic("verify the trail", verify, runs.CLOCK_SECONDS, may_verify),
        Periodic(ANNOUNCE_JOB, announce, SEAL_SECONDS, is_behind(live_updates.READER)),
        Periodic(
            "keep approval deadlines",
            approval_expiry.remind_and_expire,
            1,
            approval_expiry.HAS_WORK,
        ),
        Periodic("start the lines of batches", dispatch.start_due_lines, 1, dispatch.HAS_WORK),
        Periodic("check waiting tasks against new code", check_code, 1, check_code.has_work),
        Periodic(
            "check requests against a new policy",
            rechecks.wake_next,
            rechecks.WAKE_SECONDS,
            rechecks.HAS_WORK,
        ),
        Periodic(
            "keep the totals of limits",
            running_totals.move_all,
            running_totals.MOVE_SECONDS,
            running_totals.HAS_WORK,
        ),
        Periodic("fire schedules", schedules.fire_due, 1, has_new_slot),
        Periodic(
            "watch the pace of workflows",
            breakers.watch_pace,
            breakers.WATCH_PACE_SECONDS,
            breakers.HAS_PACE_TO_WATCH,
        ),
        Periodic("prune old records", prune, PRUNE_SECONDS),
        Periodic("clock heartbeat", partial(heartbeats.beat, "clock"), heartbeats.BEAT_SECONDS),
    ]


def is_behind(reader: str) -> Condition:
    """Return the condition that this reader of the trail has sealed events to take."""
    taken = f"(SELECT taken FROM audit_follower WHERE name = '{reader}')"
    return Condition(f"(SELECT max(index) FROM audit_leaf) >= coalesce({taken}, 0)")


class Sealer:
    """The job that seals. Under load it makes fewer and larger seals, which costs far less.

    It goes by the number of events, so that a client which waits for one task after another
    still hears of each at once.
    """

    def __init__(self, after_seal: Callable[[], None]) -> None:
        self.after_seal = after_seal
        self.rests_until = 0.0

    def __call__(self) -> None:
        if monotonic() < self.rests_until:
            return
        if count := seal():
            self.after_seal()
            if count >= BUSY_EVENTS:
                self.rests_until = monotonic() + BUSY_REST_SECONDS


def seal() -> int:
    """Seal the pending events, whether or not the folder takes the copies. Returns how many."""

    def copy(note: str) -> None:
        # The job that copies seals tries again, and reports the folder. Each seal covers all the
        # events before it, so one later copy makes up for every missed one.
        with suppress(OSError):
            seal_files.save_seal(note)

    return sealing.seal(lambda note: jobs.handle_each({"the copy of a seal": partial(copy, note)}))


def list_actions() -> None:
    """Take the newly sealed events into the list of actions."""
    started = monotonic()
    # After an upgrade there may be millions. The job then works half of the time.
    while index.backlog() and index.follow() == index.MAX_BATCH and monotonic() < started + 1:
        pass


def prune() -> None:
    """Delete the records that are no longer needed."""
    jobs.handle_each(
        {
            "checkpoints": pruning.prune,
            "files": file_pruning.prune,
            "the use of limits": limits.prune_uses,
            "the holds of finished tasks": held_tasks.prune,
            "the pace of workflows": breakers.prune_pace,
            "heartbeats": heartbeats.prune,
        }
    )
