"""One conversation keeps one connection. tests/e2e/test_gateway.py has this with real workers."""

import threading

from agentops.agents.mcp_gateway import handlers, upstream_calls
from agentops.agents.models import UpstreamSession
from agentops.engine import worker, worker_affinity
from agentops.engine.due_tasks import send_due
from agentops.tasks import heartbeats, queue
from agentops.tasks.models import Task
from tests.driving import Pause, advance, beating, decide, in_thread, run_all, until_blocked
from tests.gateway.conftest import Agent, about, content, structured
from tests.waiting import until

LOST = "used a new connection"


def test_each_conversation_keeps_a_connection_of_its_own(agent, server):
    for conversation in "abab":
        agent.call("crm__look", conversation)
    first, second, *later = server.used_sessions()
    assert first != second
    assert later == [first, second]


def test_two_users_do_not_share_a_conversation_of_the_same_name(agent, api, server):
    agent.call("crm__look", "a")
    Agent(api.maker).call("crm__look", "a")
    assert len(set(server.used_sessions())) == 2


def test_a_shared_server_has_one_connection_for_all(agent, server):
    server.configure(shared=True)
    agent.call("crm__look", "a")
    agent.call("crm__look", "b")
    assert len(set(server.used_sessions())) == 1


def test_a_read_does_not_get_the_result_of_another_conversation(agent):
    agent.send("crm__look", "a")
    assert not about(agent.send("crm__look", "b"))["repeat"]


def test_two_first_calls_at_once_are_one_conversation(agent, cast, monkeypatch):
    agent.tools()
    pause, submit = Pause(), handlers.submit
    monkeypatch.setattr(handlers, "submit", lambda *a, **k: pause() or submit(*a, **k))
    first = in_thread(handlers.submit_call, cast.agent, "crm__note", {"text": "a"})
    assert pause.reached.wait(60)
    second = in_thread(handlers.submit_call, cast.agent, "crm__note", {"text": "b"})
    until_blocked()
    pause.end()
    first.result(), second.result()
    assert len({task.conversation for task in Task.objects.all()}) == 1


def test_a_long_wait_for_approval_does_not_end_the_conversation(agent, cast, server):
    agent.call("crm__refund")
    advance(1800)
    decide(cast.reviewer, Task.objects.get())
    run_all()
    agent.call("crm__look")
    first, second = server.used_sessions()
    assert first == second


def test_the_model_is_told_once_that_the_server_lost_its_session(agent, server):
    assert LOST not in content(agent.call("crm__look"))
    server.sessions.clear()
    answer = agent.call("crm__note")
    assert LOST in content(answer)
    assert LOST in structured(answer)
    assert LOST not in content(agent.call("crm__look"))


def test_an_error_on_a_new_connection_says_so_too(agent, server):
    agent.call("crm__look")
    server.sessions.clear()
    server.result["isError"] = True
    assert LOST in content(agent.call("crm__look"))


def test_past_the_limit_the_longest_unused_connection_is_closed(agent, server):
    server.configure(maxConnections=2)
    for conversation in "abac":
        agent.call("crm__look", conversation)
    until(lambda: server.used_sessions()[1] not in server.sessions)
    assert LOST not in content(agent.call("crm__look", "a"))
    assert LOST in content(agent.call("crm__look", "b"))


def test_an_idle_connection_is_closed_unless_its_conversation_waits(agent, server, monkeypatch):
    agent.call("crm__look", "quiet")
    agent.call("crm__look", "waiting")
    agent.call("crm__refund", "waiting")
    monkeypatch.setattr(upstream_calls, "IDLE_SECONDS", 0)
    upstream_calls.close_idle()
    assert LOST in content(agent.call("crm__look", "quiet"))
    assert LOST not in content(agent.call("crm__look", "waiting"))


def test_a_draining_worker_frees_its_idle_sessions(agent, monkeypatch):
    agent.call("crm__look")
    assert UpstreamSession.objects.get().worker == heartbeats.process_name()
    monkeypatch.setattr(worker, "stopping", threading.Event())
    worker.stopping.set()
    upstream_calls.hand_back_if_draining()
    assert UpstreamSession.objects.get().worker == ""


def handed_to_another_worker(agent):
    agent.call("crm__look")
    beating()
    UpstreamSession.objects.update(worker="worker")
    answer = agent.send("crm__note")
    queue.redis_client().flushall()
    worker.run_task(about(answer)["id"])
    return answer


def test_a_call_goes_to_the_worker_that_has_the_connection(agent, server):
    handed_to_another_worker(agent)
    (key,) = queue.redis_client().keys()
    assert key == b"agentops.worker.worker"
    assert 0 < queue.redis_client().ttl(key) <= worker_affinity.QUEUE_EXPIRY_SECONDS
    assert len(server.calls) == 1


def test_a_call_that_was_handed_to_a_dead_worker_is_made_by_another(agent):
    answer = handed_to_another_worker(agent)
    advance(heartbeats.ALIVE_FOR.total_seconds() + 1)
    send_due()
    assert queue.redis_client().llen(queue.Lane.NORMAL.value) > 0
    run_all()
    assert about(agent.status(answer))["status"] == "succeeded"
