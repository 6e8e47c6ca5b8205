from typing import Any

from channels.generic.websocket import AsyncJsonWebsocketConsumer

from agentops.accounts.callers import Caller, Permission
from agentops.engine.announcing import GROUP
from audit.actors import Actor


class Updates(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """Names what changed. The page then fetches it, under its user's own permissions."""

    async def connect(self) -> None:
        user = self.scope["user"]
        if user.is_active and Caller(Actor(user.username, "console"), user).may(
            Permission.READ_ALL
        ):
            self.groups = [GROUP]
            await self.channel_layer.group_add(GROUP, self.channel_name)
            await self.accept()
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Pages have nothing to say here."""

    async def changed(self, message: dict[str, Any]) -> None:
        await self.send_json(message["topics"])
