import json
import math

import pytest
from django.db import transaction

from agentops import tool, workflow
from agentops.tasks.models import Task
from agentops.tasks.submit import submit
from tests.api.conftest import detail
from tests.driving import Desk, decide, in_thread, run, start, until_blocked


@pytest.fixture(autouse=True)
def desk(cast):
    return Desk()


def test_a_task_from_submission_to_report(cast, api):
    body = {"workflow": "pay", "input": {"to": "north"}, "on_behalf_of": "operator"}
    response = api.agent.post("/tasks", body)
    accepted = response.json()
    assert (response.status_code, accepted["state"], accepted["waiting_for"]) == (201, "idle", None)
    assert (accepted["submitted_by"], accepted["on_behalf_of"]) == ("agent", "operator")

    task = run(Task.objects.get())
    assert api.agent.get(f"/tasks/{task.pk}").json()["waiting_for"] == "approval"
    decide(cast.reviewer, task)
    run(task)
    done = api.agent.get(f"/tasks/{task.pk}").json()
    assert (done["result"], done["error"], done["degraded"]) == ("receipt-1", None, False)
    effect = {"task": str(task.pk), "step": 1, "tool": "transfer", "summary": "Pay 90 USD to north"}
    nothing = {part: [] for part in ("undone", "not_done", "degraded", "results", "next")}
    assert done["report"] == {"done": [effect | {"note": None}], "usage": None} | nothing
    (step,) = api.agent.get(f"/tasks/{task.pk}/steps").json()["items"]
    assert (step["input"]["to"], step["output"]) == ("north", "receipt-1")
    assert step["duration"] == step["attempts"][0]["duration"] > 0


def test_an_idempotency_key_is_per_user_and_per_body(api):
    key = {"Idempotency-Key": "k"}
    first = api.agent.post("/tasks", {"workflow": "pay", "input": {}}, **key).json()["id"]
    assert api.agent.post("/tasks", {"input": {}, "workflow": "pay"}, **key).json()["id"] == first
    assert api.maker.post("/tasks", {"workflow": "pay"}, **key).json()["id"] != first
    other = api.agent.post("/tasks", {"workflow": "pay", "input": {"to": "x"}}, **key)
    assert "different request" in detail(other, 422)


def test_two_submissions_racing_under_one_key_make_one_task(cast):
    with transaction.atomic():
        first = submit(cast.agent, "pay", {}, idempotency_key="k")
        second = in_thread(submit, cast.agent, "pay", {}, idempotency_key="k")
        until_blocked()
    assert second.result() == first == Task.objects.get()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"workflow": "pai"}, "Did you mean 'pay'"),
        ({}, "workflow: Field required"),
        ({"workflow": "pay", "input": {"too": "x"}}, "Did you mean 'to'"),
        ({"workflow": "pay", "input": []}, "input: Input should be a valid dictionary"),
        ({"workflow": "pay", "input": {"amount": {"amount": "NaN", "currency": "USD"}}}, "finite"),
        ({"workflow": "pay", "onbehalfof": "reviewer"}, "onbehalfof: Extra inputs"),
        ({"workflow": "pay", "on_behalf_of": "reviwer"}, "no user named 'reviwer'"),
        ({"workflow": "pay", "on_behalf_of": "\x00"}, "no user named"),
        ({"workflow": "pay", "priority": 10**12}, "priority must be"),
        ({"workflow": "pay", "metadata": {"x": "y" * 2**20}}, "metadata cannot be stored"),
        (b'{"workflow": "pay",}', "not valid JSON"),
        (b'{"workflow": "other", "workflow": "pay"}', "'workflow' is given twice"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "valid dictionary"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_submission_names_its_cause_and_stores_nothing(api, body, cause):
    assert cause in detail(api.agent.post("/tasks", body), 422)
    assert not Task.objects.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_as_editors_save_it(api, encoding):
    body = '{"workflow": "pay",\r\n"input": {"to": "Größe"}}\r\n'.encode(encoding)
    assert api.agent.post("/tasks", body).json()["input"]["to"] == "Größe"


def test_awkward_values_stay_valid_json(api):
    awkward = {"\ud800": ["a\x00b", "\udfff", math.nan, -math.inf, 2**70]}
    echo = tool(name="echo", sensitive=True)(lambda value: value)
    workflow(name="flow")(lambda run, value: echo(value))
    id = api.agent.post("/tasks", {"workflow": "flow", "input": {"value": awkward}}).json()["id"]
    run(Task.objects.get())
    for path in (f"/tasks/{id}", f"/tasks/{id}/steps", "/approvals", "/audit"):
        text = api.auditor.get(path).content.decode()
        json.loads(text, parse_constant=pytest.fail)
        assert (
            '{"\\ud800": ["a\\u0000b", "\\udfff", "NaN", "-Infinity", 1180591620717411303424]}'
            in text
        )


def test_paging_sees_each_task_once_while_more_arrive(api, desk):
    ids = [str(start(desk.pay).pk) for _ in range(5)]
    seen, query = [], {"limit": 2}
    while query.get("cursor", "") is not None:
        page = api.auditor.get("/tasks", **query).json()
        seen += [task["id"] for task in page["items"]]
        query["cursor"] = page["next"]
        start(desk.pay)
    assert seen == ids[::-1]


def test_filters(api, desk):
    waiting, _ = run(start(desk.pay)), start(desk.pay)
    (found,) = api.auditor.get("/tasks", state="waiting", workflow="pay").json()["items"]
    assert found["id"] == str(waiting.pk)
    assert api.auditor.get("/tasks", workflow="\x00").json() == {"items": [], "next": None}


@pytest.mark.parametrize(
    "query", [{"limit": 201}, {"limit": 0}, {"cursor": "x"}, {"state": "done"}]
)
def test_a_bad_list_query_is_refused(api, query):
    assert next(iter(query)) in detail(api.auditor.get("/tasks", **query), 422)
