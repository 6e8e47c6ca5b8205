"""An application uses the client against a real server: it starts tasks, and hosts their tools."""

import asyncio
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from decimal import Decimal

import pytest
from agentops_gate import Gate, GateError, Transient, current_go_ahead

from tests.driving import in_thread, raising
from tests.ports import free_port
from tests.waiting import until

SLOW_HOST = """
import sys
from agentops_gate import Gate

host = Gate().host()

@host.tool
def pack(name, weight):
    print("packing", flush=True)
    return sys.stdin.readline().strip()

host.serve(threads=2)
"""


@pytest.fixture
def gate(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return Gate(site.url, site.agent.token)


@contextmanager
def serving(gate, fn, threads=8, undo=None):
    host = gate.host()
    tool = host.tool(name="pack")(fn)
    if undo:
        tool.compensate(undo)
    served = in_thread(host.serve, threads)
    yield
    host.stop()
    served.result(60)


def test_a_task_is_started_once_sent_an_event_and_answered(gate):
    task = gate.submit("chatting", key="chat 1 \N{SNOWMAN}")
    assert gate.submit("chatting", key="chat 1 \N{SNOWMAN}").id == task.id
    with pytest.raises(GateError, match="not asking"):
        task.answer("L")
    question = until(task.send("hello", "hi").question)
    assert (question.text, question.options) == ("Which size?", ["S", "L"])
    assert task.wait(timeout=0.1).waiting_for == "person"
    assert task.answer("L", question).wait(timeout=60).result == ["hi", "L"]


def test_a_task_is_followed_as_it_continues_as_new(gate):
    sender, asked, waiting = (gate.submit("collecting", key="letters") for _ in range(3))
    first_id, ended = sender.id, in_thread(waiting.wait, 120)
    for letter in [*"abcdefgh", None]:
        gate.task(first_id).send("letter", letter)
    asked.answer("us", until(asked.question))
    assert ended.result(60).result == [*"abcdefgh", "us"]
    assert sender.refresh().id == waiting.id
    assert gate.task(first_id).continued_as


def test_the_same_in_async_code_with_a_stream_and_a_cancel(gate):
    async def chat():
        task, names = await gate.asubmit("chatting"), []
        async for event in task.stream():
            names.append(event.name)
            if event.data.get("waiting_for") == "event":
                await task.send("hello", "hi")
            elif event.data.get("waiting_for") == "person":
                await task.answer("S")
        other = await (await gate.asubmit("chatting")).cancel("Never mind.")
        return task.result, names, (await other.wait(timeout=60)).state

    result, names, state = asyncio.run(chat())
    assert result == ["hi", "S"]
    assert names == ["waiting", "step", "waiting", "step", "end"]
    assert state == "cancelled"


def test_a_stream_outlasts_a_restart_of_the_web(gate, site):
    task = gate.submit("chatting")
    events = task.stream()
    assert next(events).name == "waiting"
    site.process("web").kill()
    cancelled = in_thread(lambda: until(lambda: _cancel_if_up(task), 120))
    assert [event.name for event in events] == ["step", "end"]
    cancelled.result(60)


def _cancel_if_up(task):
    try:
        return task.cancel()
    except GateError:
        return None


def test_a_refusal_has_the_servers_words(gate):
    with pytest.raises(GateError, match="Did you mean 'chatting'"):
        gate.submit("chating")
    with pytest.raises(GateError, match="422"):
        next(gate.submit("chatting").stream(after="nonsense"))


def test_two_hosts_share_the_work_and_each_call_is_made_once(gate):
    both, made = threading.Barrier(2), []

    def pack(name: str, weight: Decimal) -> str:
        # Neither host has a second thread, so this passes only if they work at the same time.
        both.wait(60)
        made.append((name, weight))
        return current_go_ahead().task

    with serving(gate, pack, threads=1), serving(gate, pack, threads=1):
        tasks = [gate.submit("packing", {"name": name}) for name in "abcdef"]
        assert [task.wait(timeout=60).result for task in tasks] == [task.id for task in tasks]
    assert sorted(made) == [(name, Decimal("1.50")) for name in "abcdef"]


def test_an_async_tool_is_retried_and_undone(gate):
    fail, undone = raising(Transient("busy")), []

    async def pack(name, weight):
        fail()
        return "label-1"

    with serving(gate, pack, undo=lambda result: undone.append(result)):
        task = gate.submit("packing", {"name": "a", "then_fail": True}).wait(timeout=60)
    assert (task.state, undone) == ("rolled_back", ["label-1"])


def test_a_function_that_would_ignore_an_argument_is_not_run(gate):
    with serving(gate, lambda name: pytest.fail("It has run.")):
        task = gate.submit("packing", {"name": "a"}).wait(timeout=60)
    assert "unexpected keyword argument 'weight'" in task.error


def test_a_function_that_hangs_does_not_keep_the_only_thread(gate):
    host, hang = gate.host(), threading.Event()

    @host.tool
    def weigh() -> int:
        if current_go_ahead().attempt == 1:
            hang.wait(120)
        return 7

    served = in_thread(host.serve, 1)
    assert gate.submit("weighing").wait(timeout=60).result == 7
    host.stop()
    served.result(60)
    hang.set()


def test_a_host_with_a_bad_token_says_so(site, gate):
    host = Gate(site.url, "aops_wrong").host()
    host.tool(name="pack")(print)
    with pytest.raises(GateError, match="401"):
        host.serve()


def test_a_host_that_cannot_reach_the_server_says_that_it_keeps_trying(caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    host = Gate(f"http://127.0.0.1:{free_port()}", "token").host()
    host.tool(lambda: None, name="refund")
    serving = threading.Thread(target=host.serve, daemon=True)
    serving.start()
    try:
        until(lambda: "cannot ask for work, and keeps trying. AgentOps does not" in caplog.text)
    finally:
        host.stop()
        serving.join()


def test_a_host_drains_on_sigterm(gate, site):
    env = site.env | {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": site.agent.token, "no_proxy": "*"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SLOW_HOST], env=env, **pipes) as host:
        try:
            first = gate.submit("packing", {"name": "a"})
            assert host.stdout.readline() == "packing\n"
            host.send_signal(signal.SIGTERM)
            serving_pack = "SELECT 1 FROM tasks_heartbeat WHERE functions ? 'pack'"
            until(lambda: not site.sql(serving_pack))
            second = gate.submit("packing", {"name": "b"})
            until(lambda: "is away" in (second.refresh().waiting_note or ""))
            assert host.communicate("label-1\n", timeout=60)[0] == ""
        finally:
            host.kill()
    assert host.returncode == 0
    assert first.wait(timeout=60).result == "label-1"
    second.cancel()
