"""Real workers, killed and frozen, and servers that go away under them."""

import signal

import psutil
import redis

from agentops.stack.child import running, stop
from tests.e2e.conftest import World, ended
from tests.waiting import until


def parts(site):
    until(lambda: site.sql("SELECT count(*) FROM tasks_heartbeat")[0][0] >= 3)
    return [site.process(name).pid for name in ("web", "clock", "worker-1", "worker-2")]


def test_emptying_redis_loses_no_work(site, world):
    workers = running(site.home, "worker-*")
    for worker in workers:
        worker.suspend()
    tasks = [site.agent.submit("storing", name=world.name) for _ in range(10)]
    redis.Redis.from_url(site.home.embedded_redis_url()).flushall()
    for worker in workers:
        worker.resume()
    assert {ended(site.agent, task)["state"] for task in tasks} == {"completed"}
    assert len(world.calls()) == 10


def test_busy_workers_outlive_a_restart_of_redis(site, world):
    """Celery 5.7.0 exits here, because its workers hold messages."""
    before = parts(site)
    world.held.touch()
    tasks = [site.agent.submit("storing", name=world.name) for _ in range(140)]
    world.until_called(100)
    valkey = site.process("valkey")
    valkey.kill()
    until(lambda: site.process("valkey").pid != valkey.pid)
    world.held.unlink()
    tasks.append(site.agent.submit("storing", name=world.name))
    assert {ended(site.agent, task)["state"] for task in tasks} == {"completed"}
    assert len(world.calls()) == 141
    assert parts(site) == before


def test_people_can_work_while_redis_is_frozen(site, world):
    approved = site.agent.submit("paying", name=world.name)
    request = site.staff.request_of(approved)
    valkey = site.process("valkey")
    valkey.suspend()
    try:
        site.agent.http.timeout = site.staff.http.timeout = 10
        submitted = site.agent.submit("storing", name=world.name)
        assert site.staff.decide(request)["status"] == "approved"
        assert "Halted" in site.command("halt", "--reason", "drill")
        site.command("release", "--reason", "over")
    finally:
        valkey.resume()
        site.agent.http.timeout = site.staff.http.timeout = 90
    assert [ended(site.agent, task)["state"] for task in (approved, submitted)] == ["completed"] * 2
    assert len(world.calls()) == 2


def test_a_result_that_arrives_while_postgresql_is_down_is_kept(site, world):
    world.held.touch()
    task = site.agent.submit("storing", name=world.name)
    world.until_called()
    stop(site.process("postgres").children(), signal.SIGKILL)
    world.held.unlink()
    until(lambda: site.agent.http.get(f"{site.url}/readyz").is_success)
    assert ended(site.agent, task)["result"] == [world.name]
    assert len(world.calls()) == 1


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
        world.held.unlink()
        assert ended(site.agent, task)["state"] == "completed"
    finally:
        frozen.resume()
    until(lambda: site.staff.every("/audit", task=task, action="attempt.answered_late"))
    _, repeat, second = world.calls()
    assert repeat[1] == key
    assert pid not in (repeat[0], second[0])


def test_fifty_orphans_finish_although_postgresql_restarts_during_their_recovery(site, world):
    world.held.touch()
    tasks = [site.agent.submit("storing", name=world.name) for _ in range(50)]
    world.until_called(50)
    for worker in running(site.home, "worker-*"):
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
