"""The database backend that the settings name."""

from typing import Any

from django.db.backends.postgresql import base

from agentops.db.pools import explaining_timeouts


class DatabaseWrapper(base.DatabaseWrapper):
    """Django's PostgreSQL backend, except that it says why a connection was refused."""

    # True in a thread that has a pool of its own, and so must never wait for a shared one.
    is_reserved = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        with explaining_timeouts():
            return super().get_new_connection(conn_params)
