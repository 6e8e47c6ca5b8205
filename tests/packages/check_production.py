"""The commands and environment of deploy/compose.yaml, as plain processes. No image is built."""

import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import psycopg
import pytest
import yaml

from agentops.stack import postgres, valkey
from agentops.stack.up import DEFAULT_DRAIN_SECONDS
from tests.e2e.conftest import ended
from tests.installation import PROJECT, Installation
from tests.packages.environments import run
from tests.packages.shop import Shop
from tests.waiting import until

DEPLOY = PROJECT / "deploy"
COMPOSE = (DEPLOY / "compose.yaml").read_text()
VARIABLE = re.compile(r"\$\{(\w+):([?-])([^}]*)\}")
SECRETS = ["POSTGRES_PASSWORD", "VALKEY_PASSWORD", "AGENTOPS_SECRET_KEY", "AGENTOPS_AUDIT_KEY"]
LEASE_SECONDS = 10


def dot_env():
    return {name: secrets.token_hex(32) for name in SECRETS} | {
        "AGENTOPS_APPS": "shop",
        "APP_DIRECTORY": "/srv/shop",
    }


class Composition(ExitStack):
    """Only the addresses differ from the file: these servers are embedded, and on loopback."""

    def __init__(self, environment, directory):
        super().__init__()
        self.environment, self.shop = environment, Shop(directory / "shop")
        self.servers = self.enter_context(Installation(directory))
        self.site = environment.installation(directory / "volume", cwd=self.shop.directory)
        self.servers.url, home = self.site.url, self.servers.home
        for server in (postgres, valkey):
            self.enter_context(server.server(home))
        given = dot_env() | {
            "POSTGRES_PASSWORD": home.secret("postgres"),
            "VALKEY_PASSWORD": home.secret("valkey"),
            "AGENTOPS_LEASE_SECONDS": str(LEASE_SECONDS),
        }
        text = VARIABLE.sub(lambda m: given[m[1]] if m[2] == "?" else m[3], COMPOSE)
        addresses = {
            "postgres:5432": f"127.0.0.1:{home.port('postgres')}",
            "valkey:6379": f"127.0.0.1:{home.port('valkey')}",
            "0.0.0.0": "127.0.0.1",
            "8000": str(self.site.port),
            "/opt/healthy.py": shutil.copy(DEPLOY / "healthy.py", directory),
        }
        text = re.sub(rf"(?<!\w)({'|'.join(addresses)})\b", lambda m: addresses[m[0]], text)
        self.services = yaml.safe_load(text)["services"]
        self.site.env |= given | self.services["migrate"]["environment"]

    def start(self, name, command=None):
        program, *arguments = command or self.services[name]["command"]
        process = subprocess.Popen(
            [self.environment.bin / program, *arguments],
            env=self.site.env | self.services[name]["environment"],
            cwd=self.shop.directory,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def is_healthy(self, name):
        return self.start(name, self.services[name]["healthcheck"]["test"][1:]).wait(60) == 0


@pytest.fixture
def composed(environments, tmp_path):
    with Composition(environments["git"], tmp_path) as composition:
        assert composition.start("migrate").wait(120) == 0
        yield composition


def test_the_parts_run_apart_and_sigterm_drains_them(composed):
    shop, sql, names = composed.shop, composed.servers.sql, ("web", "clock", "worker")
    assert not any(map(composed.is_healthy, names))
    web, clock, first = map(composed.start, names)
    until(lambda: all(map(composed.is_healthy, names)))
    agent = composed.servers.add_user("agent", "agent")
    held = [shop.hold(f"in-flight-{n}") for n in range(5)]
    tasks = [agent.submit("shipping", names=[f"in-flight-{n}", f"next-{n}"]) for n in range(5)]
    until(lambda: len(shop.calls()) == 5)

    first.terminate()
    ((asked_at,),) = sql("SELECT now()")
    second = composed.start("worker")
    until(lambda: sql("SELECT count(*) FROM tasks_heartbeat WHERE part = 'worker'") == [(2,)])
    tasks += [agent.submit("shipping", names=[f"new-{n}"]) for n in range(5)]
    # The drain outlasts a lease, so the worker has to go on renewing them.
    renewed = "SELECT FROM tasks_task WHERE lease_expires_at > %s + make_interval(secs => %s)"
    until(lambda: len(sql(renewed, asked_at, 3 * LEASE_SECONDS)) >= 5)
    assert first.poll() is None
    for file in held:
        file.unlink()
    assert first.wait(30) == 0

    assert {ended(agent, task)["state"] for task in tasks} == {"completed"}
    workers = {"in-flight": first.pid, "next": second.pid, "new": second.pid}
    expected = [(f"{name}-{n}", pid) for name, pid in workers.items() for n in range(5)]
    assert sorted(shop.calls()) == sorted(expected)
    assert sql("SELECT outcome, count(*) FROM tasks_attempt GROUP BY 1") == [("succeeded", 15)]
    assert sql("SELECT FROM audit_event WHERE action = 'task.taken_over'") == []

    for part in (second, web, clock):
        part.terminate()
        assert part.wait(30) == 0
    assert not any(map(composed.is_healthy, names))
    assert sql("SELECT FROM audit_pending") == []
    assert list(composed.site.home.path.glob("seals/*.jsonl"))
    assert composed.environment.opened_in_the_checkout() == []


def test_a_backup_goes_from_one_database_url_to_another(composed, tmp_path):
    site, backup = composed.site, tmp_path / "agentops.dump"
    site.command("submit", "shipping", "--input", '{"names": ["open"]}')
    site.command("backup", backup)
    with psycopg.connect(site.env["DATABASE_URL"], autocommit=True) as database:
        database.execute("CREATE DATABASE agentops_restored")
    site.env["DATABASE_URL"] += "_restored"
    assert "Open tasks: 1" in site.command("restore", backup)
    assert "Released" in site.command("release", "--reason", "it was tripped")
    assert not postgres.exists(site.home)


def test_no_secret_has_a_default_and_a_worker_has_time_to_drain():
    assert {kind for name, kind, _ in VARIABLE.findall(COMPOSE) if name in SECRETS} == {"?"}
    services = yaml.safe_load(COMPOSE)["services"]
    assert services["worker"]["stop_grace_period"] == f"{DEFAULT_DRAIN_SECONDS}s"
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port.split(":")[0] for port in ports] == ["127.0.0.1"]


def test_compose_accepts_the_file(tmp_path):
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and subprocess.run([*compose, "version"]).returncode == 0:
            break
    else:
        pytest.skip("Docker Compose is not installed.")
    (tmp_path / "compose.yaml").write_text(COMPOSE)
    (tmp_path / ".env").write_text("".join(f"{n}={value}\n" for n, value in dot_env().items()))
    services = run(*compose, "config", "--services", cwd=tmp_path).split()
    assert set(services) == {"migrate", "web", "worker", "clock", "postgres", "valkey"}
