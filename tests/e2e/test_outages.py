"""Servers that go away under real workers."""

import signal

import redis

from agentops.stack.supervisor import find_running, stop_processes
from tests.e2e.conftest import ended, parts
from tests.waiting import until


def test_a_worker_renews_its_lease_without_redis(site, world):
    world.held.touch()
    task = site.agent.submit("storing", name=world.name)
    world.until_called()
    lease = "SELECT fence, lease_expires_at FROM tasks_task WHERE id = %s"
    ((fence, end),) = site.sql(lease, task)
    renewed = f"{lease} AND fence = %s AND lease_expires_at > %s"
    valkey = site.process("valkey")
    valkey.suspend()
    try:
        until(lambda: site.sql(renewed, task, fence, end))
    finally:
        valkey.resume()
    world.held.unlink()
    assert ended(site.agent, task)["state"] == "completed"


def test_emptying_redis_loses_no_work(site, world):
    workers = find_running(site.home, "worker-*")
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
    stop_processes(site.process("postgres").children(), signal.SIGKILL)
    world.held.unlink()
    until(lambda: site.agent.http.get(f"{site.url}/readyz").is_success)
    assert ended(site.agent, task)["result"] == [world.name]
    assert len(world.calls()) == 1
