import time
from importlib import import_module
from typing import Any

from channels.auth import get_user
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings

from agentops.accounts.callers import Caller, Permission
from agentops.engine.live_updates import GROUP
from audit.actors import Actor

# The announcement that a user has changed may be lost.
TRUST_SECONDS = 10


class LiveUpdatesConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """Names what changed. The page then fetches it, under its user's own permissions."""

    async def connect(self) -> None:
        if self._is_from_our_page() and await self._is_staff():
            self.groups = [GROUP]
            await self.channel_layer.group_add(GROUP, self.channel_name)
            await self.accept()
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Pages have nothing to say here."""

    async def changed(self, message: dict[str, Any]) -> None:
        is_stale = "user" in message["topics"] or time.monotonic() > self._trusted_until
        if is_stale and not await self._is_staff():
            await self.close()
        else:
            await self.send_json(message["topics"])

    def _is_from_our_page(self) -> bool:
        """With the port, because cookies go to every port of a host."""
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        origin, host = (str(headers.get(name)) for name in (b"origin", b"host"))
        return origin == settings.AGENTOPS_URL or origin.partition("://")[2] == host

    async def _is_staff(self) -> bool:
        """Read afresh, since the session may have ended, or the user have lost a role."""
        key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        user = await get_user({"session": import_module(settings.SESSION_ENGINE).SessionStore(key)})
        self._trusted_until = time.monotonic() + TRUST_SECONDS
        return bool(user.is_active) and Caller(Actor(user.username, "console"), user).may(
            Permission.READ_ALL
        )
