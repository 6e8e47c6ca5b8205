import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest

from agentops.stack import supervisor
from agentops.stack.home import Home
from agentops.stack.supervisor import (
    FIRST_PAUSE_SECONDS,
    Restarter,
    SupervisedProcess,
    is_alive,
    stop_processes,
)
from tests.waiting import until

UP_INTERRUPTED_AFTER_A_FORK = """
from subprocess import DEVNULL, Popen
from agentops.stack import up

def start(*_):
    print(Popen(["sleep", "600"], stdout=DEVNULL).pid)
    raise KeyboardInterrupt

inherited = Popen(["sleep", "600"], stdout=DEVNULL)
up._start = start
up.main([])
print(inherited.poll() is None)
inherited.kill()
"""


@pytest.fixture
def restarter(tmp_path):
    """Of a child that died at time 0, and waits for its restart."""
    child = SupervisedProcess(Home(tmp_path), "worker-1", ["sleep", "600"])
    child.start()
    stop_processes([child.process])
    restarter = Restarter(child, started_at=0)
    restarter.check(0)
    yield restarter
    stop_processes([child.process])


def test_a_dead_child_is_restarted_after_a_pause(restarter):
    restarter.check(FIRST_PAUSE_SECONDS / 2)
    assert restarter.child.exit_code() is not None
    restarter.check(FIRST_PAUSE_SECONDS)
    assert restarter.child.exit_code() is None


def test_a_child_that_a_reload_started_during_the_pause_is_not_started_twice(restarter):
    restarter.child.start()
    reloaded = restarter.child.process
    restarter.check(FIRST_PAUSE_SECONDS)
    try:
        assert restarter.child.process is reloaded
    finally:
        stop_processes([reloaded])


def test_a_child_that_has_to_be_killed_takes_its_programs_with_it(tmp_path):
    child = SupervisedProcess(
        Home(tmp_path), "worker-1", ["sh", "-c", "trap '' TERM; sleep 600 & wait"]
    )
    child.start()
    (program,) = until(child.process.children)
    stop_processes([child.process], grace=0.1)
    until(lambda: not is_alive(program))


def test_ctrl_c_before_the_pid_file_is_written_stops_the_child(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "write_pid_file", Mock(side_effect=KeyboardInterrupt))
    child = SupervisedProcess(Home(tmp_path), "morning", ["sleep", "600"])
    with pytest.raises(KeyboardInterrupt), child:
        pass
    assert not is_alive(child.process)


def test_up_stops_a_child_that_it_had_no_time_to_record_but_none_that_it_inherited():
    output = subprocess.check_output([sys.executable, "-c", UP_INTERRUPTED_AFTER_A_FORK], text=True)
    child, last_words, inherited_lives = output.split()
    assert last_words == "Stopped."
    assert inherited_lives == "True"
    assert not psutil.pid_exists(int(child)) or not is_alive(psutil.Process(int(child)))
