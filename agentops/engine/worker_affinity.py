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
from functools import partial

from django.db import transaction
from kombu.entity import Queue
from redis import RedisError

from agentops.engine.execution import Execution, requeue
from agentops.tasks import queue
from agentops.tasks.heartbeats import process_name
from agentops.tasks.models import Task
from agentops.tasks.queue import celery_app

logger = logging.getLogger(__name__)

# Nobody reads the queue of a worker that has died, so Redis drops it after this long.
QUEUE_EXPIRY_SECONDS = 600


class NeedsOneWorker(ABC):
    """A mixin for a tool whose calls cannot be made by just any worker."""

    @abstractmethod
    def choose_worker(self, task: Task) -> str:
        """Return the process name of a living worker that should make this task's call."""


def hand_over_if_needed(execution: Execution, tool: NeedsOneWorker) -> None:
    """Return if this worker may call the tool. Otherwise pass the task on, and raise Unwind."""
    worker = tool.choose_worker(execution.task)
    if worker != process_name():
        name = _queue_of(worker)
        with execution.lock_task() as task:
            try:
                requeue(task, to_queue=name)
            finally:
                # After the message, since Redis sets no expiry on a queue that is empty.
                transaction.on_commit(partial(_expire_when_unread, name))


def own_queue() -> str:
    """Set up the queue that only this worker reads, and return its name."""
    return _queue_of(process_name())


def _queue_of(worker: str) -> str:
    name = f"agentops.worker.{worker}"
    # Declaring it would leave a key in Redis for every worker that has ever run.
    undeclared = Queue(name, routing_key=name, no_declare=True)  # type: ignore[no-untyped-call]
    celery_app.amqp.queues.add(undeclared)
    return name


def _expire_when_unread(name: str) -> None:
    try:
        queue.redis_client().expire(name, QUEUE_EXPIRY_SECONDS)
    except RedisError as error:
        logger.warning("The queue %s got no expiry: %s", name, error)
