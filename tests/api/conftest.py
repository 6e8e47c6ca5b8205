import json
from types import SimpleNamespace

import pytest
from django.test import Client

from agentops.accounts import tokens
from audit.actors import SERVER


class Api:
    def __init__(self, token):
        self.client = Client(headers={"Authorization": f"Bearer {token}"})

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query)

    def post(self, path, body, **headers):
        raw = body if isinstance(body, bytes) else json.dumps(body)
        return self.client.post(f"/api/v1{path}", raw, "application/json", headers=headers)


@pytest.fixture
def api(cast):
    """A client for each member of the cast."""
    members = vars(cast).items()
    return SimpleNamespace(**{name: Api(tokens.create(SERVER, who.user)) for name, who in members})


def detail(response, status):
    """What a problem document says."""
    assert (response.status_code, response["Content-Type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()["detail"]
