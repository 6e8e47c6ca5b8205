"""Runs the few statements that every task and step makes, each as a transaction of its own.

They have their own connections, because Django's prepare nothing and spend a round trip on
checking each loan. Most take one JSON document, which is far quicker to send than its fields.

`run` waits for the statement's row. `Sent` lets the caller work on while the database does. That
thread's next query waits for it, here or in the ORM, so a thread always sees its own writes.
"""

import atexit
import hashlib
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import orjson
import psycopg
from django.db import connection
from psycopg import abc, adapt, generators
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool

from agentops.db import pools

# More would only contend for the interpreter; more workers are the way to more speed.
MAX_CONNECTIONS = 8
# A `Sent` keeps its connection for as long as its caller likes, so some must be left for the rest.
MAX_UNREAD = MAX_CONNECTIONS // 2
POOL_TIMEOUT_SECONDS = 5

Result = TypeVar("Result")


class Disconnected(psycopg.OperationalError):
    """The connection was lost, so the statement may or may not have run."""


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
        """Run the statement and return its first row."""
        return next(iter(self.all_rows(statement, [parameter], prepare=True)), None)

    def all_rows(self, sql: str, parameters: Sequence[bytes], prepare: bool) -> list[TupleRow]:
        """Run the query and return its rows."""
        if prepare:
            result = self.pgconn.exec_prepared(self._prepare(sql), parameters)
        else:
            result = self.pgconn.exec_params(sql.encode(), parameters)
        return self._rows_of(result)

    def send(self, statement: str, parameter: bytes) -> bool:
        """Start the statement. Returns False if some of it leaves only during `receive`."""
        # This raises if the server has closed the connection, which writing to it would not.
        # The first read may only get its parting message.
        for _ in range(2):
            self.pgconn.consume_input()
        self.pgconn.send_query_prepared(self._prepare(statement), [parameter])
        return self.pgconn.flush() == 0

    def receive(self) -> TupleRow | None:
        """Wait for the statement that was sent, and return its first row."""
        result = self.wait(generators.execute(self.pgconn))[-1]
        return next(iter(self._rows_of(result)), None)

    def _prepare(self, statement: str) -> bytes:
        if statement not in self._prepared_names:
            # The name comes from the text, so a pooler that mixes up sessions cannot run another.
            name = b"agentops_" + hashlib.sha256(statement.encode()).hexdigest()[:16].encode()
            self._raise_if_failed(self.pgconn.prepare(name, statement.encode()))
            self._prepared_names[statement] = name
        return self._prepared_names[statement]

    def _rows_of(self, result: PGresult) -> list[TupleRow]:
        self._loader.set_pgresult(self._raise_if_failed(result))
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _raise_if_failed(self, result: PGresult) -> PGresult:
        if result.status != ExecStatus.FATAL_ERROR:
            return result
        if self.pgconn.status == ConnStatus.BAD:
            raise Disconnected(self.pgconn.get_error_message())
        raise error_from_result(result)


class Pool(ConnectionPool[Connection]):
    """Lends the connection that came back last, where psycopg's pool lends them in turn.

    Its server process is still in the processor's cache, which saves a sixth of the server's time.
    """

    def putconn(self, conn: Connection) -> None:
        super().putconn(conn)
        self._pool.rotate()


_pool: Pool | None = None
_opening = threading.Lock()
_unread = threading.Semaphore(MAX_UNREAD)
# Its attribute `sent` is the thread's latest `Sent`, until that has been waited for.
_this_thread = threading.local()


def run(statement: str, document: Any) -> TupleRow | None:
    """Run the statement, and return its first row. Its one parameter, `$1`, is the document.

    The statement must be safe to send twice, because it is sent again if the connection is lost.
    """
    wait_for_sent()
    parameter = encode(document)
    return _with_connection(lambda database: database.first_row(statement, parameter))


def query(sql: str, parameters: Sequence[bytes] = (), *, prepare: bool = True) -> list[TupleRow]:
    """Run a query that is safe to send twice, and return its rows. Its parameters are text."""
    wait_for_sent()
    return _with_connection(lambda database: database.all_rows(sql, parameters, prepare))


def wait_for_sent() -> None:
    """Wait for the statement that this thread has sent last, if it may not have committed yet."""
    if sent := vars(_this_thread).pop("sent", None):
        sent.row()


class Sent:
    """A statement that starts at once, if it can. Its caller has to ask for `row` in the end.

    Once the database has it, that carries it out even if this process hangs or is killed.
    """

    def __init__(self, statement: str, document: Any) -> None:
        self.statement, self.parameter = statement, encode(document)
        self._database: Connection | None = None
        self._row: TupleRow | None = None
        self._reading = threading.Lock()
        # If this is False, the statement runs only once its row is asked for.
        self.has_left = self._start()
        if self.has_left:
            _this_thread.sent = self

    def row(self) -> TupleRow | None:
        """Wait for the statement's row. If it has failed, this does what `run` does."""
        if vars(_this_thread).get("sent") is self:
            del _this_thread.sent
        with self._reading:
            self._row = self._row or self._receive() or _with_connection(self._run_on)
            return self._row

    def _start(self) -> bool:
        if not _unread.acquire(blocking=False):
            return False
        try:
            self._pool = _pool or _open_pool()
            self._database = self._pool.getconn()
            return self._database.send(self.statement, self.parameter)
        except psycopg.Error:
            self._give_back()
            return False

    def _receive(self) -> TupleRow | None:
        """Return the row of what `_start` has sent, or None if that has not worked."""
        if self._database is None:
            return None
        try:
            return self._database.receive()
        except psycopg.Error:
            return None
        finally:
            self._give_back()

    def _run_on(self, database: Connection) -> TupleRow | None:
        return database.first_row(self.statement, self.parameter)

    def _give_back(self) -> None:
        if self._database:
            self._pool.putconn(self._database)
        self._database = None
        _unread.release()


def _with_connection(work: Callable[[Connection], Result]) -> Result:
    pool = _pool or _open_pool()
    try:
        try:
            return _borrowing_from(pool, work)
        except Disconnected:
            # The pool's idle connections have most likely died too.
            pool.drain()
            return _borrowing_from(pool, work)
    except psycopg.Error:
        # Callers expect Django's exception classes.
        with connection.wrap_database_errors:
            raise


def _borrowing_from(pool: Pool, work: Callable[[Connection], Result]) -> Result:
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


def as_sent(document: Any) -> Any:
    """Return the document as plain JSON, which can be stored and given to `run` later."""
    return orjson.loads(encode(document))


def encode(document: Any) -> bytes:
    """Return the document as the JSON that a statement gets."""
    # A key may be a subclass of str, such as the name of a workflow that comes from an enum.
    return orjson.dumps(document, default=_as_text, option=orjson.OPT_NON_STR_KEYS)


def _as_text(value: object) -> str:
    return f"{value.total_seconds():f} seconds" if isinstance(value, timedelta) else str(value)


def _open_pool() -> Pool:
    global _pool
    with _opening:
        if _pool is None:
            options = connection.get_connection_params()
            options["autocommit"] = True
            del options["context"]
            _pool = Pool(
                connection_class=Connection,
                kwargs=options,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                timeout=POOL_TIMEOUT_SECONDS,
                open=True,
                **pools.RECONNECTING,
            )
            # From Python 3.14 on, a pool that is still open at the exit prints a traceback.
            atexit.register(_pool.close)
        return _pool
