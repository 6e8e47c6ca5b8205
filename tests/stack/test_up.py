import signal
import socket
import stat
from contextlib import closing
from http.client import HTTPConnection

import httpx
import psutil
import psycopg
import pytest
import redis

from agentops.agents.definition import MODEL_TIMEOUT_SECONDS
from agentops.stack import postgres, valkey
from agentops.stack.home import Home, Launch
from agentops.stack.supervisor import find_running, is_alive
from agentops.stack.up import DEFAULT_DRAIN_SECONDS
from tests.e2e.conftest import APP, World, ended
from tests.installation import Installation
from tests.waiting import until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    # A path with a space, and too long for a socket.
    directory = tmp_path_factory.mktemp("up") / ("long name " * 10).strip()
    directory.mkdir()
    with Installation(directory, **APP) as site:
        site.up("--threads", "1")
        site.agent = site.add_user("agent", "agent")
        yield site


def test_everything_listens_on_loopback_alone(site):
    sockets = [each for part in find_running(site.home, "*") for each in part.net_connections()]
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"] * 3


def test_the_servers_need_their_generated_passwords(site):
    address = {"host": "127.0.0.1", "port": site.home.port("postgres"), "dbname": "agentops"}
    for user in ("agentops", "postgres"):
        with pytest.raises(psycopg.OperationalError, match=r"password|pg_hba"):
            psycopg.connect(**address, user=user, password="agentops")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", site.home.port("valkey")).ping()
    modes = {stat.S_IMODE(key.stat().st_mode) for key in site.home.folder("keys").iterdir()}
    assert modes == {0o600}


def test_a_second_up_says_that_the_first_is_running(site):
    assert f"as process {site.supervisor.pid}" in site.attempt("up").stderr


@pytest.mark.parametrize("announced", [True, False])
def test_a_large_request_is_refused(site, announced):
    body = b" " * (2**21 + 1)
    response = site.agent.http.post("/tasks", content=body if announced else iter([body]))
    assert (response.status_code, response.json()["status"]) == (413, 413)


def test_one_thread_drains_a_backlog(site):
    """With kombu 5.6 the pool idles between messages, and this never ends in time."""
    world = World(site)
    world.held.touch()
    for _ in range(120):
        site.agent.submit("storing", name=world.name)
    world.held.unlink()
    assert len(world.until_called(120)) == 120


def test_a_takeover_does_not_wait_for_a_free_thread(site):
    orphan, hog = World(site), World(site)
    for world in (orphan, hog):
        world.held.touch()
    task = site.agent.submit("storing", name=orphan.name)
    orphan.until_called()
    site.process("worker-1").kill()
    site.agent.submit("storing", name=hog.name)
    hog.until_called()
    site.sql("UPDATE tasks_task SET lease_expires_at = now() WHERE id = %s RETURNING 1", task)
    orphan.held.unlink()
    assert ended(site.agent, task)["state"] == "completed"
    hog.held.unlink()


def test_a_workflow_walks_a_set_in_one_order_on_every_worker(site):
    reviewer = site.add_user("reviewer", "reviewer")
    task = site.agent.submit("paying_each", names=[f"payee-{number}" for number in range(50)])
    request = site.agent.request_of(task)
    old = site.process("worker-1")
    old.terminate()
    until(lambda: site.process("worker-1").pid != old.pid)
    reviewer.decide(request)
    assert site.agent.request_of(task)["step"] == 2


def test_a_worker_that_is_started_by_hand_gets_the_same_hash_seed(site):
    env = site.env | {"PYTHONHASHSEED": "random"}
    wanted = site.process("worker-1").environ()["PYTHONHASHSEED"]
    with psutil.Popen([site.program, "worker"], env=env, cwd=site.cwd) as worker:
        try:
            until(lambda: worker.environ().get("PYTHONHASHSEED") == wanted)
        finally:
            worker.kill()


@pytest.mark.parametrize("name", ["web", "clock", "worker-1", "valkey", "postgres"])
def test_a_child_that_dies_is_restarted(site, name):
    old = site.process(name)
    old.kill()
    until(lambda: site.process(name).pid != old.pid)
    assert f"{name} ended" in site.output()
    until(lambda: is_ready(site))
    assert ended(site.agent, site.agent.submit("storing", name="after"))["state"] == "completed"


def test_sigterm_lets_each_part_stop_cleanly_and_the_next_worker_goes_on(site):
    world, before = World(site), len(site.output())
    world.held.touch()
    task = site.agent.submit("storing", name=world.name, times=2)
    ((draining, _),) = world.until_called()
    for name in ("worker-1", "web", "clock"):
        site.process(name).terminate()

    def have_stopped(*names):
        return all(f"{name} ended (exit code 0)" in site.output()[before:] for name in names)

    until(lambda: have_stopped("web", "clock"))
    world.held.unlink()
    until(lambda: have_stopped("worker-1") and is_ready(site))
    assert ended(site.agent, task)["state"] == "completed"
    assert [pid == draining for pid, _ in world.calls()] == [True, False]
    taken_over = "SELECT FROM audit_event WHERE task = %s AND action = 'task.taken_over'"
    assert site.sql(taken_over, task) == []


