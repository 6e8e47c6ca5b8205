"""What the database's connection pools have in common."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool, PoolTimeout

logger = logging.getLogger(__name__)

# A worker has to be back within seconds of an outage's end, or its tasks are taken over. So a pool
# gives up before its pauses grow long, and at once starts again.
RECONNECTING: dict[str, Any] = {"reconnect_timeout": 2, "reconnect_failed": ConnectionPool.check}
IDLE_TIMEOUT = "idle_in_transaction_session_timeout"

# Why this process's latest attempt to connect failed. Empty if it succeeded.
_latest_error = ""


class Connection(psycopg.Connection[TupleRow]):
    """A connection that makes its session settings as soon as it is open.

    They cannot go in libpq's `options`, because PgBouncer refuses a connection that has those.
    """

    # A frozen process must not keep a task's row, or the kill switch, locked.
    SETTINGS: ClassVar[dict[str, str]] = {IDLE_TIMEOUT: "10s"}

    @classmethod
    def connect(cls, conninfo: str = "", **parameters: Any) -> Self:
        global _latest_error
        settings = dict(cls.SETTINGS)
        # DATABASE_URL may choose a timeout of its own.
        if IDLE_TIMEOUT in parameters.get("options", ""):
            del settings[IDLE_TIMEOUT]
        try:
            connection = super().connect(conninfo, **parameters)
            connection._set(settings)
        except psycopg.Error as error:
            reason = " ".join(str(error).split())
            # A pool tries again and again, so each cause is logged once.
            if reason != _latest_error:
                logger.warning("No connection to the database could be made: %s", reason)
            _latest_error = reason
            raise
        _latest_error = ""
        return connection

    def _set(self, settings: dict[str, str]) -> None:
        commands = [
            sql.SQL("SET {} = {}").format(sql.Identifier(name), value)
            for name, value in settings.items()
        ]
        try:
            self.execute(sql.SQL("; ").join(commands))
            self.commit()
        except BaseException:
            self.close()
            raise


@contextmanager
def explaining_timeouts() -> Iterator[None]:
    """Replace a pool's timeout with the reason why it could not connect, if there is one.

    A pool connects in the background. By itself it tells its caller only that time ran out.
    """
    try:
        yield
    except PoolTimeout as timeout:
        if reason := _latest_error:
            raise PoolTimeout(reason) from timeout
        raise
