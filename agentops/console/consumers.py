"""The WebSocket over which an open page learns that something has changed."""

import time
from importlib import import_module
from typing import Any

from channels.auth import get_user
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings

from agentops.accounts.callers import Caller, Permission
from agentops.engine.live_updates import GROUP
from audit.actors import Actor

# The announcement that a user has changed may be lost, so their access is also checked by age.
RECHECK_ACCESS_SECONDS = 10


class LiveUpdatesConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """Sends only the names of what has changed.

    The page then fetches itself again, so its user's own permissions decide what it shows.
    """

    async def connect(self) -> None:
        if self._is_same_origin() and await self._is_staff():
            self.groups = [GROUP]
            await self.channel_layer.group_add(GROUP, self.channel_name)
            await self.accept()
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Ignore the message. Pages only listen."""

    async def changed(self, message: dict[str, Any]) -> None:
        """Pass on an announcement from `engine.live_updates`, if the user may still have it."""
        must_recheck = "user" in message["topics"] or time.monotonic() > self._recheck_access_at
        if must_recheck and not await self._is_staff():
            await self.close()
        else:
            await self.send_json(message["topics"])

    def _is_same_origin(self) -> bool:
        """Compare the port too, because a browser sends its cookies to every port of a host."""
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        origin, host = (str(headers.get(name)) for name in (b"origin", b"host"))
        return origin == settings.AGENTOPS_URL or origin.partition("://")[2] == host

    async def _is_staff(self) -> bool:
        """Read the session again, since it may have ended or its user may have lost a role."""
        session_key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
        user = await get_user({"session": session})
        self._recheck_access_at = time.monotonic() + RECHECK_ACCESS_SECONDS
        if not user.is_active:
            return False
        return Caller(Actor(user.username, "console"), user).may(Permission.READ_ALL)
