"""The database backend that the settings name."""

from typing import Any

from django.db.backends.postgresql import base

from agentops.db import statements
from agentops.db.pools import explaining_timeouts


class DatabaseWrapper(base.DatabaseWrapper):
    """Django's PostgreSQL backend, except that it says why a connection was refused.

    Its queries also wait for a statement that their thread has sent and not waited for.
    """

    # True in a thread that has a pool of its own, and so must never wait for a shared one.
    is_reserved = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        with explaining_timeouts():
            return super().get_new_connection(conn_params)

    def create_cursor(self, name: str | None = None) -> Any:
        statements.wait_for_sent()
        return super().create_cursor(name)
