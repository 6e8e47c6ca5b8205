"""Real workers, killed and frozen."""

import psutil
import pytest
from agentops_gate import Gate
from opentelemetry.sdk.trace import TracerProvider

from agentops.stack.supervisor import find_running, is_alive
from tests.collector import Collector, outline
from tests.driving import in_thread
from tests.e2e.conftest import APP, World, ended, parts
from tests.waiting import until


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def variables(collector):
    """Only here, because under so short a lease any stall is a takeover."""
    tracing = collector.environment | {"OTEL_BSP_SCHEDULE_DELAY": "100"}
    return APP | {"AGENTOPS_LEASE_SECONDS": "3"} | tracing


def test_a_task_that_waited_and_was_taken_over_is_one_trace(site, world, collector):
    trace, caller = "5" * 32, "7" * 16
    world.held.touch()
    body = {"workflow": "traced", "input": {"name": world.name}}
    headers = {"traceparent": f"00-{trace}-{caller}-01"}
    task = site.agent.http.post("/tasks", json=body, headers=headers).json()["id"]
    site.staff.decide(site.staff.request_of(task))
    ((pid, _),) = world.until_called()
    psutil.Process(pid).kill()
    world.held.unlink()
    assert ended(site.agent, task)["state"] == "completed"

    until(lambda: collector.named("task traced") and collector.named("SELECT orders"))
    spans = collector.trace_of(task)
    assert outline(spans, root=caller) == [
        "task traced",
        "  execute_tool pay",
        "    approval pay",
        "    attempt pay",
        "  execute_tool store",
        "    attempt store",
        "    attempt store",
        "  run.spawn",
        "    task storing",
        "      execute_tool store",
        "        attempt store",
        "  run.join",
        "  execute_tool look_up",
        "    attempt look_up",
        "      SELECT orders",
    ]
    assert {(span.trace, span.service) for span in spans} == {(trace, "agentops")}
    killed, repeated, _ = collector.named("attempt store")
    assert killed.attributes["error.type"] == "Interrupted"
    assert f":{pid}:" in killed.attributes["agentops.attempt.worker"]
    assert f":{pid}:" not in repeated.attributes["agentops.attempt.worker"]
    assert {"task.waiting", "task.taken_over"} <= dict(
        collector.named("task traced")[0].events
    ).keys()
    assert world.name.encode() not in collector.received


def test_an_application_and_its_hosted_tool_join_the_trace(site, collector, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    gate, tracer = Gate(site.url, site.agent.token), TracerProvider().get_tracer("shop")
    host, own_spans = gate.host(), []

    @host.tool
    def pack(name, weight):
        with tracer.start_as_current_span("INSERT parcels") as span:
            own_spans.append(span)
        return "label-1"

    served = in_thread(host.serve)
    with tracer.start_as_current_span("checkout") as checkout:
        task = gate.submit("packing", {"name": "a"})
    assert task.wait(timeout=60).state == "completed"
    host.stop()
    served.result(60)

    (attempt,) = until(lambda: collector.named("attempt pack"))
    assert attempt.trace == f"{checkout.context.trace_id:032x}"
    assert f"{own_spans[0].parent.span_id:016x}" == attempt.id


def test_an_interrupted_payment_is_not_repeated_and_a_person_is_asked(site, world):
    world.held.touch()
    task = site.agent.submit("paying", name=world.name)
    site.staff.decide(site.staff.request_of(task))
    ((pid, _),) = world.until_called()
    psutil.Process(pid).kill()
    world.held.unlink()
    question = site.staff.request_of(task)
    assert (question["kind"], site.agent.get(f"/tasks/{task}")["waiting_for"]) == (
        "outcome",
        "outcome",
    )
    site.staff.decide(question, "happened", result="found it")
    assert (ended(site.agent, task)["result"], len(world.calls())) == ("found it", 1)


def test_a_frozen_worker_is_taken_over_and_then_commits_nothing(site, world):
    world.held.touch()
    task = site.agent.submit("storing", name=world.name, times=2)
    ((pid, key),) = world.until_called()
    frozen = psutil.Process(pid)
    frozen.suspend()
    try:
        until(lambda: frozen.status() == psutil.STATUS_STOPPED)
        world.held.unlink()
        assert ended(site.agent, task)["state"] == "completed"
    finally:
        frozen.resume()
    until(lambda: site.staff.every("/audit", task=task, action="attempt.answered_late"))
    _, repeat, second = world.calls()
    assert repeat[1] == key
    assert pid not in (repeat[0], second[0])


def test_a_busy_interpreter_is_not_taken_for_a_dead_worker(site, world):
    """Its tool keeps the GIL for over two leases, while the other worker looks for orphans."""
    task = site.agent.submit("crunching", name=world.name, seconds=7)
    world.until_called()
    until(lambda: site.agent.get(f"/tasks/{task}")["state"] != "executing")
    assert site.staff.every("/audit", task=task, action="task.taken_over") == []
    assert ended(site.agent, task)["state"] == "completed"


def test_the_renewer_is_started_again_and_ends_with_its_worker(site):
    worker = site.process("worker-1")
    (first,) = until(worker.children)
    first.kill()
    (second,) = until(lambda: [child for child in worker.children() if child != first])
    worker.kill()
    until(lambda: not is_alive(second))
    until(lambda: site.process("worker-1") != worker)


def test_fifty_orphans_finish_although_postgresql_restarts_during_their_recovery(site, world):
    world.held.touch()
    tasks = [site.agent.submit("storing", name=world.name) for _ in range(50)]
    world.until_called(50)
    for worker in find_running(site.home, "worker-*"):
        worker.kill()
    world.until_called(51)
    before, postgres = parts(site), site.process("postgres")
    postgres.kill()
    world.held.unlink()
    until(lambda: site.process("postgres").pid != postgres.pid)
    until(lambda: site.agent.http.get(f"{site.url}/readyz").is_success)
    assert {ended(site.agent, task)["state"] for task in tasks} == {"completed"}
    assert len({key for _, key in world.calls()}) == 50
    assert parts(site) == before


def test_a_rollback_goes_on_after_its_worker_is_killed(site, world):
    undoing = World(site, f"{world.name}-undo")
    undoing.held.touch()
    task = site.agent.submit("failing", name=world.name)
    ((pid, key),) = undoing.until_called()
    psutil.Process(pid).kill()
    undoing.held.unlink()
    assert ended(site.agent, task)["state"] == "rolled_back"
    assert [each == key for _, each in undoing.calls()] == [True, True, False]
    assert len(world.calls()) == 2


def test_a_tool_that_kills_every_worker_is_given_up_and_its_neighbours_finish(site, world):
    busy = World(site)
    busy.held.touch()
    neighbours = [site.agent.submit("storing", name=busy.name) for _ in range(6)]
    busy.until_called(6)
    poisoned = site.agent.submit("poisoned", name=world.name)
    world.until_called(2)
    busy.held.unlink()
    assert (ended(site.agent, poisoned)["state"], len(world.calls())) == ("failed", 3)
    assert {ended(site.agent, task)["state"] for task in neighbours} == {"completed"}
    assert len({key for _, key in busy.calls()}) == 6
