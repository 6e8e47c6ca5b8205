import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import pytest
from django.test import Client

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER, Caller
from agentops.db import statements
from agentops.sdk import registry
from agentops.tasks import queue
from agentops.testing import database
from agentops.testing.engine import Engine
from audit.actors import Actor
from tests.api_client import Api
from tests.database_functions import definitions_in
from tests.driving import Desk, set_clock
from tests.office import Office
from tests.provider import Provider

CAST = {
    # Every role, to show that none lets a maker check their own request.
    "maker": ["agent", "reviewer", "operator", "auditor", "admin"],
    "agent": ["agent"],
    "reviewer": ["reviewer"],
    "second_reviewer": ["reviewer"],
    "operator": ["operator"],
    "auditor": ["auditor"],
}


@pytest.fixture(scope="session")
def django_db_modify_db_settings(servers):
    """pytest-django asks for this before it makes the test database."""


@pytest.fixture(scope="session")
def migrated_definitions(django_db_setup, django_db_blocker):
    """The database's functions and types as migrating left them, before a test moves the clock."""
    with django_db_blocker.unblock():
        return definitions_in("public")


@pytest.fixture(scope="session")
def _statements_closed(django_db_setup):
    yield
    statements.close()


@pytest.fixture(scope="session", autouse=True)
def _patient_with_redis():
    """No clock runs in this process to send again what a slow moment would lose."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "TIMEOUT_SECONDS", 60)
        yield


@pytest.fixture
def db(django_db_blocker, migrated_definitions, _statements_closed, settings, tmp_path):
    """Every test commits for real, because the engine works on several connections."""
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    settings.AUDIT_SEALS = tmp_path / "seals"
    archives = settings.STORAGES["archives"] | {"OPTIONS": {"location": tmp_path / "archives"}}
    settings.STORAGES = settings.STORAGES | {"archives": archives}
    with django_db_blocker.unblock():
        database.empty()
        set_clock(0)
        yield


@pytest.fixture
def cast(db):
    def member(name, roles):
        return Caller(Actor(name, "api"), users.add(THE_SERVER, name, roles))

    return SimpleNamespace(**{name: member(name, roles) for name, roles in CAST.items()})


@pytest.fixture
def api(cast):
    """A client for each member of the cast."""
    members = vars(cast).items()
    return SimpleNamespace(
        **{name: Api(tokens.create(THE_SERVER, who.user)) for name, who in members}
    )


@pytest.fixture
def web(cast):
    """A client for each member of the cast, which signs in when it is first used."""

    class Clients:
        def __getattr__(self, name):
            client = Client()
            client.force_login(getattr(cast, name).user)
            setattr(self, name, client)
            return client

    return Clients()


@pytest.fixture
def member(db):
    """Makes a further reviewer, in these groups."""

    def add(name, *groups):
        return Caller(Actor(name, "api"), users.add(THE_SERVER, name, ["reviewer"], groups=groups))

    return add


@pytest.fixture
def engine(db, monkeypatch):
    """The fixture that users get, on the suite's own database."""
    return Engine(monkeypatch)


@pytest.fixture
def http(monkeypatch):
    """Someone else's server, which notes what is posted to it."""
    monkeypatch.setenv("no_proxy", "*")
    seen = SimpleNamespace(requests=[], statuses=[], before_answering=lambda: None)

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.requests.append((dict(self.headers), body))
            seen.before_answering()
            self.send_response(seen.statuses.pop(0) if seen.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        seen.address = f"127.0.0.1:{server.server_port}/secret-path"
        yield seen
        server.shutdown()


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    """What a test declares ends with it."""
    monkeypatch.setattr(registry, "upstreams", {})
    with mock.patch.dict(registry.tools), mock.patch.dict(registry.workflows):
        yield


@pytest.fixture(scope="session")
def provider():
    with Provider(None) as provider, pytest.MonkeyPatch.context() as patch:
        for name, value in provider.environment.items():
            patch.setenv(name, value)
        yield provider


@pytest.fixture
def office(db, provider):
    provider.heard, provider.flaws = [], []
    yield Office(provider)
    assert provider.flaws == []


@pytest.fixture
def desk(cast):
    return Desk()
