from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from agentops_gate import Gate, Unreachable, transport
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.api import throttling
from agentops.db import statements
from agentops.guards import kill_switch
from tests.api.conftest import detail, rows
from tests.api_client import Api
from tests.driving import Desk, set_policy, start


@pytest.fixture(autouse=True)
def clock(settings, monkeypatch):
    """Three requests at once, and one more every 20 s."""
    settings.AGENTOPS_REQUESTS_PER_MINUTE = 3
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(throttling, "monotonic", lambda: clock.now)
    monkeypatch.setattr(throttling, "users", throttling.TokenBuckets())
    monkeypatch.setattr(throttling, "addresses", throttling.TokenBuckets())
    return clock


def statuses(who, count, path="/tasks"):
    return [who.get(path).status_code for _ in range(count)]


def test_a_refusal_stores_nothing_and_says_truly_when_to_come_back(api, clock):
    Desk()
    assert statuses(api.agent, 3) == [200] * 3
    clock.now, before = 5, rows()
    refused = api.agent.post("/tasks", {"workflow": "pay"})
    assert "3 requests a minute" in detail(refused, 429)
    assert (refused["Retry-After"], rows()) == ("15", before)
    clock.now = 19.5
    assert api.agent.get("/tasks")["Retry-After"] == "1"
    clock.now = 20.5
    assert statuses(api.agent, 2) == [200, 429]
    clock.now = 3600
    assert statuses(api.agent, 4) == [200, 200, 200, 429]


def test_a_user_has_one_allowance_for_all_tokens_and_for_mcp(cast, api):
    second = Api(tokens.create(THE_SERVER, cast.agent.user))
    assert statuses(api.agent, 2) == [200, 200]
    assert second.mcp("tools/list").status_code == 200
    refused = second.mcp("tools/list")
    assert ("A user may" in detail(refused, 429), refused.headers["Retry-After"]) == (True, "20")
    assert statuses(second, 1) + statuses(api.maker, 1) == [429, 200]


def test_a_long_poll_counts_once(cast, api):
    task = start(Desk().pay, cast.agent)
    assert statuses(api.agent, 4, f"/tasks/{task.pk}") == [200, 200, 200, 429]


def test_bad_tokens_are_counted_by_address_and_lock_no_user_out(api, client):
    assert statuses(Api("one"), 1) + statuses(client, 1, "/api/v1/tasks") == [401, 401]
    detail(Api("two").mcp("tools/list"), 401)
    assert "Without a valid token" in detail(Api("three").get("/tasks"), 429)
    detail(Api("four").post("/kill-switch/trip", {"reason": "x"}), 429)
    detail(client.get("/api/v1/tasks", REMOTE_ADDR="127.0.0.2"), 401)
    assert statuses(api.agent, 1) == [200]


def test_a_trip_and_a_report_are_never_refused(api):
    set_policy("tools: {ping: {category: internal}}")
    call = api.maker.post("/calls", {"tool": "ping", "claimant": "me"}).json()
    assert statuses(api.maker, 3) == [200, 200, 429]
    assert api.maker.post(f"/calls/{call['id']}/report", {}).json()["status"] == "succeeded"
    assert api.maker.post("/kill-switch/trip", {"reason": "Runaway"}).json()["halted"]
    detail(api.maker.post("/kill-switch/release", {"reason": "Mended"}), 429)
    assert kill_switch.current()


def test_counting_adds_no_query_to_that_for_the_token(api, monkeypatch):
    statuses(api.agent, 3)
    monkeypatch.setattr(statements, "query", compiled := Mock(wraps=statements.query))
    with CaptureQueriesContext(connection) as queries:
        detail(api.agent.get("/tasks"), 429)
    assert list(queries) == []
    assert ["accounts_token" in call.args[0] for call in compiled.call_args_list] == [True]


def test_only_the_senders_heard_last_are_remembered(monkeypatch):
    monkeypatch.setattr(throttling, "MAX_SENDERS_REMEMBERED", 2)
    allowances = throttling.TokenBuckets()
    assert [allowances.take(sender, 1) for sender in "abacab"] == [0, 0, 60, 0, 60, 0]


@pytest.mark.parametrize("is_crowded_out", [False, True])
def test_the_client_waits_as_long_as_it_is_asked_to_and_then_fails_closed(
    api, clock, monkeypatch, is_crowded_out
):
    def forward(request):
        path, key = request.url.path.removeprefix("/api/v1"), request.headers.get("Idempotency-Key")
        answer = api.agent.post(path, request.content, **{"Idempotency-Key": key or ""})
        return httpx.Response(answer.status_code, headers=answer.items(), content=answer.content)

    def sleep(seconds):
        clock.now += seconds
        statuses(api.agent, is_crowded_out)

    set_policy("tools: {ping: {category: internal}}")
    gate, made = Gate("http://localhost", "unused"), []
    gate.transport._client = httpx.Client(
        base_url="http://localhost/api/v1", transport=httpx.MockTransport(forward)
    )
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=sleep))
    ping = gate.tool(name="ping")(lambda: made.append(clock.now))
    statuses(api.agent, 3)
    if is_crowded_out:
        with pytest.raises(Unreachable, match=r"did not run.*429: A user may send 3 requests"):
            ping()
    else:
        ping()
    assert made == ([] if is_crowded_out else [20])
