import pytest

from agentops.stack.home import Home
from agentops.stack.supervisor import FIRST_PAUSE_SECONDS, SupervisedProcess, Watch, stop_processes


@pytest.fixture
def watch(tmp_path):
    """Of a child that died at time 0, and waits for its restart."""
    child = SupervisedProcess(Home(tmp_path), "worker-1", ["sleep", "600"])
    child.start()
    stop_processes([child.process])
    watch = Watch(child, started_at=0)
    watch.check(0)
    yield watch
    stop_processes([child.process])


def test_a_dead_child_is_restarted_after_a_pause(watch):
    watch.check(FIRST_PAUSE_SECONDS / 2)
    assert watch.child.exit_code() is not None
    watch.check(FIRST_PAUSE_SECONDS)
    assert watch.child.exit_code() is None


def test_a_child_that_a_reload_started_during_the_pause_is_not_started_twice(watch):
    watch.child.start()
    reloaded = watch.child.process
    watch.check(FIRST_PAUSE_SECONDS)
    try:
        assert watch.child.process is reloaded
    finally:
        stop_processes([reloaded])
