from tests.api.conftest import detail
from tests.driving import Desk, run, set_policy, start


def test_a_policy_is_proposed_and_then_approved(api):
    body = {"source": "min_confidence: 0.9", "reason": "stricter"}
    detail(api.reviewer.post("/policy", body), 403)
    assert "Line 1" in detail(api.operator.post("/policy", body | {"source": "x: 1"}), 422)
    asked = api.operator.post("/policy", body)
    approval = asked.json()["approval"]
    assert (asked.status_code, asked.json()["version"], approval["task"]) == (202, 0, None)
    assert api.agent.get("/approvals").json()["items"] == []
    decision = {"decision": "approve", "digest": approval["digest"]}
    api.maker.post(f"/approvals/{approval['id']}/decisions", decision)
    assert api.auditor.get("/policy").json()["source"] == "min_confidence: 0.9\n"


def test_an_edit_a_vote_and_a_recall(cast, api):
    set_policy("rules: [{name: r, match: {}, then: review, undo_window: 5m}]")
    run(start(Desk().pay, cast.agent))
    (approval,) = api.agent.get("/approvals").json()["items"]
    assert (approval["stages"], approval["risk"]) == ([{"group": None, "count": 1}], "medium")

    def decide(who, decision, **more):
        body = {"decision": decision, "digest": approval["digest"]} | more
        approval.update(who.post(f"/approvals/{approval['id']}/decisions", body).json())

    decide(api.reviewer, "edit", args={"to": "north"})
    assert (approval["status"], approval["args"]["to"]) == ("pending", "north")
    decide(api.second_reviewer, "approve")
    assert (approval["votes"], bool(approval["recallable_until"])) == (["second_reviewer"], True)
    decide(api.agent, "recall")
    assert approval["status"] == "rejected"


def test_limits(api):
    set_policy("limits: [{name: daily, amount: 100.50 USD, per: day}]")
    run(start(Desk(category="internal").pay))
    detail(api.agent.get("/limits"), 403)
    (limit,) = api.auditor.get("/limits").json()["items"]
    assert (limit["used"], limit["remaining"], limit["currency"]) == ("90", "10.50", "USD")


def test_breakers(api):
    Desk()
    reason = {"reason": "odd"}
    detail(api.reviewer.post("/breakers/tool/transfer/trip", reason), 403)
    assert "'transfer'" in detail(api.operator.post("/breakers/tool/transfr/trip", reason), 404)
    first = api.operator.post("/breakers/workflow/pay/trip", reason).json()["items"][0]
    assert (first["name"], first["state"]) == ("pay", "open")
    api.operator.post("/breakers/workflow/pay/reset", reason)
    assert {each["state"] for each in api.auditor.get("/breakers").json()["items"]} == {"closed"}


def test_an_empty_policy_is_refused(api):
    answer = api.operator.post("/policy", {"source": "", "reason": "export"})
    assert "The policy is empty" in detail(answer, 422)
