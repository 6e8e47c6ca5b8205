import asyncio
import json
import threading
from concurrent.futures import Future

import httpx
import pytest
from django.db import connection

from agentops.site import asgi, kill_switch_thread
from agentops.site.asgi import application
from tests.waiting import until


@pytest.fixture(autouse=True)
def _prompt_refusals(monkeypatch):
    monkeypatch.setattr(asgi, "REFUSAL_DELAY_SECONDS", 0)


class Web:
    """The whole ASGI application in an event loop of its own, as a web process runs it."""

    def __init__(self, loop):
        # The loop keeps no task alive by itself, and one that waits for ever would be collected.
        self.loop, self.started = loop, []
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(application), base_url="http://localhost"
        )
        self.dispatcher = self.run(self._dispatcher()).result(60)

    def run(self, coroutine):
        self.started.append(future := asyncio.run_coroutine_threadsafe(coroutine, self.loop))
        return future

    def get(self, who, path, **query):
        """Returns a future of the response, as `post` does."""
        return self.run(self.http.get(f"/api/v1{path}", params=query, headers=who.headers))

    def post(self, who, path, content, **headers):
        kinds = {"Content-Type": "application/json", "Accept": "application/json"}
        content = json.dumps(content) if isinstance(content, dict) else content
        return self.run(
            self.http.post(path, content=content, headers=who.headers | kinds | headers)
        )

    def call(self, who, method, url, receive, send=None, **headers):
        """A request whose ASGI messages are the test's own."""
        path, _, query = url.partition("?")
        given = who.headers | {"Host": "localhost"} | headers
        pairs = [(name.lower().encode(), value.encode()) for name, value in given.items()]
        scope = {"type": "http", "method": method, "path": path, "headers": pairs}
        return self.run(application(scope | {"query_string": query.encode()}, receive, send))

    def until_waiting(self, count):
        async def waiting():
            return sum(map(len, self.dispatcher.watcher._waits.values()))

        until(lambda: self.run(waiting()).result(60) == count)

    def until_open(self, user, count):
        until(lambda: self.dispatcher.scheduler.count_open_requests(user) == count)

    async def _dispatcher(self):
        return asgi.get_or_create_dispatcher()


@pytest.fixture
def web(db):
    started, ended = Future(), asyncio.Event()

    async def serve():
        started.set_result(asyncio.get_running_loop())
        await ended.wait()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    loop = started.result(60)
    yield Web(loop)
    loop.call_soon_threadsafe(ended.set)
    thread.join(60)
    kill_switch_thread.disconnect()


def detail(response, status):
    """What a problem document says."""
    kind = response.headers["Content-Type"]
    assert (response.status_code, kind) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()["detail"]


def rows():
    """How many there are in each table."""
    tables = connection.introspection.django_table_names(only_existing=True)
    with connection.cursor() as cursor:
        cursor.execute(" UNION ".join(f"SELECT '{name}', count(*) FROM {name}" for name in tables))
        return dict(cursor.fetchall())
