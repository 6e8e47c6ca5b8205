import pytest

from tests.api.conftest import detail
from tests.driving import PAST_SETTLING, Desk, advance, raising, run, start


def only_pending(api):
    (approval,) = api.reviewer.get("/approvals", status="pending").json()["items"]
    return approval


def send(who, approval, decision, **more):
    body = {"decision": decision, "digest": approval["digest"]} | more
    return who.post(f"/approvals/{approval['id']}/decisions", body)


@pytest.fixture
def approval(cast, api):
    run(start(Desk().pay, cast.maker))
    return only_pending(api)


def test_approving_and_a_second_submit(api, approval):
    assert (approval["kind"], approval["tool"]) == ("call", "transfer")
    assert approval["args"] == {"to": "acme", "amount": {"amount": "90", "currency": "USD"}}
    decided = send(api.reviewer, approval, "approve", comment="fine").json()
    assert (decided["status"], decided["decisions"][0]["by"]) == ("approved", "reviewer")
    assert "already approved by reviewer" in detail(send(api.reviewer, approval, "approve"), 409)
    (event,) = api.auditor.get("/audit", q="acme", action="approval.approved").json()["items"]
    assert (event["actor"], event["via"], event["task"]) == ("reviewer", "api", approval["task"])


def test_refusals(api, approval):
    assert "maker" in detail(send(api.maker, approval, "approve"), 403)
    assert "shown" in detail(send(api.reviewer, approval, "approve", digest="old"), 409)
    assert "approve or reject" in detail(send(api.reviewer, approval, "yes"), 422)
    # Approving would run the old arguments, which is not what its sender meant.
    assert "args" in detail(send(api.reviewer, approval, "approve", args={"to": "x"}), 422)
    assert only_pending(api) == approval


def test_settling_an_outcome(api):
    task = run(start(Desk(raising(OSError()), category="internal").pay))
    advance(PAST_SETTLING)
    run(task)
    assert send(api.operator, only_pending(api), "happened", result="TR-1").status_code == 200
    assert run(task).result == "TR-1"
