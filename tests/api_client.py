"""The API as one user sees it, in the test's own process."""

import asyncio
import json

import httpx
from django.test import Client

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
