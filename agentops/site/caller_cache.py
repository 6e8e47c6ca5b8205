"""Finds out whose request it is, before its body is read.

The answer only decides where the request waits. It may be some seconds old, so it never gives
access to anything: the route checks the token or the session again.
"""

import time
from collections.abc import Callable
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.db import connection
from django.http import HttpRequest

from agentops.accounts.callers import Caller
from agentops.api.schemas import caller_with
from agentops.console.decorators import get_caller
from agentops.sdk.values import digest

REMEMBER_SECONDS = 10
MAX_REMEMBERED = 10_000


class CallerCache:
    """The callers behind one kind of credential."""

    def __init__(self, find: Callable[[str], Caller | None]) -> None:
        self._find = find
        self._seen: dict[str, tuple[Caller, float]] = {}

    def remembered(self, credential: str) -> Caller | None:
        caller, until = self._seen.get(digest(credential), (None, 0.0))
        return caller if time.monotonic() < until else None

    def look_up(self, credential: str) -> Caller | None:
        """Ask the database, unless another request has done so while this one waited."""
        if caller := self.remembered(credential):
            return caller
        try:
            caller = self._find(credential)
        finally:
            connection.close()
        if caller:
            if len(self._seen) >= MAX_REMEMBERED:
                self._seen.clear()
            self._seen[digest(credential)] = caller, time.monotonic() + REMEMBER_SECONDS
        return caller


def _signed_in(session_key: str) -> Caller | None:
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    request.user = auth.get_user(request)
    return get_caller(request)


by_token, by_session = CallerCache(caller_with), CallerCache(_signed_in)
