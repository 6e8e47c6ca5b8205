"""Sends a call to an upstream MCP server from a worker, and closes the connections left unused.

The two jobs that close connections start with this process's first call.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from django.db import DatabaseError

from agentops.agents.mcp_gateway import connections, sessions
from agentops.agents.mcp_gateway.results import NEW_CONNECTION_KEY
from agentops.agents.mcp_gateway.sessions import Session
from agentops.db.connections import connection_scope
from agentops.engine import worker
from agentops.sdk import registry
from agentops.sdk.context import current_step
from agentops.sdk.errors import Transient
from agentops.sdk.values import Json
from agentops.tasks import job_runner
from agentops.tasks.models import Task

IDLE_SECONDS = 30 * 60
DRAIN_CHECK_SECONDS = 1
IDLE_CHECK_SECONDS = 60


def call_tool(server: str, tool: str, args: dict[str, Json], timeout: float) -> Json:
    """Make the current step's call on its conversation's connection, and return the result."""
    give_up_at = time.monotonic() + timeout
    session = None if registry.upstreams[server].shared else _current_session(server)
    _start_cleanup_jobs_once()
    # Connecting has to give up well before the tool's timeout. After that timeout the outcome
    # would be unknown, although the call was never sent.
    connect_seconds = min(connections.CONNECT_SECONDS, timeout * 0.75)
    with connections.borrow(server, session, connect_seconds) as connection:
        if session and _note_connection(session, connection.id):
            connection.is_unannounced_replacement = True
        seconds_left = give_up_at - time.monotonic()
        if seconds_left <= 0:
            raise Transient("the deadline passed before the call was sent")
        result = connection.call(tool, args, seconds_left)
        if connection.is_unannounced_replacement:
            connection.is_unannounced_replacement = False
            result["_meta"] = {NEW_CONNECTION_KEY: True}
        return result


def close_idle() -> None:
    """Close the connections of conversations that have gone quiet and wait for no call."""
    for session, seconds in connections.idle_seconds().items():
        if seconds >= IDLE_SECONDS and not session.has_open_calls():
            connections.close(session)
            sessions.forget_old()


def hand_back_if_draining() -> None:
    """Free the idle sessions of a stopping worker. It may take minutes more to finish its calls."""
    if worker.stopping.is_set():
        for session in connections.idle_seconds():
            session.give_up()
            connections.close(session)


@cache
def _start_cleanup_jobs_once() -> None:
    # The event that would stop the jobs is never set, so they last as long as the process.
    never = threading.Event()
    job_runner.start(close_idle, IDLE_CHECK_SECONDS, never, "close idle MCP connections")
    job_runner.start(hand_back_if_draining, DRAIN_CHECK_SECONDS, never, "free MCP sessions")


def _current_session(server: str) -> Session:
    with _before_sending():
        tasks = Task.objects.only("submitted_by", "conversation")
        return Session.for_task(server, tasks.get(pk=current_step().task_id))


def _note_connection(session: Session, connection_id: str) -> bool:
    with _before_sending():
        return session.note_connection(connection_id)


@contextmanager
def _before_sending() -> Iterator[None]:
    """Surround a query that comes before the call, so that its failure leaves no doubt."""
    try:
        with connection_scope():
            yield
    except DatabaseError as error:
        raise Transient(f"the database failed before the call was sent: {error}") from None
