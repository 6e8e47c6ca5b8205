"""What only a database made for tests may have done to it."""

from django.db import connection

from agentops.db import statements
from agentops.tasks import queue


def set_clock(seconds_ahead: float) -> None:
    """Moves the time for every process that uses the database."""
    with connection.cursor() as cursor:
        cursor.execute(clock_statement(seconds_ahead))


def clock_statement(seconds_ahead: float, of: str = "clock_timestamp()") -> str:
    return (
        "CREATE OR REPLACE FUNCTION agentops_now() RETURNS timestamptz LANGUAGE sql AS "
        f"$$ SELECT {of} + interval '{seconds_ahead:f} seconds' $$"
    )


def execute_without_triggers(*statements: str) -> None:
    """In one transaction, because foreign keys are checked at its end."""
    tables = [f"audit_{name}" for name in ("event", "leaf", "node", "seal", "legalhold")]
    off, on = (
        [f"ALTER TABLE {t} {how} TRIGGER USER" for t in tables] for how in ("DISABLE", "ENABLE")
    )
    with connection.cursor() as cursor:
        cursor.execute(";".join([*off, *statements, *on]))


def empty() -> None:
    # TRUNCATE is far slower.
    tables = connection.introspection.django_table_names(only_existing=True)
    execute_without_triggers(*(f"DELETE FROM {table}" for table in tables))
    set_clock(0)
    queue.redis_client().flushall()


def disconnect() -> None:
    statements.close()
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
