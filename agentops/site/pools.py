"""What the database's connection pools have in common."""

from typing import Any

from psycopg_pool import ConnectionPool

# A worker has to be back within seconds of an outage's end, or its tasks are taken over. So a pool
# gives up before its pauses grow long, and at once starts again.
RECONNECTING: dict[str, Any] = {"reconnect_timeout": 2, "reconnect_failed": ConnectionPool.check}
