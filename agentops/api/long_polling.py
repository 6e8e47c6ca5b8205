"""Long polls, which hold neither a thread nor a database connection while they wait.

Django keeps a thread for a request until it is answered, so no view waits. Instead:

1. The view answers at once. If the client should wait for more, it calls `repeat_on_change` first.
2. `agentops.site.asgi` then drops that response, and has `task_watcher` wait for the task.
3. Once the task changes or the time is over, it sends the request through Django again. That also
   checks the token again.

A stream works the same way, except that step 2 sends each response as a part of the first.

The MCP gateway is not served by Django. It uses `run_in_thread` and `until` instead.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated, Protocol, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async
from django.http import HttpRequest
from ninja import Query

from agentops.api.scheduler import current_queue
from agentops.api.task_watcher import TaskWatcher, version_of
from agentops.db.connections import connection_scope
from agentops.tasks.models import Task

MAX_WAIT_SECONDS = 300
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)]
# Where the ASGI scope holds the request's PollState.
SCOPE_KEY = "agentops.poll"
# Most calls through the gateway are over before the clock has announced them. So their tasks are
# also checked after each of these pauses, in seconds.
FIRST_PAUSES = (0.03, 0.03, 0.05, 0.1, 0.1)
# Work that takes longer is probably waiting for an MCP server, and gives up its permit.
MAX_PERMIT_SECONDS = 1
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
    """A view's request to be called again once the task no longer has this version."""

    task_id: UUID
    version: str
    seconds: float
    # If so, `task_id` is the key of a host, and the version is that of its offers.
    is_for_a_host: bool = False


@dataclass
class PollState:
    """What a request keeps from one pass through Django to the next."""

    is_repeat: bool = False
    wait: WaitForChange | None = None
    # How often the task had asked a person at the request's first pass, by its id.
    times_asked: dict[UUID, int] = field(default_factory=dict)
    # Set by a view whose answers are all sent, as the parts of one response.
    is_stream: bool = False
    # What a stream has sent so far: its last id, and its last wait.
    last_event_id: str = ""
    last_wait: object = None


def state_of(request: HttpRequest) -> PollState:
    """Return the request's poll state. Outside the ASGI application, that is always a new one."""
    poll: PollState = getattr(request, "scope", {}).get(SCOPE_KEY, PollState())
    return poll


def repeat_on_change(request: HttpRequest, task: Task, seconds: float) -> None:
    """Have the view called again once the task changes, or the seconds are over."""
    state_of(request).wait = WaitForChange(task.pk, version_of(task), seconds)


def repeat_on_offer(request: HttpRequest, key: UUID, version: str, seconds: float) -> None:
    """Have the view called again once a host's offers change, or the seconds are over."""
    state_of(request).wait = WaitForChange(key, version, seconds, is_for_a_host=True)


def stream_on_change(request: HttpRequest, task_id: UUID, version: str) -> None:
    """Have the view's answer sent, and the view called again once the stream's version changes."""
    poll = state_of(request)
    poll.is_stream, poll.wait = True, WaitForChange(task_id, version, MAX_WAIT_SECONDS)


async def run_in_thread(work: Callable[[], Result]) -> Result:
    """Run the gateway's blocking code in a thread, once the scheduler has a permit for the user."""
    in_thread = sync_to_async(
        connection_scope()(work), thread_sensitive=False, executor=_gateway_threads
    )
    async with current_queue.get().permit():
        running = asyncio.ensure_future(in_thread())
        await asyncio.wait([running], timeout=MAX_PERMIT_SECONDS)
    return await running


async def until(
    fetch: Callable[[], Found], is_enough: Callable[[Found], bool], seconds: float
) -> Found:
    """Fetch again whenever the task changes, until the result is enough or the time is over.

    Returns the last result in both cases.
    """
    give_up_at = time.monotonic() + seconds
    while True:
        found = await run_in_thread(fetch)
        if is_enough(found) or time.monotonic() >= give_up_at:
            return found
        await _wait_for_change(found.task, give_up_at)


async def _wait_for_change(task: Task, give_up_at: float) -> None:
    watcher = current_watcher.get()
    changed = asyncio.ensure_future(watcher.wait_for_change(task.pk, version_of(task)))
    try:
        for pause in (*FIRST_PAUSES, math.inf):
            await asyncio.wait([changed], timeout=min(pause, give_up_at - time.monotonic()))
            if changed.done():
                return
            watcher.check_soon([task.pk])
    finally:
        changed.cancel()
