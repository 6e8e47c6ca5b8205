"""A start that cannot work says why in a line or two, and leaves nothing running."""

import socket
import subprocess

import psycopg
import pytest

from agentops.stack import binaries, postgres, valkey
from agentops.stack.supervisor import find_running
from tests.installation import Installation
from tests.ports import free_port
from tests.waiting import until


def refusal(site):
    done = site.attempt("up", "--port", str(site.port))
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) <= 3, done.stderr
    assert find_running(site.home, "*") == []
    return done.stderr


def test_a_taken_port(tmp_path):
    with Installation(tmp_path) as site, socket.create_server(("127.0.0.1", site.port)):
        assert f"port {site.port} of 127.0.0.1: Address already in use" in refusal(site)


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("billing", "\nimport missing_thing", "'missing_thing' ({file}, line 2)"),
        ("billing", "def broken(:", "SyntaxError"),
        ("billing", "import agentops\nagentops.tool(effect='twice')(lambda: 1)", "unknown effect"),
        (
            "billing",
            "import agentops\n@agentops.tool\ndef f(x: 'Later'): ...",
            "'Later' is not defined",
        ),
        ("billing.py", "", "takes module names"),
    ],
)
def test_an_app_that_fails_to_import(tmp_path, name, source, cause):
    file = tmp_path / "billing.py"
    file.write_text(source)
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS=name) as site:
        assert cause.format(file=file) in refusal(site)


def test_a_part_that_cannot_start_is_named_and_nothing_is_called_ready(tmp_path):
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="billing") as site:
        for command, part in (("worker", "worker-1"), ("clock", "clock")):
            (tmp_path / "billing.py").write_text(f"import sys; assert sys.argv[1] != {command!r}")
            done = site.attempt("up", "--port", str(site.port))
            assert (done.returncode, "Ready" in done.stdout) == (1, False)
            assert "AssertionError" in done.stderr
            assert f"{part} did not start" in done.stderr
            assert find_running(site.home, "*") == []


def test_halting_does_not_depend_on_the_app_and_the_app_cannot_shadow_us(tmp_path):
    (tmp_path / "audit.py").write_text("raise RuntimeError('shadowed')")
    (tmp_path / "billing.py").write_text("import audit.text, sys; sys.exit('broken')")
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="billing") as site:
        assert "SystemExit: broken" in refusal(site)
        site.command("migrate")
        assert "Halted" in site.command("halt", "--reason", "the app is broken")


@pytest.mark.parametrize(
    ("variable", "url"),
    [
        ("DATABASE_URL", "postgresql://user:hush@127.0.0.1:{port}/name"),
        ("DATABASE_URL", "mysql://user:hush@127.0.0.1:{port}/name"),
        ("REDIS_URL", "redis://:hush@127.0.0.1:{port}/0"),
        ("REDIS_URL", "redis://:hush@127.0.0.1:{port}/0?ssl_cert_reqs=required"),
        ("AGENTOPS_LEASE_SECONDS", "soon"),
    ],
)
def test_a_setting_that_cannot_work(tmp_path, variable, url):
    with Installation(tmp_path, **{variable: url.format(port=free_port())}) as site:
        message = refusal(site)
    assert variable in message
    assert "hush" not in message


def test_halting_the_wrong_home_does_not_report_success(tmp_path):
    with Installation(tmp_path) as site:
        done = site.attempt("halt", "--reason", "real")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"no database in {site.home.path}" in done.stderr


def test_a_database_in_which_no_table_may_be_made(tmp_path):
    with Installation(tmp_path) as site, postgres.server(site.home):
        with psycopg.connect(site.home.embedded_database_url()) as database:
            database.execute("REVOKE CREATE ON SCHEMA public FROM pg_database_owner")
        done = site.attempt("migrate")
    assert done.returncode == 1
    assert "has to own the database" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_worker_that_crashes_does_not_report_success(tmp_path):
    """A clustered Redis refuses the commands that Celery sends."""
    port = free_port()
    argv = [binaries.program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port)]
    argv += ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    url = f"redis://127.0.0.1:{port}/0"
    with (
        Installation(tmp_path, REDIS_URL=url) as site,
        postgres.server(site.home),
        subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.DEVNULL) as cluster,
    ):
        try:
            until(lambda: valkey.why_unreachable(url) is None)
            site.command("migrate")
            done = site.attempt("worker")
        finally:
            cluster.kill()
    assert done.returncode == 1
    assert "The worker has stopped after an error" in done.stderr
