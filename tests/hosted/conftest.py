import pytest

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER, Caller
from audit.actors import Actor
from tests.api_client import Api

FUNCTIONS = ["refund", *(f"refund.{each}" for each in ("check", "verify", "refresh", "undo"))]


class HostProcess:
    """One process of a host, which does by hand what the client would."""

    def __init__(self, user, process="one", functions=FUNCTIONS):
        self.api = Api(tokens.create(THE_SERVER, user))
        self.caller = Caller(Actor(user.username, "api"), user)
        self.own, self.claims = {"process": process, "functions": functions}, 0

    def poll(self):
        return self.api.post("/host/poll", self.own).json()

    def claim(self, claimant=""):
        self.claims += 1
        body = self.own | {"claimant": claimant or str(self.claims)}
        return self.api.post("/host/claim", body).json()["call"]

    def report(self, call, **said):
        return self.api.post(f"/host/calls/{call['id']}/report", said).status_code

    def serve(self, function, **said):
        call = self.claim()
        assert call["function"] == function
        assert self.report(call, **said) == 204
        return call


@pytest.fixture
def shop_user(db):
    return users.add(THE_SERVER, "shop", ["agent"])


@pytest.fixture
def host(shop_user):
    return HostProcess(shop_user)
