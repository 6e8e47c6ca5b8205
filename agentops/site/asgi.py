"""Served by `agentops web`, which sets Django up first."""

import asyncio
from importlib import import_module
from typing import cast

from channels.routing import ProtocolTypeRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application

from agentops.console.live import Updates
from agentops.site.body_limit import App, Message, Receive, Send, limit_bodies

django = cast(App, get_asgi_application())


async def http(scope: Message, receive: Receive, send: Send) -> None:
    if scope["path"].rstrip("/") == "/mcp":
        # Its import takes a second, which the start and the other requests can do without.
        gateway = await asyncio.to_thread(import_module, "agentops.api.mcp")
        await gateway.serve(scope, receive, send)
    else:
        await django(scope, receive, send)


application = ProtocolTypeRouter(
    {
        "http": limit_bodies(http),
        "websocket": CookieMiddleware(Updates.as_asgi()),
    }
)
