"""The thread and the database connection that each web process keeps for the kill switch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.http import parse_cookie

from agentops.accounts.callers import Permission
from agentops.site import senders
from agentops.site.body_limit import Message, header

API_PATH, CONSOLE_PATH = "/api/v1/kill-switch/trip", "/controls/trip/"


def _use_own_pool() -> None:
    """Give this thread a pool of its own, with the same options as the shared one."""
    own = connections.create_connection(DEFAULT_DB_ALIAS)
    # Django keeps its pools in this attribute of the class, by their alias.
    own._connection_pools = {}  # type: ignore[attr-defined]
    connections[DEFAULT_DB_ALIAS] = own


thread = ThreadPoolExecutor(1, "trips", initializer=_use_own_pool)


def connect() -> None:
    """Start opening the connection, so that it is there even if the database later has no room."""
    thread.submit(lambda: connection.pool.open())  # type: ignore[attr-defined]


def disconnect() -> None:
    thread.submit(lambda: connection.close_pool()).result()  # type: ignore[attr-defined]


async def is_trip(scope: Message) -> bool:
    """Whether the request trips the switch, and comes from someone who may do that."""
    if scope["method"] != "POST" or scope["path"] not in (API_PATH, CONSOLE_PATH):
        return False
    if scope["path"] == API_PATH:
        known, credential = senders.by_token, header(scope, b"authorization")
    else:
        cookies = parse_cookie(header(scope, b"cookie"))
        known, credential = senders.by_session, cookies.get(settings.SESSION_COOKIE_NAME, "")
    if not credential:
        return False
    caller = known.remembered(credential) or await asyncio.wrap_future(
        thread.submit(known.look_up, credential)
    )
    return caller is not None and caller.may(Permission.SWITCH)
