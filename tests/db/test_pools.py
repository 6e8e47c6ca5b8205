import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import connection, transaction
from psycopg_pool.base import AttemptWithBackoff

from agentops.db import statements
from agentops.engine.worker import run_task
from agentops.tasks.models import Outcome
from agentops.testing import database
from audit.now import now
from tests.driving import begin, fresh, in_thread, until_blocked

REFUSALS = 20


@pytest.mark.parametrize("ask", [now, lambda: statements.run("SELECT $1::json", 1)])
def test_a_caller_that_is_waiting_gets_a_connection_when_a_long_outage_ends(db, monkeypatch, ask):
    """Or a healthy worker would sit out its timeout, while others took over its tasks."""
    connect, refused = psycopg.Connection.connect.__func__, []

    def refuse_at_first(cls, *args, **kwargs):
        if len(refused) < REFUSALS:
            refused.append(cls)
            raise psycopg.OperationalError("Connection refused")
        return connect(cls, *args, **kwargs)

    database.disconnect()
    monkeypatch.setattr(psycopg.Connection, "connect", classmethod(refuse_at_first))
    # As if each refusal came after the time that a pool goes on trying for.
    monkeypatch.setattr(AttemptWithBackoff, "time_to_give_up", lambda *_: True)
    assert ask()
    assert len(refused) == REFUSALS


def test_statements_that_follow_one_another_use_the_same_connection(db):
    with ThreadPoolExecutor(3) as threads, transaction.atomic():
        connection.cursor().execute("SELECT pg_advisory_xact_lock(7)")
        for _ in range(3):
            threads.submit(statements.query, "SELECT pg_advisory_xact_lock_shared(7)::text")
        until_blocked(3)
    servers = {statements.query("SELECT pg_backend_pid()")[0] for _ in range(5)}
    assert len(servers) == 1


def test_a_key_of_a_document_may_come_from_an_enum(db):
    assert statements.run("SELECT $1::json", {Outcome.FAILED: 1}) == ({"failed": 1},)


def test_the_first_look_after_every_connection_has_died_succeeds(db):
    waiting = "SELECT pg_advisory_xact_lock_shared($1::json::text::int)"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(7)")
        filling = [in_thread(statements.run, waiting, 7) for _ in range(statements.MAX_CONNECTIONS)]
        until_blocked(statements.MAX_CONNECTIONS)
        cursor.execute("SELECT pg_advisory_unlock(7)")
        for each in filling:
            each.result(60)
        cursor.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND query = %s",
            [waiting],
        )
        assert cursor.fetchall() == [(True,)] * statements.MAX_CONNECTIONS
    task = begin(lambda run: 1)
    run_task(task.pk)
    assert fresh(task).state == "completed"


def test_the_statements_pool_is_closed_before_the_process_ends(db):
    # What is registered first runs last.
    program = """
import atexit, django
atexit.register(lambda: print(pool.closed))
django.setup()
from agentops.db import statements
pool = statements._open_pool()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "True\n"
    assert "Traceback" not in done.stderr
