"""A Celery worker that looks at the tasks it is told about."""

import logging
import threading
import warnings
from contextlib import suppress
from functools import partial
from uuid import UUID

from celery.exceptions import SecurityWarning
from celery.signals import setup_logging, worker_shutting_down
from django.conf import settings
from django.db import DatabaseError, connection

from agentops.engine import duties, hot_path, leases
from agentops.engine.leases import Keeper, Lease
from agentops.engine.replay import Replay
from agentops.engine.takeovers import CHECK_SECONDS, Takeovers
from agentops.site.celery import app
from agentops.tasks import heartbeats, queue
from agentops.tasks.models import WaitingFor
from agentops.tasks.waking import wake_all

logger = logging.getLogger(__name__)

# Three renewals in a row may be missed before a healthy worker loses a task.
RENEWALS_PER_LEASE = 4

keeper = Keeper()
stopping = threading.Event()


def look(task_id: UUID | str) -> None:
    """Run the task until it waits, ends or has had its time slice."""
    try:
        if task := leases.claim(UUID(str(task_id))):
            lease = Lease(task.pk, task.fence)
            with keeper.keeping(lease):
                Replay(lease, task, stopping.is_set).run()
    except DatabaseError as error:
        logger.warning("Task %s will be looked at again, after: %r", task_id, error)
    finally:
        connection.close()


def serve(threads: int) -> None:
    """Returns after SIGTERM, once the attempts in flight have ended."""
    app.task(name=queue.LOOK)(look)
    worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    # With a receiver here, Celery leaves logging as the settings made it.
    setup_logging.connect(lambda **_: None, weak=False)
    warnings.simplefilter("ignore", SecurityWarning)

    stopped = threading.Event()
    duties.start(keeper.renew, settings.AGENTOPS_LEASE_SECONDS / RENEWALS_PER_LEASE, stopped)
    beating = duties.start(partial(heartbeats.beat, "worker"), heartbeats.BEAT_SECONDS, stopped)
    takeovers = Takeovers(look, threads)
    watching = duties.start(takeovers.start_due, CHECK_SECONDS, stopping)
    with suppress(DatabaseError):  # They also wake themselves, a little later.
        wake_all(WaitingFor.CODE)
    connection.close()
    try:
        app.Worker(
            hostname=heartbeats.process_name(),
            pool_cls="threads",
            concurrency=threads,
            queues=[lane.value for lane in queue.Lane],
            quiet=True,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()
    finally:
        stopping.set()
        watching.join()
        takeovers.pool.shutdown()
        stopped.set()
        beating.join()
        hot_path.close()
        heartbeats.leave()
