"""Finds out whose request it is before its body is read, and remembers that for some seconds.

The answer only decides where the request waits. It may be out of date, so it never gives access
to anything: the route checks the token or the session again.
"""

import time
from collections.abc import Callable
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest

from agentops.accounts.callers import Caller
from agentops.api.auth import caller_for_header
from agentops.console.decorators import get_caller
from agentops.db.connections import connection_scope
from agentops.sdk.values import digest

REMEMBER_SECONDS = 10
MAX_REMEMBERED = 10_000


class CallerCache:
    """The callers behind one kind of credential."""

    def __init__(self, find: Callable[[str], Caller | None]) -> None:
        self._find = find
        self._entries: dict[str, tuple[Caller, float]] = {}

    def get(self, credential: str) -> Caller | None:
        """Return the caller if the credential was found valid a moment ago. It makes no query."""
        caller, expires_at = self._entries.get(digest(credential), (None, 0.0))
        return caller if time.monotonic() < expires_at else None

    def look_up(self, credential: str) -> Caller | None:
        """Find the caller in the database, unless another request did so while this one waited."""
        if caller := self.get(credential):
            return caller
        with connection_scope():
            caller = self._find(credential)
        if caller:
            if len(self._entries) >= MAX_REMEMBERED:
                self._entries.clear()
            self._entries[digest(credential)] = caller, time.monotonic() + REMEMBER_SECONDS
        return caller


def _caller_for_session(session_key: str) -> Caller | None:
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    request.user = auth.get_user(request)
    return get_caller(request)


by_token = CallerCache(caller_for_header)
by_session = CallerCache(_caller_for_session)
