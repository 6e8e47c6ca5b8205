"""Long polls, which hold neither a thread nor a database connection while they wait.

Django keeps a thread for a request until it is answered, so no view waits. Instead:

1. The view answers at once. If the client should wait for more, it calls `repeat_on_change` first.
2. `agentops.site.asgi` then drops that response, and has `task_watcher` wait for the task.
3. Once the task changes or the time is over, it sends the request through Django again. That also
   checks the token again.

A stream works the same way, except that step 2 sends each response as a part of the first.
"""

from dataclasses import dataclass, field
from typing import Annotated
from uuid import UUID

from django.http import HttpRequest
from ninja import Query

from agentops.api.task_watcher import version_of
from agentops.tasks.models import Task

MAX_WAIT_SECONDS = 300
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)]
# Where the ASGI scope holds the request's PollState.
SCOPE_KEY = "agentops.poll"


@dataclass(frozen=True)
class WaitForChange:
    """A view's request to be called again once what it watches no longer has this version."""

    # The id of a task, the key of a host, or `task_watcher.TRAIL`.
    id: UUID
    version: str
    seconds: float
    # If so, the version is that of the host's offers.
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
