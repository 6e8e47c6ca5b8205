"""A request at a bound is taken, and one just past it is refused and stores nothing."""

import json

import pytest
from django.test import Client

from agentops import tool, workflow
from agentops.api import json_bodies, oversized, task_actions
from agentops.api.errors import MAX_DETAIL_CHARS
from agentops.tasks.models import Task
from tests.api.conftest import detail, rows
from tests.driving import Desk, run, set_policy, start

MIB = 2**20


@pytest.fixture(autouse=True)
def _declared():
    echo = tool(name="echo", effect="read", mcp=True)(lambda value: value)
    workflow(name="flow")(lambda run, value=0: echo(value))


def nested(levels):
    return json.loads("[" * levels + "0" + "]" * levels)


def sized(size):
    """Arguments of that many bytes."""
    return {"value": "x" * (size - len('{"value": ""}'))}


def task(**fields):
    return "/tasks", {"workflow": "flow"} | fields


def plan(value, steps=1, **more):
    return "/plans", {
        "plan": {"steps": [{"tool": "echo", "args": {"value": value}} | more] * steps}
    }


def plan_text(value, length=0):
    return "/plans", {
        "plan": f"steps: [{{tool: echo, args: {{value: {value}}}}}]\n".ljust(length, "#")
    }


def aliased(times, chars=10_000):
    return f"[&a {'x' * chars}{', *a' * times}]"


def policy(source):
    return "/policy", {"source": source, "reason": "Because"}


def call(**fields):
    return "/calls", {"tool": "post"} | fields


