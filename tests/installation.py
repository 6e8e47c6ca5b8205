"""A whole AgentOps, started and used from outside as its users would."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from agentops.stack import postgres
from agentops.stack.home import Home
from agentops.stack.supervisor import find_running, stop_processes
from tests.ports import free_port
from tests.waiting import until

AGENTOPS = str(Path(sys.executable).with_name("agentops"))
PROJECT = Path(__file__).parents[1]
ADD_USER = """
    WITH added AS (
        INSERT INTO accounts_user (username, password, roles, groups, is_active)
        VALUES (%s, %s, %s, %s, true) RETURNING id
    )
    INSERT INTO accounts_token (user_id, name, digest, expires_at)
    SELECT id, '', encode(sha256(%s), 'hex'), now() + interval '90 days' FROM added RETURNING id
"""


class Installation:
    program = AGENTOPS

    def __init__(self, directory, *, cwd=PROJECT, **variables):
        self.home = Home(Path(directory).resolve() / "home")
        self.log = Path(directory) / "up.log"
        self.cwd = cwd
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        ours = ("AGENTOPS_", "DATABASE_URL", "REDIS_URL")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {"AGENTOPS_HOME": str(self.home.path)} | variables
        self.supervisor = None
        self._database = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._database:
            self._database.close()
        if self.supervisor:
            self.supervisor.kill()
            self.supervisor.wait()
        stop_processes(find_running(self.home, "postgres"), signal.SIGQUIT)
        stop_processes(find_running(self.home, "*"), signal.SIGKILL)
        postgres.destroy(self.home)
        if self.supervisor:
            print(self.output())

    def up(self, *flags):
        with self.log.open("w") as log:
            argv = [self.program, "up", "--port", str(self.port), *flags]
            self.supervisor = subprocess.Popen(
                argv, env=self.env, cwd=self.cwd, stdout=log, stderr=log
            )
        until(lambda: "Ready: " in self.output() or self.supervisor.poll() is not None, 300)
        assert f"Ready: {self.url}\n" in self.output(), self.output()
        return self

    def interrupt(self):
        self.supervisor.send_signal(signal.SIGINT)
        return self.supervisor.wait(90)

    def output(self):
        return self.log.read_text()

    def attempt(self, *arguments, stdin=""):
        options = {"env": self.env, "cwd": self.cwd, "capture_output": True, "text": True}
        return subprocess.run([self.program, *arguments], input=stdin, timeout=120, **options)

    def command(self, *arguments, stdin=""):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def process(self, name):
        return until(lambda: find_running(self.home, name))[0]

    def sql(self, query, *values):
        return self._connection().execute(query, values).fetchall()

    def _connection(self):
        """Kept open, because tests poll, and connecting costs far more than their queries do."""
        if self._database:
            with suppress(psycopg.OperationalError):  # The server may have stopped meanwhile.
                self._database.execute("")
                return self._database
            self._database.close()
        self._database = psycopg.connect(self.home.embedded_database_url(), autocommit=True)
        return self._database

    def add_user(self, name, *roles, group=()):
        """Straight into the database, because each command takes seconds to start."""
        password, token = self.home.secret("test-password"), f"aops_{secrets.token_urlsafe()}"
        hashed = PBKDF2PasswordHasher().encode(password, secrets.token_hex(), iterations=1)
        groups = [group] if isinstance(group, str) else list(group)
        self.sql(ADD_USER, name, hashed, list(roles), groups, token.encode())
        return User(self.url, name, password, token)

    def add_user_by_command(self, name, role):
        password = self.home.secret("test-password")
        self.command("user", "add", name, "--role", role, "--password-stdin", stdin=password)
        return User(self.url, name, password, self.command("token", "create", name))


class User:
    def __init__(self, url, name, password, token=""):
        self.url, self.name, self.password, self.token = url, name, password, token
        self.http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}", "Connection": "close"},
            timeout=90,
            trust_env=False,
        )

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def every(self, path, **query):
        page = self.get(path, limit=200, **query)
        later = self.every(path, **query | {"cursor": page["next"]}) if page["next"] else []
        return page["items"] + later

    def submit(self, workflow, **input):
        return self.post("/tasks", workflow=workflow, input=input)["id"]

    def request_of(self, task):
        return until(lambda: self.every("/approvals", task=task, status="pending"))[0]

    def decide(self, approval, decision="approve", **more):
        path = f"/approvals/{approval['id']}/decisions"
        return self.post(path, decision=decision, digest=approval["digest"], **more)

    def sign_in(self, browser, **options):
        page = browser.new_context(base_url=self.url, **options).new_page()
        page.goto("/")
        page.get_by_label("Name").fill(self.name)
        page.get_by_label("Password").fill(self.password)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("heading", name="Overview").wait_for()
        page.wait_for_load_state()
        return page
