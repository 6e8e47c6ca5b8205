from datetime import timedelta

import pytest

from agentops.agents.mcp_gateway import connections
from agentops.agents.mcp_gateway.sessions import Session
from agentops.sdk.errors import Transient
from agentops.tasks.models import Step, Task
from audit.now import now
from tests.driving import Pause, run_through_timers, set_policy
from tests.gateway.conftest import HANG_UP, about, content

TOO_MANY = (429, {"Retry-After": "120"})
TOO_MANY_AS_JSON = (
    429,
    {"Retry-After": "120", "Content-Type": "application/json"},
    b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "Slow down"}}',
)


@pytest.mark.parametrize("tool", ["crm__look", "crm__note"])
@pytest.mark.parametrize(
    ("method", "failure"),
    [
        ("initialize", TOO_MANY),
        ("tools/list", TOO_MANY),
        ("tools/call", TOO_MANY),
        ("tools/call", TOO_MANY_AS_JSON),
    ],
)
def test_a_429_is_waited_out_and_the_call_is_made_once(agent, server, tool, method, failure):
    agent.tools()
    server.failures[method] = [failure]
    answer = agent.call(tool)
    assert Step.objects.get().faults == ["rate_limit"]
    assert Task.objects.get().wake_at > now() + timedelta(seconds=110)
    run_through_timers(Task.objects.get())
    assert about(agent.status(answer))["status"] == "succeeded"
    assert len(server.calls) == 1


@pytest.mark.parametrize("failure", [TOO_MANY, (502,), (400,), HANG_UP], ids=str)
def test_a_failed_listing_leaves_a_write_in_flight_alone(agent, server, failure):
    server.configure(shared=True)
    answer = agent.send("crm__note")
    server.during_call = pause = Pause()
    working = pause.holding(Task.objects.get())
    server.failures["tools/list"] = [failure, failure]
    with pytest.raises(Transient):
        connections.list_tools("crm")
    pause.end()
    working.result()
    assert about(agent.status(answer))["status"] == "succeeded"


@pytest.mark.parametrize("failure", [(502,), (202,), (200,), HANG_UP], ids=str)
def test_a_missing_answer_is_unknown_even_if_the_tools_errors_mean_not_done(agent, server, failure):
    server.failures["tools/call"] = [failure]
    assert about(agent.call("crm__certain"))["status"] == "unknown"


def test_the_tools_own_error_means_not_done_where_the_policy_says_so(agent, server):
    server.result["isError"] = True
    assert about(agent.call("crm__certain"))["status"] == "failed"


def test_a_429_after_a_redirect_proves_nothing(agent, server):
    server.failures["tools/call"] = [(307, {"Location": "/mcp/again"}), TOO_MANY]
    assert about(agent.call("crm__note"))["status"] == "unknown"


def test_a_401_leaves_no_doubt(agent, server):
    server.failures["tools/call"] = [(401,), (401,)]
    answer = agent.call("crm__note")
    run_through_timers(Task.objects.get())
    assert about(agent.status(answer))["status"] == "failed"


def test_a_read_is_tried_again_after_a_503(agent, server):
    server.failures["tools/call"] = [(503,)]
    answer = agent.call("crm__look")
    run_through_timers(Task.objects.get())
    assert about(agent.status(answer))["status"] == "succeeded"


def test_an_error_does_not_quote_the_servers_url(agent, server):
    server.failures["tools/call"] = [(500,)]
    told = content(agent.call("crm__note"))
    assert "HTTP 500" in told
    assert "hush" not in told


def test_a_server_that_is_slow_to_start_leaves_no_doubt(agent, server, monkeypatch):
    set_policy("tools: {crm__note: {category: internal, timeout: 2s}}")
    agent.tools()
    pause = Pause()
    monkeypatch.setattr(server, "verify_request", lambda *_: pause() or True)
    try:
        agent.call("crm__note")
    finally:
        pause.end()
    assert Step.objects.get().error_kind == "Transient"


def test_the_retry_after_of_a_503_before_the_call_is_waited_out(agent, server):
    agent.tools()
    server.failures["tools/list"] = [(503, {"Retry-After": "120"})]
    agent.call("crm__note")
    assert Task.objects.get().wake_at > now() + timedelta(seconds=110)


def test_a_server_that_cannot_be_reached_for_the_call_leaves_no_doubt(agent, server, monkeypatch):
    def go_away(*_):
        server.shutdown()
        server.server_close()

    # Between the listing that tries the connection, and the call.
    monkeypatch.setattr(Session, "note_connection", go_away)
    agent.call("crm__note")
    assert Step.objects.get().error_kind == "Transient"
