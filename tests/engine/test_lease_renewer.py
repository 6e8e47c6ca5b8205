import subprocess
from dataclasses import replace

import psutil
import psycopg
import pytest

from agentops.engine import lease_renewer, worker
from agentops.tasks import heartbeats
from tests.driving import PAST_THE_LEASE, Desk, Pause, advance, event_names, run, start
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def renew():
    """One round of the renewer, for the leases that this process holds."""
    settings = worker.renewer_settings()

    def one_round(silent_for=0, **changes):
        renewer = lease_renewer.Renewer(replace(settings, **changes))
        renewer.leases = worker.held_leases.leases
        renewer.heard_at -= silent_for
        renewer.renew(database)

    with psycopg.connect(**settings.database, autocommit=True) as database:
        yield one_round


@pytest.fixture
def in_a_tool():
    """A task whose tool is running, and has 30 s for that."""
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    holder = pause.holding(task)
    yield task
    pause.end()
    holder.result()


def is_taken_over(task):
    return "task.taken_over" in event_names(run(task))


def test_a_tool_that_runs_for_three_leases_is_called_once(renew):
    pause = Pause()
    desk = Desk(pause, category="internal")
    task = start(desk.pay)
    holder = pause.holding(task)
    for _ in range(5):
        advance(10)
        renew()
        assert run(task).fence == 1
    pause.end()
    holder.result()
    assert run(task).state == "completed"
    assert desk.paid == ["acme"]


def test_a_busy_worker_keeps_its_leases_and_its_heartbeat(renew, in_a_tool):
    heartbeats.beat("worker")
    advance(22)
    renew(silent_for=22)
    assert not is_taken_over(in_a_tool)
    assert heartbeats.count_by_part()["worker"] == 1


def test_a_frozen_worker_loses_its_leases(renew, in_a_tool):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        frozen = psutil.Process(process.pid)
        frozen.suspend()
        until(lambda: frozen.status() == psutil.STATUS_STOPPED)
        advance(PAST_THE_LEASE)
        renew(worker_pid=frozen.pid)
        frozen.kill()
    assert is_taken_over(in_a_tool)


@pytest.mark.parametrize(("running_for", "is_hung"), [(20, False), (40, True)])
def test_a_long_silence_is_a_hang_once_no_tool_has_time_left(
    renew, in_a_tool, running_for, is_hung
):
    advance(running_for)
    renew(silent_for=lease_renewer.MAX_BUSY_SECONDS + 1)
    assert is_taken_over(in_a_tool) == is_hung


def test_only_the_leases_that_are_still_held_are_renewed():
    renewer = lease_renewer.Renewer(worker.renewer_settings())
    renewer.listen(['["take", ["a", 1]]', '["take", ["b", 2]]', '["drop", ["a", 1]]'])
    assert renewer.leases == {("b", 2)}
