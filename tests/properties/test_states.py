"""The check in states.py passes the engine's rarer moves, and fails when the engine is broken."""

import pytest

from agentops import Transient
from agentops.engine import cancel_or_fail, worker
from agentops.tasks.models import State, Task
from tests.database_functions import broken_function
from tests.driving import (
    AT_ONCE,
    PAST_THE_LEASE,
    Desk,
    Pause,
    advance,
    begin,
    raising,
    run,
    start,
)
from tests.office import call
from tests.properties import states


@pytest.fixture
def watcher(db):
    with states.watching() as watcher:
        yield watcher


def run_a_payment_that_is_retried():
    desk = Desk(raising(Transient("busy")), category="internal", retry=AT_ONCE)
    return run(start(desk.pay))


def written(watcher, task):
    return [str(write) for write in watcher.writes(task)]


def test_each_write_is_noted_with_who_made_it(watcher):
    assert written(watcher, run_a_payment_that_is_retried()) == [
        "Python: idle -> planning",
        "agentops_admit: planning -> executing",
        "agentops_record: executing -> error",
        "agentops_admit: error -> executing",
        "Python: executing -> completed",
    ]


def test_python_may_store_several_transitions_in_one_write(watcher):
    task = run(begin(lambda run: None))
    assert "Python: planning -> completed" in written(watcher, task)
    assert watcher.wrong_writes(task) == []


def test_an_agent_may_start_to_plan_after_its_workflow_has_made_a_call(watcher, office):
    office.hire(planning=True)
    office.replies = [call("submit_plan", plan={"steps": [{"tool": "balance"}]})]
    task = run(begin(lambda run: [office.balance(), office.agent(run, "Look again")]))
    assert "agentops_admit: executing -> planning" in written(watcher, task)
    assert watcher.wrong_writes(task) == []


def test_an_attempt_may_be_given_up_while_its_task_is_back_in_the_queue(watcher):
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    # A worker that is stopping takes the task over, and only puts it back.
    worker.stopping.set()
    try:
        worker.run_task(task.pk)
    finally:
        worker.stopping.clear()
    run(task)
    pause.end()
    frozen.result()
    assert "agentops_record: ready -> error" in written(watcher, task)
    assert watcher.wrong_writes(task) == []


@pytest.mark.parametrize(
    ("function", "right", "wrong", "found"),
    [
        ("agentops_admit", "ELSE 'executing'", "ELSE 'rolling_back'", "planning -> rolling_back"),
        ("agentops_record", "ELSE 'error'", "ELSE 'rolling_back'", "executing -> rolling_back"),
        # This transition is declared, but it is not one that recording makes.
        ("agentops_record", "ELSE 'error'", "ELSE 'ready'", "executing -> ready"),
    ],
)
def test_a_wrong_move_of_a_database_function_is_found(watcher, function, right, wrong, found):
    with broken_function(function, right, wrong):
        task = run_a_payment_that_is_retried()
    assert f"{function}: {found}" in watcher.wrong_writes(task)


def test_python_that_skips_a_transition_is_found(watcher, monkeypatch):
    def jump_to_executing(task):
        Task._meta.get_field("state").set_state(task, State.EXECUTING)

    monkeypatch.setattr(Task, "proceed", jump_to_executing)
    task = run(begin(lambda run: None))
    assert watcher.wrong_writes(task) == ["Python: planning -> completed"]


def test_python_that_writes_a_state_without_any_transition_is_found(watcher, monkeypatch):
    finish = cancel_or_fail.save_as_final

    def finish_and_relabel(task, *rest):
        finish(task, *rest)
        Task.objects.filter(pk=task.pk).update(state=State.CANCELLED)

    monkeypatch.setattr(cancel_or_fail, "save_as_final", finish_and_relabel)
    task = run(begin(lambda run: 1 / 0))
    assert watcher.wrong_writes(task) == ["Python: failed -> cancelled"]


def test_saving_a_stale_copy_of_a_task_is_found(watcher):
    stale = begin(lambda run: run.sleep(60))
    task = run(stale)
    stale.plan()
    stale.prepare()
    stale.execute()
    stale.save(update_fields=["state", "waiting_for"])
    assert watcher.wrong_writes(task) == ["Python: waiting -> executing"]
