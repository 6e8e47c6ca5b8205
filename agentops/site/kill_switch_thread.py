"""The thread and the database connection that each web process reserves for the kill switch.

Only a trip by someone who may trip the switch gets to run on them. `asgi` has the whole story.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import DEFAULT_DB_ALIAS, connection, connections

from agentops.accounts import tokens
from agentops.accounts.callers import Permission
from agentops.api.auth import bearer_token
from agentops.db.connections import connection_scope
from agentops.site import caller_cache
from agentops.site.request_body import Message, header, session_key

API_PATH = "/api/v1/kill-switch/trip"
CONSOLE_PATH = "/controls/trip/"
# A token that is newer than this still trips the switch, but waits like any other request.
REREAD_SECONDS = 1


def _use_own_pool() -> None:
    """Give this thread a pool of its own, with the same options as the shared one."""
    own = connections.create_connection(DEFAULT_DB_ALIAS)
    # Django keeps its pools in this attribute of the class, by their alias.
    own._connection_pools = {}  # type: ignore[attr-defined]
    own.is_reserved = True  # type: ignore[attr-defined]
    connections[DEFAULT_DB_ALIAS] = own


# Its thread starts with the first piece of work, which is `connect`.
executor = ThreadPoolExecutor(1, "trips", initializer=_use_own_pool)


def connect() -> None:
    """Start opening the connection, so that it is there even if the database later has no room."""
    executor.submit(lambda: connection.pool.open())  # type: ignore[attr-defined]


def disconnect() -> None:
    """Close the reserved connection, and wait until that is done."""
    executor.submit(lambda: connection.close_pool()).result()  # type: ignore[attr-defined]


class TripFinder:
    """Recognizes a trip by someone who may use the switch.

    Its queries run on the reserved connection, because all the others may be taken.
    """

    def __init__(self) -> None:
        self._token_digests: asyncio.Future[set[str]] | None = None
        self._read_at = 0.0

    async def is_trip(self, scope: Message) -> bool:
        """Return whether the request gets the reserved thread. The route still checks access."""
        if scope["method"] != "POST":
            return False
        if scope["path"] == API_PATH:
            token = bearer_token(header(scope, b"authorization"))
            return tokens.digest_of(token) in await self._digests_of_switch_tokens()
        return scope["path"] == CONSOLE_PATH and await _session_may_switch(scope)

    async def _digests_of_switch_tokens(self) -> set[str]:
        # One query serves all requests, or a flood of revoked tokens would queue ahead of a trip.
        if self._token_digests is None or time.monotonic() - self._read_at > REREAD_SECONDS:
            self._token_digests = asyncio.wrap_future(executor.submit(_read_token_digests))
            self._read_at = time.monotonic()
        return await asyncio.shield(self._token_digests)


@connection_scope()
def _read_token_digests() -> set[str]:
    may_switch = tokens.valid_tokens().filter(user__roles__overlap=Permission.SWITCH.roles)
    return set(may_switch.values_list("digest", flat=True))


async def _session_may_switch(scope: Message) -> bool:
    if not (key := session_key(scope)):
        return False
    cache = caller_cache.by_session
    caller = cache.get(key)
    if caller is None:
        caller = await asyncio.wrap_future(executor.submit(cache.look_up, key))
    return caller is not None and caller.may(Permission.SWITCH)
