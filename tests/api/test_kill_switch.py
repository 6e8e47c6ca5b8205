from tests.api.conftest import detail
from tests.driving import Desk, Pause, start


def test_tripping_and_releasing(api):
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    worker = pause.holding(task)
    tripped = api.operator.post("/kill-switch/trip", {"reason": "drill"}).json()
    pause.end()
    worker.result()
    assert (tripped["halted"], tripped["by"]) == (True, "operator")
    assert [(each["task"], each["tool"]) for each in tripped["in_flight"]] == [
        (str(task.pk), "transfer")
    ]
    assert "reason" in detail(api.operator.post("/kill-switch/release", {"reason": ""}), 422)
    assert api.reviewer.get("/kill-switch").json()["halted"]
    asked = api.operator.post("/kill-switch/release", {"reason": "over"})
    approval = asked.json()["approval"]
    assert (asked.status_code, asked.json()["halted"], approval["kind"]) == (202, True, "change")
    path, body = f"/approvals/{approval['id']}/decisions", {"decision": "approve"}
    body["digest"] = approval["digest"]
    assert "maker" in detail(api.operator.post(path, body), 403)
    assert api.maker.post(path, body).json()["status"] == "approved"
    released = api.reviewer.get("/kill-switch").json()
    assert (released["halted"], released["in_flight"]) == (False, [])


def test_a_request_whose_reason_has_half_a_character_can_be_read(api):
    api.operator.post("/kill-switch/trip", {"reason": "a look"})
    asked = api.operator.post("/kill-switch/release", {"reason": "over \ud800"})
    assert asked.status_code == 202
    (listed,) = api.operator.get("/approvals").json()["items"]
    assert listed["reasons"][0].endswith(r"over \ud800")
