import asyncio
import json
from types import SimpleNamespace

import httpx
import pytest
from django.db import connection
from django.test import Client

from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.site.asgi import application


class Api:
    def __init__(self, token):
        self.headers = {"Authorization": f"Bearer {token}"}
        self.client = Client(headers=self.headers)

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query)

    def post(self, path, body, **headers):
        raw = body if isinstance(body, bytes) else json.dumps(body)
        return self.client.post(f"/api/v1{path}", raw, "application/json", headers=headers)

    def served(self, path, content, **headers):
        """A POST to the whole ASGI application, of which Django's client sees only a part."""

        async def post():
            kinds = {"Content-Type": "application/json", "Accept": "application/json"}
            async with httpx.AsyncClient(transport=httpx.ASGITransport(application)) as http:
                url = f"http://localhost{path}"
                return await http.post(url, content=content, headers=self.headers | kinds | headers)

        return asyncio.run(post())

    def mcp(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.served("/mcp", json.dumps(request))


@pytest.fixture
def api(cast):
    """A client for each member of the cast."""
    members = vars(cast).items()
    return SimpleNamespace(
        **{name: Api(tokens.create(THE_SERVER, who.user)) for name, who in members}
    )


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
