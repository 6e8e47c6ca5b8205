"""Runs the few statements that every task and step makes, each as a transaction of its own.

They have their own connections, because Django's prepare nothing and spend a round trip on
checking each loan. Each takes one JSON document, which is far quicker to send than its fields.
"""

import json
import threading
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import psycopg
from django.db import connection
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool

# More would only contend for the interpreter; more workers are the way to more speed.
MAX_CONNECTIONS = 8

_pool: ConnectionPool[psycopg.Connection[TupleRow]] | None = None
_opening = threading.Lock()


def run(statement: str, document: Any) -> TupleRow | None:
    """The statement's first row. Its one parameter, `$1`, is the document."""
    try:
        with (_pool or _open()).connection() as database:
            return database.execute(statement, [_encoder.encode(document)]).fetchone()
    except psycopg.Error:
        with connection.wrap_database_errors:
            raise


def close() -> None:
    global _pool
    if _pool:
        _pool.close()
    _pool = None


def _as_text(value: UUID | datetime | timedelta) -> str:
    return f"{value.total_seconds():f} seconds" if isinstance(value, timedelta) else str(value)


_encoder = json.JSONEncoder(default=_as_text)


def _open() -> ConnectionPool[psycopg.Connection[TupleRow]]:
    global _pool
    with _opening:
        if _pool is None:
            options = connection.get_connection_params()
            options |= {"autocommit": True, "prepare_threshold": 0}
            options |= {"cursor_factory": psycopg.RawCursor}
            options["options"] += " -c timezone=UTC"
            del options["context"]
            _pool = ConnectionPool(
                kwargs=options,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                timeout=5,
                reconnect_timeout=2,
                open=True,
            )
        return _pool
