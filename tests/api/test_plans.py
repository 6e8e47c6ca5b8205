from tests.api.conftest import detail
from tests.driving import Desk, run_all

PLAN = "steps:\n- tool: transfer\n  args: {to: $input.to, amount: 5 USD}"


def test_a_plan_is_submitted_once_and_shows_its_progress(api):
    Desk()
    body, key = {"plan": PLAN, "input": {"to": "acme"}}, {"Idempotency-Key": "k"}
    (id,) = {api.agent.post("/plans", body, **key).json()["id"] for _ in range(2)}
    run_all()
    assert api.agent.get(f"/tasks/{id}/plan").json()["steps"] == [
        {"id": "transfer", "tool": "transfer", "status": "current", "position": 1}
    ]


def test_a_wrong_plan_is_refused_with_its_line(api):
    Desk()
    assert "Line 3: input has no 'to'" in detail(api.agent.post("/plans", {"plan": PLAN}), 422)
    detail(api.auditor.post("/plans", {"plan": PLAN}), 403)


def test_tokens_and_cost_are_given_for_each_step_and_task(api, office):
    task = run_all(office.start("Hello."))
    spent = {"input_tokens": 1000, "output_tokens": 100, "cost": "0.0035", "unpriced": 0}
    (step,) = api.auditor.get(f"/tasks/{task.pk}/steps").json()["items"]
    (listed,) = api.auditor.get("/tasks").json()["items"]
    assert step["usage"] == listed["usage"] == spent
    detail(api.auditor.get(f"/tasks/{task.pk}/plan"), 404)
