"""The clock process, which runs the periodic jobs. `serve` lists them.

Any number of clocks may run, and each piece of work goes to one of them.
"""

import asyncio
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q

from agentops.db.connections import connection_scope
from agentops.engine import approval_expiry, deploys
from agentops.engine.batches import dispatch
from agentops.engine.live_updates import announce
from agentops.guards import breakers, held_tasks, kill_switch, limits, running_totals
from agentops.guards.policy import rechecks
from agentops.tasks import heartbeats, job_runner, jobs, pruning, queue
from agentops.tasks.files import pruning as file_pruning
from agentops.tasks.models import Task, WaitingFor
from agentops.tasks.queue import Lane, wake_all
from agentops.tasks.schedules import fire_due
from audit import seal_files, sealing
from audit.actions import index
from audit.now import Now
from audit.trail import Listener
from audit.verification import runs

TICK_SECONDS = 0.25
SEAL_SECONDS = 0.15
PRUNE_SECONDS = 30
# The time that a message may take from its commit to the queue, or from the queue to its lease.
IN_TRANSIT = timedelta(seconds=2)
MAX_BATCH = 500


class Periodic(NamedTuple):
    """A job for the clock: the name that people see, its function, and the seconds between runs."""

    name: str
    work: jobs.Work
    every: float


def serve(listener: Listener, more: Iterable[Periodic], ready_file: Path | None) -> None:
    """Run the clock's own jobs and `more`, until a signal. The listener hears each event once."""
    stopped = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stopped.set())
    with connection_scope():
        heartbeats.announce_ready("clock", ready_file)
    own_jobs = [
        Periodic("wake due tasks", send_due, TICK_SECONDS),
        Periodic("release held tasks", held_tasks.wake_held_tasks, TICK_SECONDS),
        Periodic("seal the trail", seal, SEAL_SECONDS),
        Periodic("copy seals to their folder", sealing.save_latest_seal, 1),
        Periodic("list the trail's actions", list_actions, 1),
        Periodic("verify the trail", runs.Background(), runs.CLOCK_SECONDS),
        Periodic("announce events", partial(announce, asyncio.Runner(), listener), SEAL_SECONDS),
        Periodic("keep approval deadlines", approval_expiry.remind_and_expire, 1),
        Periodic("start the lines of batches", dispatch.start_due_lines, 1),
        Periodic("check waiting tasks against new code", deploys.WakeChangedTasks(), 1),
        Periodic("check requests against a new policy", rechecks.wake_next, rechecks.WAKE_SECONDS),
        Periodic("keep the totals of limits", running_totals.move_all, running_totals.MOVE_SECONDS),
        Periodic("fire schedules", fire_due, 1),
        Periodic("watch the pace of workflows", breakers.watch_pace, breakers.WATCH_PACE_SECONDS),
        Periodic("prune old records", prune, PRUNE_SECONDS),
        Periodic("clock heartbeat", partial(heartbeats.beat, "clock"), heartbeats.BEAT_SECONDS),
    ]
    all_jobs = [*own_jobs, *more]
    threads = [job_runner.start(job.work, job.every, stopped, job.name) for job in all_jobs]
    for thread in threads:
        # A signal that lands on another thread is handled only once this one wakes.
        while thread.is_alive():
            thread.join(TICK_SECONDS)
    # The last seal has a thread, so that a folder that hangs cannot keep the clock from stopping.
    last_seal = threading.Thread(target=jobs.Job("seal the trail", seal).run, daemon=True)
    last_seal.start()
    last_seal.join(job_runner.STOP_SECONDS)
    heartbeats.announce_stopped()


def seal() -> None:
    """Seal the pending events, whether or not the folder of seals takes the copies."""

    def copy(note: str) -> None:
        # The job that copies seals tries again, and reports the folder. Each seal covers all the
        # events before it, so one later copy makes up for every missed one.
        with suppress(OSError):
            seal_files.save_seal(note)

    sealing.seal(lambda note: jobs.handle_each({"the copy of a seal": partial(copy, note)}))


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


def send_due() -> None:
    """Make sure that every task that needs a worker has a message in the queue."""
    # This is checked on every tick, so a task that parks just after a release is woken too.
    if kill_switch.current() is None:
        wake_all(WaitingFor.KILL_SWITCH)
    # The usual case costs one query. A filter on Now() could not use the index.
    next_up = Task.objects.filter(wake_at__isnull=False).annotate(moment=Now()).order_by("wake_at")
    wake_at, moment = next_up.values_list("wake_at", "moment").first() or (None, None)
    if wake_at is None or moment is None or wake_at > moment:
        return
    lanes = {
        f"the queue {lane}": partial(_send_to_lane, lane, due, moment)
        for lane, due in _due_by_lane(moment).items()
    }
    # The pause after a failure stays short, because tasks have to start once Redis is back.
    jobs.handle_each(lanes, max_pause=jobs.MIN_PAUSE_SECONDS)


def _send_to_lane(lane: Lane, due: Q, moment: datetime) -> None:
    """Send a message for each due task that has had none, or whose message is lost."""
    needs_message = Q(sent_at=None)
    if oldest := _oldest_send_in_lane(lane, due, moment):
        needs_message |= Q(sent_at__lt=oldest - IN_TRANSIT)
    with transaction.atomic():
        unsent = Task.objects.filter(due, needs_message)
        batch = unsent.select_for_update(no_key=True, skip_locked=True).order_by("wake_at")
        ids = list(batch.values_list("pk", flat=True)[:MAX_BATCH])
        Task.objects.filter(pk__in=ids).update(sent_at=moment)
    for task_id in ids:
        queue.send(task_id, lane)


def _oldest_send_in_lane(lane: Lane, due: Q, moment: datetime) -> datetime | None:
    """Return the time before which every message has left the lane, or None if none need have.

    A lane is first in, first out. So if it has N messages, only the N due tasks that were sent
    last can still be in it. An older task that is still due has lost its message. However long a
    backlog waits, nothing is sent again while the lane has as many messages as there are tasks.

    The count can be off in two ways, and both pass as the lane moves on:

    - A message whose task is no longer due hides one loss, until that message has been taken.
    - A task that was sent to one worker's own queue may get an older task a second message.
    """
    waiting = queue.length(lane)
    if waiting == 0:
        return moment
    newest_first = Task.objects.filter(due, sent_at__isnull=False).order_by("-sent_at")
    return newest_first.values_list("sent_at", flat=True)[waiting - 1 :].first()


def _due_by_lane(moment: datetime) -> dict[Lane, Q]:
    free = Q(lease_expires_at=None, wake_at__lte=moment)
    return {
        Lane.HIGH: free & Q(priority__gt=0),
        Lane.NORMAL: free & Q(priority=0),
        Lane.LOW: free & Q(priority__lt=0),
    }
