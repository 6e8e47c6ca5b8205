"""Runs the few statements that every task and step makes, each as a transaction of its own.

They have their own connections, because Django's prepare nothing and spend a round trip on
checking each loan. Each takes one JSON document, which is far quicker to send than its fields.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar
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

Result = TypeVar("Result")


class Disconnected(psycopg.OperationalError):
    """The connection was lost, so the statement may or may not have run."""

    pass


class Connection(pools.Connection):
    """A connection that runs prepared statements directly through libpq.

    It avoids psycopg's cursors, which take a tenth of an empty step's time.
    """

    # Plans are kept, and one made for a small table would go on scanning it as it grows.
    # Before PostgreSQL 18, a scan that cannot be avoided then looks costly enough to compile.
    SETTINGS = pools.Connection.SETTINGS | {
        "timezone": "UTC",
        "enable_seqscan": "off",
        "jit": "off",
    }

    @cached_property
    def _prepared_names(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def _loader(self) -> abc.Transformer:
        return adapt.Transformer(self)

    def first_row(self, statement: str, parameter: bytes) -> TupleRow | None:
        """Run the statement and return its first row. It is prepared on its first use."""
        result = self._run_prepared(statement, [parameter])
        self._loader.set_pgresult(result)
        return self._loader.load_row(0, tuple) if result.ntuples else None

    def all_rows(self, sql: str, parameters: Sequence[bytes], prepare: bool) -> list[TupleRow]:
        """Run the query and return its rows."""
        if prepare:
            result = self._run_prepared(sql, parameters)
        else:
            result = self._raise_if_failed(self.pgconn.exec_params(sql.encode(), parameters))
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _run_prepared(self, statement: str, parameters: Sequence[bytes]) -> PGresult:
        if statement not in self._prepared_names:
            # The name comes from the text, so a pooler that mixes up sessions cannot run another.
            name = b"agentops_" + hashlib.sha256(statement.encode()).hexdigest()[:16].encode()
            self._raise_if_failed(self.pgconn.prepare(name, statement.encode()))
            self._prepared_names[statement] = name
        return self._raise_if_failed(
            self.pgconn.exec_prepared(self._prepared_names[statement], parameters)
        )

    def _raise_if_failed(self, result: PGresult) -> PGresult:
        if result.status != ExecStatus.FATAL_ERROR:
            return result
        if self.pgconn.status == ConnStatus.BAD:
            raise Disconnected(self.pgconn.get_error_message())
        raise error_from_result(result)


_pool: ConnectionPool[Connection] | None = None
_opening = threading.Lock()


def run(statement: str, document: Any) -> TupleRow | None:
    """Run the statement, and return its first row. Its one parameter, `$1`, is the document.

    The statement must be safe to send twice, because it is sent again if the connection is lost.
    """
    parameter = _encoder.encode(document).encode()
    return _send(lambda database: database.first_row(statement, parameter))


def query(sql: str, parameters: Sequence[bytes] = (), *, prepare: bool = True) -> list[TupleRow]:
    """Run a query that only reads, and return its rows. `$1` is the first parameter, as text."""
    return _send(lambda database: database.all_rows(sql, parameters, prepare))


def _send(work: Callable[[Connection], Result]) -> Result:
    pool = _pool or _open_pool()
    try:
        try:
            return _run_on(pool, work)
        except Disconnected:
            # The pool's idle connections have most likely died too.
            pool.drain()
            return _run_on(pool, work)
    except psycopg.Error:
        # Callers expect Django's exception classes.
        with connection.wrap_database_errors:
            raise


def _run_on(pool: ConnectionPool[Connection], work: Callable[[Connection], Result]) -> Result:
    with pools.explaining_timeouts():
        database = pool.getconn()
    try:
        return work(database)
    finally:
        pool.putconn(database)


def close() -> None:
    """Close the pool. The next statement opens a new one."""
    global _pool
    if _pool:
        _pool.close()
    _pool = None


def _as_text(value: UUID | datetime | timedelta | Decimal) -> str:
    return f"{value.total_seconds():f} seconds" if isinstance(value, timedelta) else str(value)


_encoder = json.JSONEncoder(default=_as_text, check_circular=False)


def as_sent(document: Any) -> Any:
    """Return the document as plain JSON, which can be stored and given to `run` later."""
    return json.loads(_encoder.encode(document))


def _open_pool() -> ConnectionPool[Connection]:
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
