"""The WebSocket over which an open page learns that something has changed."""

import time
from importlib import import_module
from typing import Any

from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings

from agentops.accounts.callers import Caller, Permission
from agentops.engine.live_updates import GROUP
from audit.actors import Actor

# The announcement that a user has changed may be lost, so their access is also checked by age.
RECHECK_ACCESS_SECONDS = 10
ACCESS_TOPICS = {"user", "policy", "deputy"}


class LiveUpdatesConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """Sends only the names of what has changed, for the teams that its user sees.

    The page then fetches itself again, so its user's own permissions decide what it shows.
    """

    async def connect(self) -> None:
        if self._is_same_origin() and await self._check_access():
            self.groups = [GROUP]
            await self.channel_layer.group_add(GROUP, self.channel_name)
            await self.accept()
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Ignore the message. Pages only listen."""

    async def changed(self, message: dict[str, Any]) -> None:
        """Pass on an announcement from `engine.live_updates`, if the user may still have it."""
        names = {topic for _, topic in message["topics"]}
        must_recheck = names & ACCESS_TOPICS or time.monotonic() > self._recheck_access_at
        if must_recheck and not await self._check_access():
            await self.close()
        elif visible := {topic for team, topic in message["topics"] if team in self._teams}:
            await self.send_json(sorted(visible))

    def _is_same_origin(self) -> bool:
        """Compare the port too, because a browser sends its cookies to every port of a host."""
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        origin, host = (str(headers.get(name)) for name in (b"origin", b"host"))
        return origin == settings.AGENTOPS_URL or origin.partition("://")[2] == host

    async def _check_access(self) -> bool:
        """Read the session and its user's teams again. Returns whether they are still staff."""
        session_key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
        user = await get_user({"session": session})
        self._recheck_access_at = time.monotonic() + RECHECK_ACCESS_SECONDS
        if not user.is_active:
            return False
        caller = Caller(Actor(user.username, "console"), user)
        self._teams = await database_sync_to_async(lambda: caller.visible_teams)()
        return caller.may(Permission.READ_ALL)
