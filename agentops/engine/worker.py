"""A Celery worker that looks at the tasks it is told about."""

import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import UUID

from celery.exceptions import SecurityWarning
from celery.signals import setup_logging, worker_shutting_down
from django.conf import settings
from django.db import DatabaseError, connection

from agentops.engine import affinity, duties, ending, finishing, lease_renewer, leases, watching
from agentops.engine.leases import Unwind
from agentops.engine.takeovers import CHECK_SECONDS, Takeovers
from agentops.engine.turn import Turn
from agentops.site.celery import app
from agentops.stack.errors import StackError
from agentops.tasks import heartbeats, queue, statements
from agentops.tasks.models import StepStatus, WaitingFor
from agentops.tasks.waking import wake_all

logger = logging.getLogger(__name__)

# After this long a task goes to the back of the queue, so that long ones cannot fill a worker.
TIME_SLICE_SECONDS = 10

held_leases = lease_renewer.HeldLeases()
stopping = threading.Event()


def look(task_id: UUID | str, time_slice: float = TIME_SLICE_SECONDS) -> None:
    """Run the task until it waits, ends or has had its time slice."""
    try:
        if task := leases.claim(UUID(str(task_id))):
            take(Turn(task, time_slice, stopping.is_set))
    except DatabaseError as error:
        logger.warning(
            "Task %s will be looked at again, after: %r",
            task_id,
            error,
            extra={"task": str(task_id)},
        )
    finally:
        connection.close()


def take(turn: Turn) -> None:
    with held_leases.keeping(turn.task.pk, turn.lease.fence), suppress(Unwind), turn.in_engine():
        _take(turn)


def _take(turn: Turn) -> None:
    if turn.task.pause:
        # Or a dead worker's attempt would stay in flight for as long as the pause.
        if turn.steps and (last := turn.steps[-1]).status == StepStatus.RUNNING:
            tool = turn.tool(last.tool)
            finishing.end_attempt(turn, tool, last, tool.retry)
        turn.park(WaitingFor.PAUSE, turn.task.pause)
    if turn.task.ending:
        ending.carry_out(turn)
    watching.run_workflow(turn)


def serve(threads: int, ready_file: Path | None) -> None:
    """Run tasks until SIGTERM, and then let the attempts in flight end. A crash raises."""
    app.task(name=queue.LOOK)(look)
    worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    # With a receiver here, Celery leaves logging as the settings made it.
    setup_logging.connect(lambda **_: None, weak=False)
    warnings.simplefilter("ignore", SecurityWarning)
    # Takeovers begin before Celery has put in its own handler, and they too must be drained.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    heartbeats.arrive("worker", ready_file)

    stopped = threading.Event()
    keep_renewing = partial(held_leases.keep_renewer_running, renewer_settings())
    duties.start(keep_renewing, lease_renewer.SIGN_OF_LIFE_SECONDS, stopped, "renew leases")
    beat = partial(heartbeats.beat, "worker")
    beating = duties.start(beat, heartbeats.BEAT_SECONDS, stopped, "worker heartbeat")
    with suppress(DatabaseError):  # They also wake themselves, a little later.
        wake_all(WaitingFor.CODE)
    connection.close()
    takeovers = Takeovers(look, threads)
    watcher = duties.start(takeovers.start_due, CHECK_SECONDS, stopping, "take over tasks")
    try:
        celery_worker = app.Worker(
            hostname=heartbeats.process_name(),
            pool_cls="threads",
            concurrency=threads,
            queues=[affinity.own_queue(), *(lane.value for lane in queue.Lane)],
            quiet=True,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        )
        celery_worker.start()
        # Celery logs an error that it cannot recover from, and then returns as if it were asked to.
        if not stopping.is_set() and celery_worker.exitcode != 0:
            raise StackError("The worker has stopped after an error. Its log has the cause.")
    finally:
        stopping.set()
        watcher.join()
        takeovers.pool.shutdown()
        stopped.set()
        beating.join()
        statements.close()
        heartbeats.leave()


def renewer_settings() -> lease_renewer.Settings:
    parameters = connection.get_connection_params()
    return lease_renewer.Settings(
        # The others are Django's own adapters.
        database={name: v for name, v in parameters.items() if isinstance(v, str | int)},
        worker=heartbeats.process_name(),
        worker_pid=os.getpid(),
        lease_seconds=settings.AGENTOPS_LEASE_SECONDS,
        heartbeat_seconds=heartbeats.ALIVE_FOR.total_seconds(),
    )
