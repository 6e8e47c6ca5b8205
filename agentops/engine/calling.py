"""Runs a tool or hook in a thread of its own, so that a timeout can leave it behind."""

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Any

from django.db import connections

from agentops.engine import threads
from agentops.sdk.context import CurrentStep, active_step
from agentops.sdk.errors import NotDone, Refusal, Timeout, Transient, Unstorable, describe
from agentops.sdk.values import Json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    name: str
    fn: Callable[..., Any]
    arguments: dict[str, Any]
    timeout: float
    encode: Callable[[Any], Json]


@dataclass(frozen=True)
class Answer:
    """What came of one attempt. A tool can return and still leave an error: `Unstorable`."""

    returned: bool
    output: Json = None
    error: BaseException | None = None
    duration: timedelta | None = None
    # The engine's answer in place of the tool's, which has not come.
    abandoned: bool = False


def call(
    job: Job,
    current: CurrentStep,
    give_up_at: float,
    on_late: Callable[[Answer], None] = lambda _: None,
) -> Answer:
    """`give_up_at` is on the monotonic clock. An answer that comes after it goes to `on_late`."""
    answers: SimpleQueue[Answer] = SimpleQueue()
    # Taken by the tool when it answers, or by the timeout, whichever is first.
    first = threading.Lock()

    def attempt() -> None:
        active_step.set(current)
        answer = _answer(job, give_up_at)
        try:
            if first.acquire(blocking=False):
                answers.put(answer)
            else:
                on_late(answer)
        finally:
            connections.close_all()

    threads.start(attempt)
    with suppress(Empty):
        return answers.get(timeout=max(give_up_at - time.monotonic(), 0))
    if not first.acquire(blocking=False):
        return answers.get()
    error = Timeout(f"no answer within {job.timeout:g} s")
    duration = timedelta(seconds=job.timeout)
    return Answer(returned=False, error=error, duration=duration, abandoned=True)


def _answer(job: Job, give_up_at: float) -> Answer:
    started = time.monotonic()

    def elapsed() -> timedelta:
        return timedelta(seconds=time.monotonic() - started)

    try:
        # A process that was frozen after admission may find that people have since settled it.
        if started >= give_up_at:
            raise Transient("the deadline passed before the tool was called")
        value = job.fn(**job.arguments)
        if inspect.isawaitable(value):
            value = asyncio.run(_awaited(value, give_up_at))
    except BaseException as error:  # SystemExit too: it ends an attempt, not a worker.
        if not isinstance(error, Refusal | NotDone):
            logger.warning("%s raised", job.name, exc_info=error)
        return Answer(returned=False, error=error, duration=elapsed())
    try:
        return Answer(returned=True, output=job.encode(value), duration=elapsed())
    except Exception as error:  # Also the app's own validators and serializers.
        cause = error if isinstance(error, Unstorable) else describe(error)
        unstorable = Unstorable(f"{job.name} ran, but its result cannot be stored: {cause}")
        return Answer(returned=True, error=unstorable, duration=elapsed())


async def _awaited(value: Awaitable[Any], give_up_at: float) -> Any:
    # Unlike a thread, a coroutine can be stopped.
    async with asyncio.timeout(give_up_at - time.monotonic()):
        return await value
