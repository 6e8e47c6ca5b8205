"""Asks a worker to run a task.

1. The request is the task's own `wake_at`, which commits with whatever caused it.
2. After that commit, a Celery message with the task's id goes to the lane for its priority.
3. The worker that gets the message takes the task's lease, if the task is still due.

So any message may be lost or repeated without harm, and `engine.due_tasks` sends a lost one
again. Celery carries no results, timers or retries.
"""

import logging
import time
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from functools import cache, partial
from typing import Any
from uuid import UUID

import redis
from celery import Celery
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from kombu.pools import producers

from agentops.tasks.models import LARGE_FIELDS, Task, WaitingFor
from audit.now import Now, now

logger = logging.getLogger(__name__)

# Messages that wait in Redis during an upgrade have this name, so it cannot change.
MESSAGE_NAME = "agentops.look"
# A person may be waiting on the request that sends, and the clock will send again.
TIMEOUT_SECONDS = 1
# After a failure, requests stop paying that timeout for a while.
REST_SECONDS = 3

_resting_until = 0.0


# Celery's Django fixup would put the working directory first on the import path.
celery_app = Celery("agentops", fixups=[], set_as_current=False)
celery_app.conf.update(
    broker_url=settings.REDIS_URL,
    # Without these two, another project's CELERY_BROKER_URL in the environment would win.
    broker_read_url=settings.REDIS_URL,
    broker_write_url=settings.REDIS_URL,
    broker_connection_retry_on_startup=True,
    # The default gives up after 100 tries.
    broker_connection_max_retries=None,
    broker_transport_options={
        # The clock sends again what a dead worker had fetched, so Redis need keep no copy.
        "ack_emulation": False,
        "queue_order_strategy": "priority",
        "priority_steps": [0],
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
    },
    task_ignore_result=True,
    # Or each new thread would search every installed package for a backend of its own.
    result_backend_thread_safe=True,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)


class Lane(StrEnum):
    """Celery queues, in the order that workers drain them."""

    HIGH = "agentops.high"
    NORMAL = "agentops.normal"
    LOW = "agentops.low"

    @classmethod
    def of(cls, priority: int) -> "Lane":
        """Return the lane for a task of this priority."""
        return cls.HIGH if priority > 0 else cls.LOW if priority < 0 else cls.NORMAL


def wake(task: Task) -> None:
    """Make a locked task due now, unless it has ended."""
    if task.is_final:
        return
    if task.sent_at:
        # Its message is on its way. The clock counts messages to find the lost ones, so a second
        # message could hide another task's loss.
        task.wake_at = now()
    else:
        mark_due(task, now())
    task.save(update_fields=["wake_at", "sent_at"])


def mark_due(task: Task, at: datetime, *, to_queue: str = "") -> None:
    """Make the task due, and send its message once that has committed. The caller saves it."""
    task.wake_at = at
    # A worker that holds the lease finds the wake-up when it lets go, and sends the message then.
    if task.lease_expires_at is None:
        task.sent_at = at
        transaction.on_commit(partial(send, task.pk, to_queue or Lane.of(task.priority)))


def wake_sleeping(tasks: QuerySet[Task], *, to_queue: str = "") -> None:
    """Wake those of the tasks that have no worker, message or lock. Call it in a transaction."""
    asleep = tasks.filter(lease_expires_at=None, sent_at=None).defer(*LARGE_FIELDS)
    for task in asleep.select_for_update(no_key=True, skip_locked=True):
        mark_due(task, now(), to_queue=to_queue)
        task.save(update_fields=["wake_at", "sent_at"])


@transaction.atomic
def wake_all(waiting_for: WaitingFor, among: Collection[UUID] | None = None) -> None:
    """Wake the tasks that wait for this, except locked ones. The clock sends the messages."""
    asleep = Task.objects.filter(waiting_for=waiting_for, lease_expires_at=None).exclude(
        wake_at__lte=Now()
    )
    asleep = asleep if among is None else asleep.filter(pk__in=among)
    unlocked = asleep.select_for_update(no_key=True, skip_locked=True)
    Task.objects.filter(pk__in=unlocked.values("pk")).update(wake_at=Now(), sent_at=None)


def send(task_id: UUID, lane: Lane | str) -> None:
    """Send a message to a lane, or to the queue of one worker by its name."""
    global _resting_until
    if time.monotonic() < _resting_until:
        return
    try:
        with producers[_broker()].acquire(block=True, timeout=TIMEOUT_SECONDS) as producer:
            celery_app.send_task(
                MESSAGE_NAME,
                [str(task_id)],
                queue=str(lane),
                producer=producer,
                retry=False,
                ignore_result=True,
            )
    except Exception as error:  # The change is committed, so nothing here may fail it.
        _resting_until = time.monotonic() + REST_SECONDS
        logger.warning("Redis did not take a wake-up; the clock will send it again: %s", error)


def length(lane: Lane) -> int:
    """Return how many messages wait in the lane."""
    # A Celery queue is a Redis list of the same name, since `priority_steps` does not split it.
    return redis_client().llen(lane.value)


@cache
def redis_client() -> redis.Redis:
    """Return this process's client for the Redis that holds the lanes."""
    return redis.Redis.from_url(
        settings.REDIS_URL, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
    )


@cache
def _broker() -> Any:
    """Return the connection for sending, which gives up far sooner than a worker's own."""
    impatient = {
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "max_retries": 0,
    }
    return celery_app.connection_for_write(transport_options=impatient)
