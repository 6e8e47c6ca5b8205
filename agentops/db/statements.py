"""Runs the few statements that every task and step makes, each as a transaction of its own.

They have their own connections, because Django's prepare nothing and spend a round trip on
checking each loan. Each takes one JSON document, which is far quicker to send than its fields.
"""

import hashlib
import json
import threading
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import UUID

import psycopg
from django.db import connection
from psycopg import abc, adapt
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool

from agentops.db import pools

# More would only contend for the interpreter; more workers are the way to more speed.
MAX_CONNECTIONS = 8
POOL_TIMEOUT_SECONDS = 5


class Disconnected(psycopg.OperationalError):
    pass


class Connection(pools.Connection):
    """It goes round psycopg's cursors, which take a tenth of an empty step's time."""

    # Plans are kept, and one made for a small table would go on scanning it as it grows.
    # Before PostgreSQL 18, a scan that cannot be avoided then looks costly enough to compile.
    SETTINGS = pools.Connection.SETTINGS | {
        "timezone": "UTC",
        "enable_seqscan": "off",
        "jit": "off",
    }

    @cached_property
    def _names(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def _loader(self) -> abc.Transformer:
        return adapt.Transformer(self)

    def first_row(self, statement: str, parameter: bytes) -> TupleRow | None:
        if statement not in self._names:
            # Named by its text, so that a pooler that mixes up sessions cannot make it run another.
            name = b"agentops_" + hashlib.sha256(statement.encode()).hexdigest()[:16].encode()
            self._checked(self.pgconn.prepare(name, statement.encode()))
            self._names[statement] = name
        result = self._checked(self.pgconn.exec_prepared(self._names[statement], [parameter]))
        self._loader.set_pgresult(result)
        return self._loader.load_row(0, tuple) if result.ntuples else None

    def _checked(self, result: PGresult) -> PGresult:
        if result.status != ExecStatus.FATAL_ERROR:
            return result
        if self.pgconn.status == ConnStatus.BAD:
            raise Disconnected(self.pgconn.get_error_message())
        raise error_from_result(result)


_pool: ConnectionPool[Connection] | None = None
_opening = threading.Lock()


def run(statement: str, document: Any) -> TupleRow | None:
    """The statement's first row. Its one parameter, `$1`, is the document."""
    pool, parameter = _pool or _open(), _encoder.encode(document).encode()
    try:
        try:
            return _run_on(pool, statement, parameter)
        except Disconnected:
            # The idle ones have died with it. Every statement here can be sent twice.
            pool.drain()
            return _run_on(pool, statement, parameter)
    except psycopg.Error:
        with connection.wrap_database_errors:
            raise


def _run_on(pool: ConnectionPool[Connection], statement: str, parameter: bytes) -> TupleRow | None:
    with pools.explaining_timeouts():
        database = pool.getconn()
    try:
        return database.first_row(statement, parameter)
    finally:
        pool.putconn(database)


def close() -> None:
    global _pool
    if _pool:
        _pool.close()
    _pool = None


def _as_text(value: UUID | datetime | timedelta) -> str:
    return f"{value.total_seconds():f} seconds" if isinstance(value, timedelta) else str(value)


_encoder = json.JSONEncoder(default=_as_text, check_circular=False)


def _open() -> ConnectionPool[Connection]:
    global _pool
    with _opening:
        if _pool is None:
            options = connection.get_connection_params()
            options["autocommit"] = True
            del options["context"]
            _pool = ConnectionPool(
                connection_class=Connection,
                kwargs=options,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                timeout=POOL_TIMEOUT_SECONDS,
                open=True,
                **pools.RECONNECTING,
            )
        return _pool
