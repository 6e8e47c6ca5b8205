import pytest

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from tests.api.conftest import detail
from tests.api_client import Api
from tests.driving import Desk, advance, pending, run, start


def test_a_wrong_token_is_told_how_to_send_one(db):
    response = Api("wrong").get("/tasks")
    assert ("token" in detail(response, 401), response["WWW-Authenticate"]) == (True, "Bearer")


def test_a_session_is_no_token(cast, client):
    client.force_login(cast.maker.user)
    detail(client.get("/api/v1/tasks"), 401)


@pytest.mark.parametrize(
    "end",
    [
        lambda user: tokens.revoke(THE_SERVER, user),
        lambda user: users.change(THE_SERVER, "agent", active=False),
        lambda user: advance(91 * 86400),
    ],
)
def test_access_ends_at_once(cast, end):
    agent = Api(tokens.create(THE_SERVER, cast.agent.user))
    assert agent.get("/tasks").status_code == 200
    end(cast.agent.user)
    detail(agent.get("/tasks"), 401)


def test_an_agent_sees_only_its_own_work(cast, api):
    desk = Desk()
    own, other = run(start(desk.pay, cast.agent)), run(start(desk.pay, cast.maker))
    assert [task["id"] for task in api.agent.get("/tasks").json()["items"]] == [str(own.pk)]
    assert [each["task"] for each in api.agent.get("/approvals").json()["items"]] == [str(own.pk)]
    for path in (
        f"/tasks/{other.pk}",
        f"/tasks/{other.pk}/steps",
        f"/approvals/{pending(other).pk}",
    ):
        detail(api.agent.get(path), 404)
        assert api.auditor.get(path).status_code == 200


def test_roles(api):
    assert "agent" in detail(api.reviewer.post("/tasks", {"workflow": "pay"}), 403)
    assert "auditor" in detail(api.reviewer.get("/audit"), 403)
    assert "operator" in detail(api.agent.post("/kill-switch/trip", {"reason": "x"}), 403)
    detail(api.agent.get("/kill-switch"), 403)


@pytest.mark.parametrize("path", ["/nothing", "/tasks/not-an-id", "/tasks/%0A/stream"])
def test_an_unknown_route_is_a_problem_document(api, path):
    detail(api.agent.get(path), 404)


def test_a_wrong_method_is_a_problem_document(api):
    assert "GET" in detail(api.agent.client.delete("/api/v1/tasks"), 405)
