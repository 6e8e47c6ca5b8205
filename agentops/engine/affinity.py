"""Sends a call to the one worker that can make it.

Any worker can run almost any step. The exception is a tool that needs something in one worker's
memory, such as an open connection to an MCP server. A worker that meets such a tool asks it which
worker should make the call. If the answer is another worker, it lets the task go and sends a
message to that worker's own queue.

Like every message, this one may be lost. The task stays due, so the clock sends it to the common
queue again, and whoever takes it asks the tool again. That also covers a worker that has died.
"""

import logging
from abc import ABC, abstractmethod
from datetime import datetime
from functools import partial
from uuid import UUID

from django.db import connection, transaction
from kombu.entity import Queue
from redis import RedisError

from agentops.engine import parking
from agentops.engine.turn import Turn
from agentops.site.celery import app
from agentops.tasks import queue
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import State, Task
from audit.now import now

logger = logging.getLogger(__name__)

# Nobody reads the queue of a worker that has died, so Redis drops it after this long.
QUEUE_EXPIRY_SECONDS = 600


class NeedsOneWorker(ABC):
    """A mixin for a tool whose calls cannot be made by just any worker."""

    @abstractmethod
    def choose_worker(self, task: Task) -> str:
        """Return the process name of a living worker that should make this task's call."""


def hand_over_if_needed(turn: Turn, tool: object) -> None:
    """Return if this worker may call the tool. Otherwise pass the task on, and raise Unwind."""
    if not isinstance(tool, NeedsOneWorker):
        return
    worker = tool.choose_worker(turn.task)
    connection.close()
    if worker == process_name():
        return
    with turn.lease.holding() as task:
        if task.state == State.EXECUTING:
            task.prepare()
        task.lease_expires_at = None
        task.wake_at = task.sent_at = sent_at = now()
        task.save(update_fields=parking.STANDING)
        transaction.on_commit(partial(_send, task.pk, worker, sent_at))


def own_queue() -> str:
    """Set up the queue that only this worker reads, and return its name."""
    return _queue_of(process_name())


def _queue_of(worker: str) -> str:
    name = f"agentops.worker.{worker}"
    # Declaring it would leave a key in Redis for every worker that has ever run.
    undeclared = Queue(name, routing_key=name, no_declare=True)  # type: ignore[no-untyped-call]
    app.amqp.queues.add(undeclared)
    return name


def _send(task_id: UUID, worker: str, sent_at: datetime) -> None:
    name = _queue_of(worker)
    queue.send(task_id, name, sent_at)
    try:
        queue.client().expire(name, QUEUE_EXPIRY_SECONDS)
    except RedisError as error:
        logger.warning("The queue of %s got no expiry: %s", worker, error)
