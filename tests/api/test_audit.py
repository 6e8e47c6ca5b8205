from uuid import uuid4

import pytest

from agentops.testing.database import execute_without_triggers
from audit import sealing
from audit.verification import runs
from tests.driving import decide, run, start


@pytest.fixture
def task(cast, desk):
    task = run(start(desk.pay, cast.agent))
    decide(cast.reviewer, task)
    run(task)
    sealing.seal()
    return task


def test_an_action_has_its_sentence_its_people_and_its_outcome(api, task):
    (action,) = api.auditor.get("/audit/actions", q="$90", outcome="done").json()["items"]
    assert action["sentence"] == "Pay 90 USD to acme"
    assert action["amount"] == {"amount": "90", "currency": "USD"}
    assert (action["makers"], action["approvers"]) == (["agent"], ["reviewer"])
    assert (action["task"], action["label"]) == (str(task.pk), "Done")


def test_actions_come_a_page_at_a_time(api, task):
    first = api.auditor.get("/audit/actions", limit=1).json()
    second = api.auditor.get("/audit/actions", limit=1, cursor=first["next"]).json()
    assert first["items"][0]["id"] > second["items"][0]["id"]


@pytest.mark.parametrize("route", ["/audit", "/audit/actions"])
def test_a_search_that_finds_nothing_has_hints(api, task, route):
    assert api.auditor.get(route, actor="reviewer").json()["hints"] == []
    assert api.auditor.get(route, actor="second").json()["hints"] == [
        "No user is known as “second”. Try actor:second_reviewer"
    ]


def test_evidence_says_whether_it_is_complete(api, task):
    assert api.auditor.get(f"/audit/tasks/{task.pk}").json()["verdict"] == "complete"
    execute_without_triggers("DELETE FROM audit_event WHERE action = 'task.completed'")
    answer = api.auditor.get(f"/audit/tasks/{task.pk}").json()
    assert answer["verdict"] == "broken"
    assert answer["problems"][0].endswith("was removed.")
    assert api.auditor.get(f"/audit/tasks/{uuid4()}").status_code == 404


def test_an_export_of_evidence_needs_one_task(api, task):
    refusal = api.auditor.get("/audit/export", format="evidence", q="acme")
    assert (refusal.status_code, "Evidence is of one task" in refusal.text) == (422, True)
    answer = api.auditor.get("/audit/export", format="evidence", task=str(task.pk)[:8])
    assert b'"is_counted": true' in b"".join(answer.streaming_content)


def test_a_verification_is_started_and_its_result_is_read(api, task):
    assert api.auditor.post("/audit/verification", {}).json()["requested_by"] == "auditor"
    while runs.step():
        pass
    answer = api.auditor.get("/audit/verification").json()
    assert answer["requested_by"] is None
    assert (answer["result"]["by"], answer["result"]["findings"]) == ("auditor", [])
