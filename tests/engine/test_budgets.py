"""What bounds a task: its steps, its working time, and the workers that it may cost."""

import itertools
from datetime import timedelta

import pytest

from agentops import StepFailed, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine import leases, worker
from agentops.engine.worker import run_task
from agentops.tasks import actions
from agentops.tasks.models import Step, Task
from tests.driving import (
    PAST_THE_LEASE,
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    fresh,
    raising,
    run,
    run_through_timers,
    start,
)
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def test_a_task_that_uses_up_its_steps_is_rolled_back_whatever_it_catches():
    shop = Shop()

    def flow(run):
        for number in itertools.count():
            try:
                shop.buy(str(number))
            except (StepFailed, Exception):
                continue

    task = run(begin(flow, max_steps=2))
    assert (task.state, shop.log) == ("rolled_back", ["0", "1", "-1", "-0"])
    assert "budget of 2 steps" in task.error
    assert "run.continue_as_new" in task.error


def test_waiting_is_no_working_time():
    assert run_through_timers(begin(lambda run: run.sleep(3600), timeout=60)).state == "completed"


def test_working_time_adds_up_across_turns():
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), run.sleep(5), shop.buy("b")], timeout=60))
    assert task.worked > timedelta()
    Task.objects.update(worked=timedelta(seconds=60))
    task = run_through_timers(task)
    assert (task.state, shop.log) == ("rolled_back", ["a", "-a"])
    assert "limit of 60 s" in task.error


def test_a_timeout_lets_the_attempt_in_flight_end_and_starts_no_other(monkeypatch):
    monkeypatch.setattr(worker, "MAX_WATCH_SECONDS", 0.05)
    pause = Pause()
    shop = Shop(then=lambda _: pause())
    task = begin(lambda run: [shop.buy("a"), shop.buy("b")], timeout=60)
    holder = pause.holding(task)
    Task.objects.update(worked=timedelta(seconds=60))
    until(lambda: fresh(task).ending)
    pause.end()
    holder.result()
    assert (run(task).state, shop.log) == ("rolled_back", ["a", "-a"])


def test_a_workflow_stuck_in_its_own_code_times_out():
    pause = Pause()
    task = begin(lambda run: pause(), timeout=0.1)
    assert "Timeout" in run(task).error
    pause.end()


def test_a_workflow_stuck_in_its_own_code_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(worker, "MAX_WATCH_SECONDS", 0.05)
    pause = Pause()
    task = begin(lambda run: pause())
    holder = pause.holding(task)
    actions.cancel(THE_SERVER, task.pk)
    holder.result()
    assert run(task).state == "cancelled"
    pause.end()


def test_a_task_whose_code_takes_down_every_worker_is_paused():
    runs = []
    task = begin(lambda run: runs.append(1))
    for _ in range(leases.MAX_TAKEOVERS_IN_A_ROW):
        assert not leases.acquire(task.pk).pause
        advance(PAST_THE_LEASE)
    assert (run(task).waiting_for, runs) == ("pause", [])
    actions.resume(THE_SERVER, task.pk)
    assert run(task).state == "completed"


def test_steps_that_keep_losing_their_workers_take_turns():
    pause = Pause()
    hook = tool(name="noop", effect="read")(lambda: None)
    desk = Desk(lambda: [busy(), pause()], effect="read")
    busy = raising(TimeoutError(), TimeoutError())
    first, second = run(start(desk.pay)), run(start(desk.pay))
    Step.objects.update(faults=["interrupted"] * 2)
    advance(5)
    holder = pause.holding(first)
    run_task(second.pk)
    assert "waits its turn" in fresh(second).waiting_note
    assert run(begin(lambda run: hook())).state == "completed"
    pause.end()
    holder.result()
    assert run_through_timers(second).state == "completed"


def test_looking_again_at_the_same_wait_is_no_working_time():
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), 1 / 0]))
    advance(61)
    assert (run(task).fence, fresh(task).worked) == (task.fence + 1, task.worked)
