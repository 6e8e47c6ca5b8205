import pytest

from tests.api.conftest import detail
from tests.driving import PAST_SETTLING, Desk, advance, pending, raising, run, run_all, start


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


def test_a_request_and_its_task_say_where_the_call_stands(api, approval):
    def stands():
        call = api.reviewer.get(f"/approvals/{approval['id']}").json()["call"]
        assert api.reviewer.get(f"/tasks/{approval['task']}/calls").json()["items"] == [call]
        return call

    assert stands()["label"] == "Not sent"
    send(api.reviewer, approval, "approve")
    run_all()
    assert stands()["state"] == "permanent"
    assert stands()["amount"] == {"amount": "90", "currency": "USD"}
    totals = api.reviewer.get(f"/tasks/{approval['task']}/calls").json()["totals"]
    assert totals == [{"state": "permanent", "count": 1, "amounts": ["90 USD"]}]


def test_a_request_has_the_warnings_of_its_page(api, approval):
    send(api.reviewer, approval, "edit", args={"to": ""})
    (warning,) = api.reviewer.get(f"/approvals/{approval['id']}").json()["warnings"]
    assert "is empty" in warning


def test_an_agent_gets_no_warnings_because_they_quote_the_calls_of_others(cast, api):
    desk = Desk()
    run(start(desk.pay, cast.maker))
    address = f"/approvals/{pending(run(start(desk.pay, cast.agent))).pk}"
    assert api.reviewer.get(address).json()["warnings"] != []
    assert api.agent.get(address).json()["warnings"] == []
