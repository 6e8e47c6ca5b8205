"""Hosted tools and tasks in a Django project. Add "agentops_gate.django" to INSTALLED_APPS.

Declare tools with `@host.tool` in a module `agentops_tools` of any installed app, and run
`manage.py serve_tools`. The settings AGENTOPS_URL and AGENTOPS_TOKEN go before the environment's.
"""

from collections.abc import Callable
from typing import Any, cast

from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connections
from django.utils.functional import SimpleLazyObject

from agentops_gate.functions import is_async
from agentops_gate.gate import Gate
from agentops_gate.hosting import Host

__all__ = ["gate", "host"]


class DjangoHost(Host):
    """A host whose functions may use the project's models."""

    def run(self, fn: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        try:
            # This way an async function's queries run in this thread, on its connections.
            return super().run(async_to_sync(fn) if is_async(fn) else fn, arguments)
        finally:
            # Each call has a thread of its own, so none inherits a connection that has broken.
            # They are closed before the report, so no transaction is still open after that.
            connections.close_all()


def _connect() -> Gate:
    return Gate(getattr(settings, "AGENTOPS_URL", None), getattr(settings, "AGENTOPS_TOKEN", None))


# It is made on first use, so that the project's other commands need no token.
gate = cast(Gate, SimpleLazyObject(_connect))
host = DjangoHost()
