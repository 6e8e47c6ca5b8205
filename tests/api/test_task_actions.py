import pytest

from agentops import Permanent, workflow
from agentops.tasks.models import Task
from tests.api.conftest import detail
from tests.deploys.fleet import deploy
from tests.driving import Desk, Shop, begin, nudge, pending, raising, run, run_all, start


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def task(cast, shop):
    return run(begin(lambda run: [shop.buy("a"), run.wait_for("paid")][1], cast.agent))


@pytest.mark.parametrize(
    ("body", "log"),
    [(b"", ["a", "-a"]), ({"reason": "no"}, ["a", "-a"]), ({"rollback": False}, ["a"])],
)
def test_cancel(api, shop, task, body, log):
    assert api.agent.post(f"/tasks/{task.pk}/cancel", body).json()["ending"]
    assert (run(task).state, shop.log) == ("cancelled", log)
    assert api.agent.post(f"/tasks/{task.pk}/cancel", body).json()["state"] == "cancelled"


def test_a_misspelt_option_cancels_nothing(api, task):
    assert "rolback" in detail(api.agent.post(f"/tasks/{task.pk}/cancel", {"rolback": False}), 422)
    assert run(task).waiting_for == "event"


def test_pause_and_resume(api, task):
    assert api.operator.post(f"/tasks/{task.pk}/pause", {"reason": "look"}).json()["paused"]
    api.agent.post(f"/tasks/{task.pk}/events/paid", 5)
    assert run(task).waiting_for == "pause"
    assert not api.operator.post(f"/tasks/{task.pk}/resume", b"").json()["paused"]
    assert run(task).result == 5


@pytest.mark.parametrize("action", ["pause", "resume", "rerun"])
def test_only_operators_operate(api, task, action):
    for who in (api.agent, api.reviewer):
        assert "operator" in detail(who.post(f"/tasks/{task.pk}/{action}", {}), 403)


@pytest.mark.parametrize("action", ["cancel", "events/paid"])
def test_nobody_else_steers_a_task(cast, api, action):
    other = run(begin(lambda run: run.wait_for("paid"), cast.maker))
    detail(api.agent.post(f"/tasks/{other.pk}/{action}", {}), 404)
    detail(api.reviewer.post(f"/tasks/{other.pk}/{action}", {}), 403)


def test_rerun_answers_with_the_new_task_and_only_once(api):
    failed = run(start(Desk(raising(Permanent()), category="internal").pay))
    response = api.operator.post(f"/tasks/{failed.pk}/rerun", {})
    assert (response.status_code, response.json()["rerun_of"]) == (201, str(failed.pk))
    assert "already" in detail(api.operator.post(f"/tasks/{failed.pk}/rerun", {}), 409)


@pytest.mark.parametrize(
    ("body", "payload"),
    [(b"", None), (b'"x"', "x"), ([1], [1]), (b'\xef\xbb\xbf{"a": 1}', {"a": 1})],
)
def test_an_event_is_any_json(api, task, body, payload):
    assert api.agent.post(f"/tasks/{task.pk}/events/paid", body).status_code == 200
    assert (run(task).state, run(task).result) == ("completed", payload)
    detail(api.agent.post(f"/tasks/{task.pk}/events/paid", body), 409)


def test_a_bad_event_is_refused(api, task):
    assert "JSON" in detail(api.agent.post(f"/tasks/{task.pk}/events/paid", b"{a}"), 422)
    detail(api.agent.post(f"/tasks/{task.pk}/events/a%00b", 1), 422)
    assert not task.deliveries.exists()


def test_children_are_listed_by_their_parent(api, shop):
    parent = run_all(begin(lambda run: run.spawn(shop.shop, {"items": "a"}).id))
    (child,) = api.auditor.get("/tasks", parent=parent.pk).json()["items"]
    assert (child["id"], child["parent"]) == (parent.result, str(parent.pk))


@pytest.mark.parametrize("answer", [False, 0, ""], ids=repr)
def test_an_answer_that_is_false_is_an_answer(api, answer):
    task = run(begin(lambda run: run.ask("Go on?")))
    body = {"decision": "answer", "digest": pending(task).digest, "result": answer}
    assert api.reviewer.post(f"/approvals/{pending(task).pk}/decisions", body).status_code == 200
    assert repr(run(task).result) == repr(answer)


def test_schedules(api):
    workflow(name="brief", schedule="0 7 * * *", timezone="Asia/Kathmandu")(lambda run: None)
    (listed,) = api.auditor.get("/schedules").json()["items"]
    assert (listed["paused"], listed["next_at"][10:]) == (False, "T01:15:00Z")
    detail(api.auditor.post("/schedules/brief/pause", {}), 403)
    paused = api.operator.post("/schedules/brief/pause", {}).json()
    assert (paused["paused"], paused["next_at"]) == (True, None)
    assert api.operator.post("/schedules/brief/resume", {}).json() == listed
    assert "'brief'" in detail(api.operator.post("/schedules/breif/pause", {}), 404)
    assert not Task.objects.exists()


def test_all_tasks_that_wait_for_code_are_run_again(api, desk):
    old = run(start(deploy(lambda run: desk.pay(run, "wrong"))))
    deploy(lambda run: desk.pay(run, "right"))
    nudge(old)
    assert api.reviewer.post("/tasks/rerun", {"waiting_for": "code"}).status_code == 403
    assert api.operator.post("/tasks/rerun", {"waiting_for": "pause"}).status_code == 422
    assert api.operator.post("/tasks/rerun", {"waiting_for": "code"}).json() == {
        "started": [{"id": str(old.rerun.pk), "rerun_of": str(old.pk)}],
        "refused": [],
        "remaining": 0,
    }