def test_a_stop_answers_a_long_poll_and_ends_a_stream(site):
    world, before = World(site), len(site.output())
    world.held.touch()
    task = site.agent.submit("storing", name=world.name, times=1)
    world.until_called()
    poll = HTTPConnection("127.0.0.1", site.port, timeout=60)
    token = {"Authorization": f"Bearer {site.agent.token}"}
    poll.request("GET", f"/api/v1/tasks/{task}?wait=300", headers=token)
    with closing(poll), site.agent.http.stream("GET", f"/tasks/{task}/stream") as stream:
        site.process("web").terminate()
        assert poll.getresponse().status == 200
        # A stream that is cut off raises here.
        assert b"event: end" not in stream.read()
    world.held.unlink()
    until(lambda: "web ended (exit code 0)" in site.output()[before:] and is_ready(site))
    assert "ERROR" not in site.output()[before:]
    assert ended(site.agent, task)["state"] == "completed"


def is_ready(site):
    try:
        return site.agent.http.get(f"{site.url}/readyz").is_success
    except httpx.TransportError:
        return False


def test_ctrl_c_lets_the_attempt_end_and_the_next_start_goes_on(site):
    world = World(site)
    world.held.touch()
    task = site.agent.submit("storing", name=world.name, times=2)
    world.until_called()
    children = psutil.Process(site.supervisor.pid).children(recursive=True)
    before = len(site.output())
    site.supervisor.send_signal(signal.SIGINT)
    until(lambda: "Warm shutdown" in site.output()[before:])
    # An outside agent can still report its call.
    assert site.agent.get(f"/tasks/{task}")["state"] == "executing"
    world.held.unlink()
    assert site.supervisor.wait(60) == 0
    assert not any(map(is_alive, children))
    assert len(world.calls()) == 1

    site.up()
    assert ended(site.agent, task)["state"] == "completed"
    assert len(world.calls()) == 2


def test_a_stop_outlasts_a_model_but_waits_no_longer_than_it_is_told(tmp_path):
    assert DEFAULT_DRAIN_SECONDS > MODEL_TIMEOUT_SECONDS
    with Installation(tmp_path, **APP) as site:
        agent, world = site.up("--drain", "1").add_user("agent", "agent"), World(site)
        world.held.touch()
        agent.submit("storing", name=world.name)
        world.until_called()
        site.supervisor.terminate()
        assert site.supervisor.wait(30) == 0
        assert find_running(site.home, "*") == []


@pytest.mark.parametrize("killed", ["up", "*"])
def test_it_starts_again_after_kill_9(site, killed):
    task = site.agent.submit("paying", name="kept")
    request = site.agent.request_of(task)
    old = find_running(site.home, "*")
    for process in find_running(site.home, killed):
        process.kill()
    site.supervisor.wait()
    site.up()
    assert not any(map(is_alive, old))
    assert site.agent.request_of(task) == request


def test_commands_work_while_nothing_is_up_and_a_trip_outlasts_restarts(tmp_path):
    with Installation(tmp_path, **APP) as site:
        stored = site.attempt("submit", "storing", "--input", '{"name": "held"}', "--wait")
        assert "will start with `agentops up`" in stored.stderr
        site.command("halt", "--reason", "before the first start")
        assert find_running(site.home, "*") == []
        with socket.create_server(("127.0.0.1", site.home.port("postgres"))):
            site.up()
        until(lambda: site.sql("SELECT waiting_for FROM tasks_task") == [("kill_switch",)])


def test_it_uses_the_servers_that_it_is_given(tmp_path):
    theirs = Home(tmp_path / "theirs")
    with postgres.server(theirs), valkey.server(theirs):
        urls = {
            "DATABASE_URL": theirs.embedded_database_url(),
            "REDIS_URL": theirs.embedded_redis_url(),
        }
        with Installation(tmp_path, **APP, **urls) as site:
            site.up()
            assert "Completed" in site.command(
                "submit", "storing", "--input", '{"name": "x"}', "--wait"
            )
            assert find_running(site.home, "postgres") == find_running(site.home, "valkey") == []
            del site.env["DATABASE_URL"]
            assert "Set it here too" in site.attempt("halt", "--reason", "wrong shell").stderr
    postgres.destroy(theirs)


def test_a_later_start_is_not_given_the_apps_of_an_earlier_one(tmp_path):
    with Installation(tmp_path, AGENTOPS_APPS="") as site:
        site.home.remember(Launch(["gone"], str(tmp_path), site.url))
        assert "No workflows" in site.attempt("workflows").stderr
