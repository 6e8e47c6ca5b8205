"""Operations that are only for a test's database: moving its clock, and emptying it."""

from django.db import connection

from agentops.db import statements
from agentops.guards.policy import versions
from agentops.tasks import queue


def set_clock(seconds_ahead: float) -> None:
    """Move the time ahead of the real time, for every process that uses the database."""
    with connection.cursor() as cursor:
        cursor.execute(clock_statement(seconds_ahead))


def clock_statement(seconds_ahead: float, of: str = "clock_timestamp()") -> str:
    """Return the SQL that sets the database's time this far ahead of the expression `of`."""
    return (
        "CREATE OR REPLACE FUNCTION agentops_now() RETURNS timestamptz LANGUAGE sql AS "
        f"$$ SELECT {of} + interval '{seconds_ahead:f} seconds' $$"
    )


def execute_without_triggers(*statements: str) -> None:
    """Run SQL without the triggers that keep the trail from being changed.

    It all runs in one transaction, because foreign keys are checked at its end.
    """
    tables = [f"audit_{name}" for name in ("event", "leaf", "node", "seal", "legalhold")]
    disable = [f"ALTER TABLE {table} DISABLE TRIGGER USER" for table in tables]
    enable = [f"ALTER TABLE {table} ENABLE TRIGGER USER" for table in tables]
    with connection.cursor() as cursor:
        cursor.execute(";".join([*disable, *statements, *enable]))


def empty() -> None:
    """Delete every row and every queued message, and reset the clock."""
    # TRUNCATE is far slower.
    tables = connection.introspection.django_table_names(only_existing=True)
    # While there are totals, deleting a use writes a correction.
    tables.sort(key=lambda table: table != "guards_runningtotal")
    # Deleting a task that has ended writes a change of its total.
    tables.sort(key=lambda table: table == "health_tasktotalchange")
    execute_without_triggers(*(f"DELETE FROM {table}" for table in tables))
    set_clock(0)
    versions.refresh_cache()
    queue.redis_client().flushall()


def disconnect() -> None:
    """Close all of this process's connections, so that the server can stop."""
    statements.close()
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
