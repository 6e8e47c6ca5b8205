"""Runs the coroutines of async tools and hooks, all on one event loop.

A refusal such as `Transient` says that nothing happened, but it speaks only for the code that
raised it. So this module also notes which asyncio tasks a tool runs side by side. If one of them
refuses, the others may still have had an effect.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from agentops.sdk.errors import NotDone, Refusal, describe_error
from agentops.sdk.event_loop import EventLoop
from agentops.sdk.retry import retry_after

MAX_ERRORS_NAMED = 3

AsyncTask = asyncio.Task[Any]


class ConcurrentError(Exception):
    """Part of a tool failed while other parts of it ran. Its `__cause__` is that failure."""


class Subtasks:
    """The asyncio tasks that one attempt has started, in sets of those that ran side by side."""

    def __init__(self) -> None:
        self._sets_by_parent: dict[AsyncTask | None, list[list[AsyncTask]]] = {}
        self._is_closed = False

    def add(self, parent: AsyncTask | None, task: AsyncTask) -> None:
        if self._is_closed:
            return
        sets = self._sets_by_parent.setdefault(parent, [])
        if not sets or all(earlier.done() for earlier in reversed(sets[-1])):
            sets.append([])
        sets[-1].append(task)

    def beside(self, error: BaseException) -> Iterator[AsyncTask]:
        """The tasks that ran at the same time as one that ended with this error."""
        for sets in self._sets_by_parent.values():
            for tasks in sets:
                if any(_error_of(task) is error for task in tasks):
                    yield from (task for task in tasks if _error_of(task) is not error)

    def unfinished(self) -> Iterator[AsyncTask]:
        for sets in self._sets_by_parent.values():
            yield from (task for tasks in sets for task in tasks if not task.done())

    def close(self) -> None:
        """Stop collecting. A shared client's own tasks outlive the attempt that started them."""
        self._is_closed = True
        self._sets_by_parent.clear()


# Models and MCP servers have another loop, so a tool that blocks this one does not stall them.
_loop = EventLoop("async tools")
_subtasks: ContextVar[Subtasks] = ContextVar("subtasks")


def run(start: Callable[[], Awaitable[Any]], give_up_at: float) -> Any:
    """Call `start` on the loop, and wait for what it returns. It is cancelled at the deadline."""
    value, error = _loop.run(_outcome(start, give_up_at))
    if error is not None:
        raise error
    return value


def flatten(group: BaseExceptionGroup[BaseException]) -> ConcurrentError:
    """Return one error that names the members of a group, and is retried as one of them.

    It is never a refusal, because a group does not tell what succeeded or was cancelled in it.
    """
    members = list(_members(group))
    messages = list(dict.fromkeys(map(describe_error, members)))
    error = ConcurrentError("; ".join(messages[:MAX_ERRORS_NAMED]))
    error.__cause__ = max(members, key=retry_after)
    return error


async def _outcome(
    start: Callable[[], Awaitable[Any]], give_up_at: float
) -> tuple[Any, BaseException | None]:
    """Await what `start` returns, and return its value or its error.

    The error is not raised, because asyncio would swap some errors on their way to a thread.
    """
    asyncio.get_running_loop().set_task_factory(_noted_task)
    subtasks = Subtasks()
    _subtasks.set(subtasks)
    try:
        async with asyncio.timeout(give_up_at - time.monotonic()):
            return await start(), None
    except BaseException as error:
        others = [*subtasks.beside(error), *subtasks.unfinished()]
        # They must not have their effects after the attempt has been recorded as failed.
        for task in others:
            task.cancel()
        all_refused = all(isinstance(_error_of(task), Refusal) for task in others)
        if isinstance(error, Refusal | NotDone) and not all_refused:
            doubt = ConcurrentError(describe_error(error))
            doubt.__cause__ = error
            return None, doubt
        return None, error
    finally:
        subtasks.close()


def _noted_task(loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> AsyncTask:
    task = asyncio.Task(work, loop=loop, **options)
    if subtasks := _subtasks.get(None):
        subtasks.add(asyncio.current_task(loop), task)
    return task


def _error_of(task: AsyncTask) -> BaseException | None:
    return task.exception() if task.done() and not task.cancelled() else None


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error
