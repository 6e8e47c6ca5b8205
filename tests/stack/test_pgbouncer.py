"""AgentOps behind a real PgBouncer, with its default configuration."""

import psycopg
import pytest

from tests import pgbouncer
from tests.installation import Installation
from tests.servers import HOME
from tests.waiting import until

APP = """
from agentops import tool, workflow

@tool(effect="read")
def double(number: int) -> int:
    return 2 * number

@workflow
def quadruple(run, number: int) -> int:
    return double(double(number))
"""
SHOW_SETTINGS = """
from django.db import connection
from agentops.db import statements

timeout = "current_setting('idle_in_transaction_session_timeout')"
scans = "current_setting('enable_seqscan'), current_setting('jit'), current_setting('timezone')"
with connection.cursor() as cursor:
    print(*cursor.execute(f"SELECT {timeout}, current_setting('enable_seqscan')").fetchone())
print(*statements.run(f"SELECT {timeout}, {scans} WHERE $1::jsonb IS NOT NULL", {}))
"""


@pytest.fixture(scope="module")
def session_mode(servers):
    with pgbouncer.in_front_of(HOME, "session") as url:
        yield url


@pytest.fixture(scope="module")
def transaction_mode(servers):
    with pgbouncer.in_front_of(HOME, "transaction") as url:
        yield url


def new_database(url, name):
    with psycopg.connect(HOME.embedded_database_url(), autocommit=True) as direct:
        direct.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


def test_an_installation_runs_and_is_backed_up_and_restored(session_mode, tmp_path):
    (tmp_path / "sums.py").write_text(APP)
    url, dump = new_database(session_mode, "pooled"), str(tmp_path / "pooled.dump")
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="sums", DATABASE_URL=url) as site:
        agent = site.up().add_user_by_command("agent", "agent")
        task = agent.submit("quadruple", number=3)
        until(lambda: agent.get(f"/tasks/{task}")["state"] == "completed")
        assert agent.get(f"/tasks/{task}")["result"] == 12
        assert "The database answers." in site.command("doctor")
        site.command("backup", dump)
        site.interrupt()

        site.env["DATABASE_URL"] = new_database(session_mode, "pooled_again")
        site.command("restore", dump)
        assert "completed" in site.command("task", "show", task)


def test_the_session_settings_hold_on_both_kinds_of_connection(session_mode, tmp_path):
    with Installation(tmp_path, DATABASE_URL=session_mode) as site:
        shown = site.command("shell", "--no-imports", "--command", SHOW_SETTINGS)
    assert shown.splitlines() == ["10s on", "10s off off UTC"]


@pytest.mark.parametrize("command", ["up", "worker", "doctor"])
def test_transaction_mode_is_refused_at_the_start(transaction_mode, tmp_path, command):
    with Installation(tmp_path, DATABASE_URL=transaction_mode) as site:
        port = ["--port", str(site.port)] if command == "up" else []
        done = site.attempt(command, *port)
    assert done.returncode == 1
    assert "pool_mode = session" in done.stderr


def test_a_command_says_why_the_pooler_refused_it(session_mode, tmp_path):
    url = session_mode.replace(HOME.secret("postgres"), "hush")
    with Installation(tmp_path, DATABASE_URL=url) as site:
        done = site.attempt("migrate")
    assert "authentication failed" in done.stderr
    assert "hush" not in done.stderr


def test_halting_works_even_in_transaction_mode(session_mode, transaction_mode, tmp_path):
    with Installation(tmp_path, DATABASE_URL=new_database(session_mode, "halted")) as site:
        site.command("migrate")
        site.env["DATABASE_URL"] = f"{transaction_mode.rpartition('/')[0]}/halted"
        assert "Halted" in site.command("halt", "--reason", "drill")
