import contextlib

import pytest
from django.db import transaction

from agentops import tool, workflow
from agentops.engine.replay import MAX_CALLS_AFTER_UNWIND
from agentops.guards import gate
from agentops.tasks.models import Task, lock_task
from agentops.tasks.queue import wake
from tests.driving import Desk, Pause, advance, decide, event_names, nudge, run, start

pytestmark = pytest.mark.usefixtures("db")


def test_a_waiting_task_holds_no_lease_and_a_needless_wake_up_changes_nothing():
    task = run(start(Desk().pay))
    before = event_names(task)
    task = nudge(task)
    assert (task.state, task.waiting_for) == ("waiting", "approval")
    assert (task.lease_expires_at, task.wake_at) == (None, None)
    assert event_names(task) == before


def test_a_call_in_finally_does_not_run_early(cast):
    desk, tidied = Desk(), []
    tidy = tool(name="tidy", category="internal")(lambda: tidied.append(len(desk.paid)))

    @workflow
    def flow(run):
        try:
            desk.pay(run)
        finally:
            tidy()

    task = run(start(flow))
    assert (task.waiting_for, tidied) == ("approval", [])
    decide(cast.reviewer, task)
    assert (run(task).state, tidied) == ("completed", [1])


def test_a_workflow_that_catches_everything_still_parks():
    desk = Desk()

    @workflow
    def flow(run):
        for _ in range(3):
            with contextlib.suppress(BaseException):
                desk.pay(run)
        return "done"

    task = run(start(flow))
    assert (task.waiting_for, task.result, task.steps.count()) == ("approval", None, 1)


def test_a_wake_up_that_lands_while_the_task_is_held_is_kept():
    desk, pause = Desk(), Pause()
    task = start(workflow(name="flow")(lambda run: [pause(), desk.pay(run)]))
    worker = pause.holding(task)
    with transaction.atomic():
        wake(lock_task(task.pk))
    pause.end()
    worker.result()
    task = Task.objects.get()
    assert (task.waiting_for, task.lease_expires_at) == ("approval", None)
    assert task.wake_at


def test_a_decision_made_during_a_replay_is_not_lost(cast):
    desk, pause, replays = Desk(), Pause(), []

    @workflow
    def flow(run):
        replays.append(1)
        if len(replays) == 2:
            pause()
        return desk.pay(run)

    task = run(start(flow))
    with transaction.atomic():
        wake(lock_task(task.pk))
    worker = pause.holding(task)
    decide(cast.reviewer, task)
    pause.end()
    worker.result()
    assert Task.objects.get().state == "completed"


def test_a_fault_in_the_engine_is_never_shown_to_the_workflow_as_an_outcome(monkeypatch):
    desk = Desk(category="internal")

    @workflow
    def flow(run):
        try:
            return desk.pay(run)
        except Exception:
            return "gave up"

    with monkeypatch.context() as patched:
        patched.setattr(gate, "judge", lambda *_: 1 / 0)
        task = run(start(flow))
    assert (task.waiting_for, desk.paid) == ("code", [])
    assert "ZeroDivisionError" in task.waiting_note
    advance(61)
    assert run(task).result == "receipt-1"


def test_a_loop_around_a_bare_except_frees_the_worker_and_stops(cast):
    desk, tries = Desk(), []

    @workflow
    def flow(run):
        while True:
            tries.append(1)
            with contextlib.suppress(BaseException):
                return desk.pay(run)

    task = run(start(flow))
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-1"
    assert len(tries) == MAX_CALLS_AFTER_UNWIND + 3