BOUNDS = {
    "input": (MIB, lambda n: task(input=sized(n)), "the limit is 1,048,576"),
    "metadata": (MIB, lambda n: task(metadata=sized(n)), "the limit is 1,048,576"),
    "depth": (64, lambda n: task(input={"value": nested(n - 1)}), "more than 64 levels"),
    "digits": (
        4300,
        lambda n: ("/tasks", b'{"workflow": "flow", "input": {"value": %s}}' % (b"9" * n)),
        "more than 4300 digits",
    ),
    "priority": (100, lambda n: task(priority=n), "-100 to 100"),
    "plan steps": (200, lambda n: plan(0, steps=n), "up to 200 steps"),
    "plan length": (200_000, lambda n: plan_text(0, n), "up to 200,000 characters"),
    "plan depth": (20, lambda n: plan_text(nested(n - 4)), "may have 20 levels"),
    "plan aliases": (99, lambda n: plan_text(aliased(n - 1)), "aliases it may have 1,000,000"),
    "condition": (2000, lambda n: plan(0, when=f"'{'x' * (n - 6)}'!=''"), "up to 2,000 char"),
    "policy length": (
        200_000,
        lambda n: policy("{}\n".ljust(n - 1, "#") + "\n"),
        "up to 200,000 char",
    ),
    "call depth": (62, lambda n: call(args={"value": nested(n)}), "more than 64 levels"),
    "arguments": (500, lambda n: call(args=dict.fromkeys(map(str, range(n)))), "up to 500 arg"),
    "tool": (100, lambda n: call(tool="x" * n), "up to 100 letters"),
    "conversation": (200, lambda n: call(conversation="x" * n), "up to 200 characters"),
    "reason": (2000, lambda n: ("/kill-switch/trip", {"reason": "x" * n}), "up to 2,000 char"),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_bound_is_where_it_is_said_to_be(api, name):
    bound, request, cause = BOUNDS[name]
    before = rows()
    assert cause in detail(api.maker.post(*request(bound + 1)), 422)
    assert rows() == before
    assert api.maker.post(*request(bound)).status_code < 300
    assert rows() != before


@pytest.mark.parametrize("is_chunked", [False, True])
def test_the_size_of_a_request(api, is_chunked):
    async def chunks(body):
        for at in range(0, len(body), 500_000):
            yield body[at : at + 500_000]

    def post(path, size):
        body = b'{"workflow": "flow"}'.rjust(size)
        return api.agent.served(path, chunks(body) if is_chunked else body)

    for path in ("/api/v1/tasks", "/mcp", "/tasks/new/plan/"):
        assert "up to 2,097,152 bytes" in detail(post(path, 2 * MIB + 1), 413)
    assert not Task.objects.exists()
    assert post("/api/v1/tasks", 2 * MIB).status_code == 201


def test_aliases_cannot_make_a_small_text_large_by_any_door(cast, api):
    page = Client()
    page.force_login(cast.maker.user)
    before, cause = rows(), "With its aliases it may have 1,000,000 characters"
    source = f"rules: [{{name: a, then: allow, match: {{tool: {aliased(3000, 90_000)}}}}}]"
    assert cause in detail(api.maker.post(*policy(source)), 422)
    for path, form in [
        ("/controls/policy/edit/", {"source": source, "action": "propose", "reason": "Because"}),
        ("/tasks/new/plan/", plan_text(f"[&a {{? {'k' * 90_000}: 0}}{', *a' * 3000}]")[1]),
    ]:
        response = page.post(path, form)
        assert (response.status_code, cause in response.text) == (422, True)
    assert rows() == before


def test_a_plan_that_is_too_large_only_as_it_is_stored(api):
    refused = api.agent.post(*plan_text(aliased(20).replace("x", "é")))
    assert detail(refused, 422).startswith("The plan cannot be stored: its size is")


def test_a_call_through_mcp_has_the_same_bounds(api):
    before = rows()
    for arguments, cause in [(sized(MIB + 1), "1,048,576"), ({"value": nested(65)}, "64 levels")]:
        result = api.agent.mcp("tools/call", name="echo", arguments=arguments).json()["result"]
        assert (result["isError"], cause in result["content"][0]["text"]) == (True, True)
    assert rows() == before


def test_a_result_that_is_too_large_still_counts_as_done(api):
    set_policy("tools: {post: {category: internal}}")
    id = api.agent.post(*call(claimant="me")).json()["id"]
    told = api.agent.post(f"/calls/{id}/report", {"result": "x" * MIB}).json()
    assert "ran, but its result cannot be stored" in told["detail"]
    assert [each["tool"] for each in run(Task.objects.get()).report["done"]] == ["post"]


def test_what_django_itself_cannot_read_is_no_server_error(api):
    assert "1,000 fields" in detail(api.agent.get("/tasks", state=["idle"] * 1001), 422)
    unreadable = {"Content-Type": "application/json; name*=unknown'en'%ff"}
    assert "Content-Type" in detail(api.agent.served("/api/v1/tasks", "{}", **unreadable), 400)


def test_a_refusal_does_not_send_a_huge_name_back(api):
    told = detail(api.agent.post(*task(input={"x" * 100_000: 0})), 422)
    assert len(told) <= MAX_DETAIL_CHARS
    assert told.endswith("Expected one of: value.")


def many(count):
    """A list that takes 4 bytes for each item when it is stored, and is slow to walk."""
    return [[]] * count


@pytest.fixture
def never_parsed(monkeypatch):
    def parse(text):
        pytest.fail("The web process parsed the body.")

    monkeypatch.setattr(json_bodies, "parse_json", parse)
    monkeypatch.setattr(task_actions, "parse_json", parse)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (task(input={"value": many(MIB // 4)}), "The input cannot be stored: its size is"),
        (task(metadata={"a": many(20_000), "b": nested(64)}), "more than 64 levels"),
        (task(misspelt=many(MIB // 4 + 1)), "The misspelt cannot be stored"),
        (call(args={"value": many(MIB // 4)}), "The args cannot be stored"),
        (plan(many(MIB // 4)), "The plan cannot be stored"),
        (("/tasks", many(MIB // 4 + 1)), "The body cannot be stored"),
        (("/tasks", json.dumps(many(20_000)).encode() + b"]"), "not valid JSON: Extra data"),
    ],
    ids=["size", "depth", "unknown field", "call", "plan", "no object", "bad JSON"],
)
def test_an_oversized_value_is_refused_before_the_body_is_parsed(
    api, never_parsed, request_, cause
):
    assert cause in detail(api.agent.post(*request_), 422)


def test_an_oversized_event_is_refused_before_it_is_parsed(cast, api, never_parsed):
    path = f"/tasks/{start(Desk().pay, cast.agent).pk}/events/paid"
    assert "the limit is 1,048,576" in detail(api.agent.post(path, many(MIB // 4 + 1)), 422)


def test_a_large_body_that_cannot_be_measured_can_be_sent_again(api, monkeypatch):
    monkeypatch.setattr(oversized, "TIMEOUT_SECONDS", 0)
    assert "nothing was done" in detail(api.agent.post(*task(input=sized(100_000))), 503)


def test_a_large_body_may_be_as_deep_as_a_small_one(api):
    metadata = {"a": "x" * 100_000, "b": nested(63)}
    assert api.agent.post(*task(metadata=metadata)).status_code == 201


def test_an_oversized_result_is_reported_without_being_parsed(api, request):
    set_policy("tools: {post: {category: internal}}")
    id = api.agent.post(*call(claimant="me")).json()["id"]
    request.getfixturevalue("never_parsed")
    told = api.agent.post(f"/calls/{id}/report", {"result": many(MIB // 4 + 1), "attempt": 1})
    assert "ran, but its result cannot be stored: its size is" in told.json()["detail"]


def test_an_oversized_call_never_reaches_the_gateway(api, monkeypatch):
    monkeypatch.setattr("agentops.api.mcp.serve", lambda *_: pytest.fail("It was parsed."))
    answer = api.agent.mcp("tools/call", name="echo", arguments={"value": many(MIB // 4)}).json()
    assert answer["id"] == 1
    assert answer["result"]["isError"]


def test_a_list_of_large_items_comes_in_shorter_pages(api):
    ids = [api.agent.post(*task(input=sized(600_000))).json()["id"] for _ in range(3)]
    first = api.agent.get("/tasks").json()
    assert [each["id"] for each in first["items"]] == [ids[2], ids[1]]
    rest = api.agent.get("/tasks", cursor=first["next"]).json()
    assert [each["id"] for each in rest["items"]] == [ids[0]]
