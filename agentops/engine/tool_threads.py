"""Calls a tool or a hook in a thread of its own, so that a timeout can leave it behind.

Python cannot stop a thread. So after a timeout the function goes on running, and its answer is
passed on as a late one. A function that has not begun by then is never called.
"""

import inspect
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

from django.db import connection

from agentops.db.connections import connection_scope
from agentops.engine import async_tools
from agentops.sdk.context import CurrentStep, active_step
from agentops.sdk.errors import Interrupted, NotDone, Refusal, Timeout, Unstorable, describe_error
from agentops.sdk.values import Json
from agentops.tasks import trace_context
from agentops.tasks.errors import ErrorText

logger = logging.getLogger(__name__)

# With less of its timeout left, a healthy tool would time out, and leave its outcome unknown.
MIN_SHARE_OF_TIMEOUT = 1 / 2

Inbox = SimpleQueue[Callable[[], None]]
_idle_threads: list[Inbox] = []


class NotCalled(Interrupted, Refusal):
    """The attempt came too late to call the tool. That is the worker's fault, not the tool's."""

    def __init__(self) -> None:
        super().__init__(ErrorText.TOO_LATE_TO_CALL())


@dataclass(frozen=True)
class Invocation:
    """A function to call, with its arguments and the way to turn its result into JSON."""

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
    invocation: Invocation,
    current: CurrentStep,
    give_up_at: float,
    on_late: Callable[[Answer], None] = lambda _: None,
) -> Answer:
    """Call the function, and wait for its answer until `give_up_at` on the monotonic clock.

    An answer that comes after that goes to `on_late`.
    """
    # It can be cancelled only until the function begins, so a timeout knows whether it has.
    answer: Future[Answer] = Future()

    def begin() -> Any:
        time_left = give_up_at - time.monotonic()
        # A process that was frozen after admission may find that people have since ruled it out.
        if time_left < invocation.timeout * MIN_SHARE_OF_TIMEOUT:
            raise NotCalled
        if not answer.set_running_or_notify_cancel():
            raise NotCalled
        return invocation.fn(**invocation.arguments)

    def attempt() -> None:
        active_step.set(current)
        if current.traceparent:
            # The thread has a new context for each piece of work, so this ends with the call.
            trace_context.make_current(current.traceparent)
        with suppress(InvalidStateError):  # Cancelled, so nobody waits for it.
            answer.set_result(_answer(invocation, begin, give_up_at))

    run_in_thread(attempt)
    with suppress(TimeoutError):
        return answer.result(timeout=max(give_up_at - time.monotonic(), 0))
    if answer.cancel():
        return Answer(returned=False, error=NotCalled())
    if answer.done():
        return answer.result()
    answer.add_done_callback(lambda late: on_late(late.result()))
    error = Timeout(ErrorText.NO_ANSWER_WITHIN(seconds=f"{invocation.timeout:g}"))
    duration = timedelta(seconds=invocation.timeout)
    return Answer(returned=False, error=error, duration=duration, abandoned=True)


def _answer(invocation: Invocation, begin: Callable[[], Any], give_up_at: float) -> Answer:
    started = time.monotonic()

    def elapsed() -> timedelta:
        return timedelta(seconds=time.monotonic() - started)

    try:
        value = _value(invocation, begin, give_up_at)
    except BaseException as error:  # SystemExit too: it ends an attempt, not a worker.
        if not isinstance(error, Refusal | NotDone):
            logger.warning("%s raised", invocation.name, exc_info=error)
        told = async_tools.flatten(error) if isinstance(error, BaseExceptionGroup) else error
        return Answer(returned=False, error=told, duration=elapsed())
    try:
        return Answer(returned=True, output=invocation.encode(value), duration=elapsed())
    except Exception as error:  # Also the app's own validators and serializers.
        cause = error if isinstance(error, Unstorable) else describe_error(error)
        unstorable = Unstorable(ErrorText.RESULT_NOT_STORED(tool=invocation.name, cause=cause))
        return Answer(returned=True, error=unstorable, duration=elapsed())


def _value(invocation: Invocation, begin: Callable[[], Any], give_up_at: float) -> Any:
    if inspect.iscoroutinefunction(invocation.fn):
        # It begins only on the loop, which another tool may be blocking.
        return async_tools.run(begin, give_up_at)
    value = begin()
    return async_tools.run(lambda: value, give_up_at) if inspect.isawaitable(value) else value


def run_in_thread(work: Callable[[], None]) -> None:
    """Start the work in an idle thread or a new one, with no context variable set.

    Threads are used again, because starting one takes longer than an empty tool does. This is no
    executor, because that would wait at exit for a tool or a workflow that never returns.
    """
    # The caller is about to wait, and must not keep a connection meanwhile.
    connection.close()
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = Inbox()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(work)


def _serve(inbox: Inbox) -> None:
    while True:
        with connection_scope():
            Context().run(inbox.get())
        _idle_threads.append(inbox)
