"""Backing up the embedded database while it runs, and restoring it into a new home."""

import shutil
import stat

import psycopg
import pytest

from agentops.stack import postgres
from agentops.stack.dumps import Database
from agentops.testing.database import clock_statement
from tests.e2e.conftest import ended
from tests.installation import User
from tests.packages.shop import Shop
from tests.waiting import until

HOUR = 3600
# Every byte value, and several of the chunks in which a file is stored.
SCAN = bytes(range(256)) * 10_000


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")


@pytest.fixture
def home(environments, tmp_path, shop):
    return lambda name: environments["wheel"].installation(
        tmp_path / name, cwd=shop.directory, AGENTOPS_APPS="shop"
    )


def refusal(site, *arguments):
    done = site.attempt(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def waits_for(user, task, what):
    until(lambda: user.get(f"/tasks/{task}")["waiting_for"] == what)


def execute(site, statement):
    with psycopg.connect(site.home.embedded_database_url()) as database:
        database.execute(statement)


def test_a_restored_installation_is_halted_and_then_finishes_its_work_once(home, shop, tmp_path):
    backup = tmp_path / "agentops.dump"
    with home("old") as old, home("new") as new:
        agent, staff = old.up().add_user("agent", "agent"), old.add_user("staff", "reviewer")
        finished = ended(agent, agent.submit("shipping", names=["finished"]))
        waiting, paid_since = (agent.submit("paying", name=n) for n in ("waiting", "paid-since"))
        sleeping = agent.submit("shipping", names=["sleeping"], after=HOUR)
        requests = {task: staff.request_of(task) for task in (waiting, paid_since)}
        waits_for(agent, sleeping, "timer")
        uploaded = agent.http.post("/files?name=scan.bin", content=SCAN).json()

        old.command("backup", backup)
        assert stat.S_IMODE(backup.stat().st_mode) == 0o600
        assert "exists already" in refusal(old, "backup", backup)
        assert "not empty" in refusal(old, "restore", backup)
        staff.decide(requests[paid_since])
        ended(agent, paid_since)
        assert old.interrupt() == 0

        shutil.copytree(old.home.path / "seals", new.home.path / "seals")
        shutil.copy(old.home.path / "keys/audit", new.home.folder("keys"))
        assert "Open tasks: 3\nThe kill switch is tripped" in new.command("restore", backup)
        (finding,) = new.attempt("audit", "verify").stdout.splitlines()
        assert finding.startswith("The trail was cut off")
        for file in new.home.path.glob("seals/*.jsonl"):
            file.unlink()

        new.up()
        agent, staff = (User(new.url, u.name, u.password, u.token) for u in (agent, staff))
        assert agent.get(f"/tasks/{finished['id']}")["result"] == finished["result"]
        assert agent.http.get(f"/files/{uploaded['sha256']}").content == SCAN
        events = "SELECT action, at FROM audit_event WHERE action ~ '^(backup|kill)' ORDER BY id"
        actions, (_, restored_at, _) = zip(*new.sql(events), strict=True)
        assert actions == ("backup.started", "backup.restored", "kill_switch.tripped")
        assert new.sql("SELECT since < %s FROM approvals_standstill", restored_at) == [(True,)]

        execute(new, clock_statement(2 * HOUR))
        for request in requests.values():
            staff.decide(request)
        for task in (waiting, paid_since, sleeping):
            waits_for(agent, task, "kill_switch")
        assert shop.effects() == ["finished", "paid-since"]

        new.command("task", "cancel", paid_since, "--no-rollback", "--reason", "already paid")
        new.command("release", "--reason", "reconciled")
        states = [ended(agent, task)["state"] for task in (waiting, sleeping, paid_since)]
        assert states == ["completed", "completed", "cancelled"]
        assert shop.effects() == ["finished", "paid-since", "sleeping", "waiting"]
        assert "are as they were" in new.command("audit", "verify")


def test_bad_files_restore_nothing_and_a_restore_that_breaks_off_is_halted(home, tmp_path):
    whole, cut, other = (tmp_path / name for name in ("whole", "cut", "other"))
    with home("old") as old, home("new") as new:
        assert "no database" in refusal(old, "backup", whole)
        with postgres.server(old.home), postgres.server(new.home):
            assert "holds no AgentOps" in refusal(old, "backup", whole)
            Database(old.home.embedded_database_url()).dump(other)
            old.command("migrate")
            # The migrations that follow the restore will find a gap in their history.
            execute(old, "DELETE FROM django_migrations WHERE app = 'health'")
            old.command("backup", whole)
            cut.write_bytes(whole.read_bytes()[:-300])

            assert "no file" in refusal(new, "restore", tmp_path / "missing")
            assert "cannot be read as a backup" in refusal(new, "restore", "shop.py")
            assert "not a backup of AgentOps" in refusal(new, "restore", other)
            assert "Nothing was restored" in refusal(new, "restore", cut)
            assert "restored and halted" in refusal(new, "restore", whole)
            assert new.sql('SELECT "by" FROM guards_halt') == [("server",)]
