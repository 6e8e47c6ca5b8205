"""Messages that say only "look at this task". Any of them may be lost or repeated."""

import json
import logging
import time
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any, cast
from uuid import UUID

import redis
from django.conf import settings
from kombu.pools import producers

from agentops.site.celery import app

logger = logging.getLogger(__name__)

LOOK = "agentops.look"
# A person may be waiting on the request that sends, and the clock will send again.
TIMEOUT_SECONDS = 1
# After a failure, requests stop paying that timeout for a while.
REST_SECONDS = 3

_resting_until = 0.0


class Lane(StrEnum):
    """Celery queues, in the order that workers drain them."""

    HIGH = "agentops.high"
    NORMAL = "agentops.normal"
    LOW = "agentops.low"

    @classmethod
    def of(cls, priority: int) -> "Lane":
        return cls.HIGH if priority > 0 else cls.LOW if priority < 0 else cls.NORMAL


def send(task_id: UUID, lane: Lane | str, sent_at: datetime) -> None:
    """Send a message to a lane, or to the queue of one worker by its name."""
    global _resting_until
    if time.monotonic() < _resting_until:
        return
    try:
        with producers[_broker()].acquire(block=True, timeout=TIMEOUT_SECONDS) as producer:
            app.send_task(
                LOOK,
                [str(task_id)],
                queue=str(lane),
                headers={"sent_at": sent_at.isoformat()},
                producer=producer,
                retry=False,
                ignore_result=True,
            )
    except Exception as error:  # The change is committed, so nothing here may fail it.
        _resting_until = time.monotonic() + REST_SECONDS
        logger.warning("Redis did not take a wake-up; the clock will send it again: %s", error)


def oldest(lane: Lane) -> datetime | None:
    """When the message at the head of the lane was sent."""
    head = cast(bytes | None, client().lindex(lane.value, -1))
    return datetime.fromisoformat(json.loads(head)["headers"]["sent_at"]) if head else None


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(
        settings.REDIS_URL, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
    )


@cache
def _broker() -> Any:
    impatient = {
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "max_retries": 0,
    }
    return app.connection_for_write(transport_options=impatient)
