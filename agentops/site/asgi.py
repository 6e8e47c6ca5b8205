"""Served by `agentops web`, which sets Django up first."""

from typing import cast

from channels.auth import AuthMiddlewareStack
from channels.routing import ProtocolTypeRouter
from channels.security.websocket import AllowedHostsOriginValidator
from django.core.asgi import get_asgi_application

from agentops.console.live import Updates
from agentops.site.body_limit import App, limit_bodies

application = ProtocolTypeRouter(
    {
        "http": limit_bodies(cast(App, get_asgi_application())),
        "websocket": AllowedHostsOriginValidator(AuthMiddlewareStack(Updates.as_asgi())),
    }
)
