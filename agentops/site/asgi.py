"""Served by `agentops web`, which sets Django up first."""

import asyncio
from importlib import import_module
from typing import cast

from channels.routing import ProtocolTypeRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.utils.http import parse_header_parameters

from agentops.api.problems import problem, send_problem
from agentops.console.live import Updates
from agentops.site.body_limit import App, Message, Receive, Send, limit_bodies

django = cast(App, get_asgi_application())


async def http(scope: Message, receive: Receive, send: Send) -> None:
    if not _is_readable(dict(scope["headers"]).get(b"content-type", b"")):
        await send_problem(send, problem(400, "The Content-Type header cannot be read."))
    elif scope["path"].rstrip("/") == "/mcp":
        # Its import takes a second, which the start and the other requests can do without.
        gateway = await asyncio.to_thread(import_module, "agentops.api.mcp")
        await gateway.serve(scope, receive, send)
    else:
        await django(scope, receive, send)


def _is_readable(content_type: bytes) -> bool:
    """Django reads it before any of its handlers of errors is in place."""
    try:
        parse_header_parameters(content_type.decode("latin-1"))
    except (ValueError, LookupError):
        return False
    return True


application = ProtocolTypeRouter(
    {
        "http": limit_bodies(http),
        "websocket": CookieMiddleware(Updates.as_asgi()),
    }
)
