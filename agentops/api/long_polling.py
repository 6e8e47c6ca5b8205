"""Long polls, which hold neither a thread nor a database connection while they wait.

Django keeps a thread for a request until it is answered, so no view waits. A view answers at once,
and calls `hold` if its answer is not yet the one that was asked for. The server then drops that
answer, waits until the task changes, and sends the request through Django again. That also checks
the token again. The MCP gateway is not served by Django, and uses `read` and `until`.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpRequest
from ninja import Query

from agentops.api.scheduler import current_queue
from agentops.api.task_watcher import TaskWatcher, version_of
from agentops.tasks.models import Task

MAX_WAIT_SECONDS = 300
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)]
SCOPE_KEY = "agentops.poll"
# Most calls through the gateway are over before the clock has announced them. So their tasks are
# also checked after each of these pauses, in seconds.
FIRST_PAUSES = (0.03, 0.03, 0.05, 0.1, 0.1)
# Work that takes longer is probably waiting for an MCP server, and lets the next request start.
MAX_TURN_SECONDS = 1
MAX_GATEWAY_THREADS = 32

current_watcher: ContextVar[TaskWatcher] = ContextVar("current_watcher")
_gateway_threads = ThreadPoolExecutor(MAX_GATEWAY_THREADS, "gateway")


class AboutTask(Protocol):
    @property
    def task(self) -> Task: ...


Result = TypeVar("Result")
Found = TypeVar("Found", bound=AboutTask)


@dataclass(frozen=True)
class WaitForChange:
    task_id: UUID
    version: str
    seconds: float


@dataclass
class PollState:
    """What a request keeps from one pass through Django to the next."""

    is_repeat: bool = False
    hold: WaitForChange | None = None
    # How often the task had asked a person when the request first looked.
    times_asked: int | None = None


def state_of(request: HttpRequest) -> PollState:
    poll: PollState = getattr(request, "scope", {}).get(SCOPE_KEY, PollState())
    return poll


def repeat_on_change(request: HttpRequest, task: Task, seconds: float) -> None:
    """Have the view called again once the task changes, or the seconds are over."""
    state_of(request).hold = WaitForChange(task.pk, version_of(task), seconds)


async def read(work: Callable[[], Result]) -> Result:
    """Run blocking code in a thread, when it is the user's turn."""

    def briefly() -> Result:
        try:
            return work()
        finally:
            connection.close()

    in_thread = sync_to_async(briefly, thread_sensitive=False, executor=_gateway_threads)
    async with current_queue.get().turn():
        running = asyncio.ensure_future(in_thread())
        await asyncio.wait([running], timeout=MAX_TURN_SECONDS)
    return await running


async def until(
    look: Callable[[], Found], is_enough: Callable[[Found], bool], seconds: float
) -> Found:
    """Look again whenever the task changes. Returns what was found last."""
    watcher, give_up_at = current_watcher.get(), time.monotonic() + seconds
    while not is_enough(found := await read(look)) and time.monotonic() < give_up_at:
        changed = asyncio.ensure_future(watcher.changed(found.task.pk, version_of(found.task)))
        try:
            for pause in (*FIRST_PAUSES, seconds):
                await asyncio.wait([changed], timeout=min(pause, give_up_at - time.monotonic()))
                if changed.done():
                    break
                watcher.check_soon([found.task.pk])
        finally:
            changed.cancel()
    return found
