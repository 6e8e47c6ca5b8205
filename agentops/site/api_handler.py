"""Runs an API request through Django with one hand-over to a thread, and one back.

Django's own ASGI handler starts a new thread for each request, and passes between it and the event
loop about ten times. That costs more than most of the API's views do. It is needed only for a body
that is streamed, and to hear of a disconnect.
"""

import asyncio
from concurrent.futures import Executor
from contextvars import copy_context
from io import BytesIO
from typing import Any, cast

from django.core import signals
from django.core.exceptions import MiddlewareNotUsed
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBase

from agentops.site.request_body import Message, Send

STATIC_FILES_MIDDLEWARE = "servestatic.middleware.ServeStaticMiddleware"


class ApiHandler(ASGIHandler):
    """Serves a request whose body has been read, with all its middleware in the view's thread."""

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    def adapt_method_mode(self, *args: Any, **options: Any) -> Any:
        """Leave out the static files, whose middleware runs only in an event loop."""
        if STATIC_FILES_MIDDLEWARE in options.get("name", ""):
            raise MiddlewareNotUsed
        return super().adapt_method_mode(*args, **options)

    async def serve(self, threads: Executor, scope: Message, body: bytes, send: Send) -> None:
        """Run the request on one of these threads, and send its response."""
        loop = asyncio.get_running_loop()
        response = await loop.run_in_executor(
            threads, copy_context().run, self._respond, scope, body
        )
        await self.send_response(response, cast(Any, send))

    def _respond(self, scope: Message, body: bytes) -> HttpResponseBase:
        signals.request_started.send(sender=type(self), scope=scope)
        request, refusal = self.create_request(scope, BytesIO(body))
        response = self.get_response(request) if request else cast(HttpResponseBase, refusal)
        # This gives the thread's database connection back to the pool.
        response.close()
        return response
