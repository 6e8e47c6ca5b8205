"""The tasks of a busy worker share commits, and one task's trouble stays its own."""

import time
from collections import deque
from types import SimpleNamespace

import pytest
from django.db import OperationalError, transaction
from django.db.models import F

from agentops import Run, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.db import statements
from agentops.engine import group_commit
from agentops.engine.group_commit import is_busy
from agentops.engine.worker import run_task
from agentops.guards import kill_switch
from agentops.tasks.models import Attempt, Step, Task, lock_task
from tests.driving import Pause, Shop, event_names, fresh, in_thread, run, set_policy, start
from tests.waiting import until

TASKS = 4


class Groups:
    """Several tasks that each buy two items. Their second admissions are all in one group."""

    def __init__(self, monkeypatch):
        self.sizes, self.held_up = [], Pause()
        self.in_tool = {f"a{number}": Pause() for number in range(TASKS)}
        self.shop = Shop(lambda item: item in self.in_tool and self.in_tool[item]())
        self.tasks = [start(self.shop.shop, items=f"a{n} b{n}") for n in range(TASKS)]
        self.workers = [
            pause.holding(task)
            for pause, task in zip(self.in_tool.values(), self.tasks, strict=True)
        ]
        send = group_commit._send

        def send_after_pause(group):
            self.held_up()
            self.sizes.append(len(group))
            return send(group)

        monkeypatch.setattr(group_commit, "_send", send_after_pause)
        # The sender is kept busy with a write that it leaves out, while the others pile up.
        group_commit._add_to_queue(group_commit.Write(b"", after=group_commit.Write(b"")))
        assert self.held_up.reached.wait(60)
        for pause in self.in_tool.values():
            pause.end()
        until(lambda: group_commit._queue.qsize() == 2 * TASKS)

    def finish(self):
        self.held_up.end()
        for worker in self.workers:
            worker.result(60)
        return [fresh(task) for task in self.tasks]

    def second_items(self):
        return sorted(item for item in self.shop.log if item.startswith("b"))


@pytest.fixture
def busy(db, monkeypatch):
    monkeypatch.setattr(group_commit, "is_busy", lambda task_id: True)


@pytest.fixture
def groups(busy, monkeypatch):
    return Groups(monkeypatch)


def test_the_checkpoints_and_admissions_of_several_tasks_share_a_commit(groups):
    assert groups.second_items() == []
    tasks = groups.finish()
    assert groups.sizes[1] == 2 * TASKS
    assert [task.result for task in tasks] == [
        [f"receipt for a{n}", f"receipt for b{n}"] for n in range(TASKS)
    ]
    assert event_names(tasks[0])[2:-1] == ["attempt.started", "attempt.succeeded"] * 2


def test_a_locked_task_holds_up_no_other(groups):
    with transaction.atomic():
        lock_task(groups.tasks[0].pk)
        groups.held_up.end()
        for worker in groups.workers[1:]:
            worker.result(60)
        assert groups.second_items() == ["b1", "b2", "b3"]
    assert {task.state for task in groups.finish()} == {"completed"}
    assert groups.second_items() == ["b0", "b1", "b2", "b3"]


def test_a_task_that_has_lost_its_lease_runs_nothing_more(groups):
    Task.objects.filter(pk=groups.tasks[0].pk).update(fence=F("fence") + 1)
    groups.finish()
    assert groups.second_items() == ["b1", "b2", "b3"]
    assert Attempt.objects.get(step__task=groups.tasks[0]).late_output == "receipt for a0"


def test_a_trip_stores_the_checkpoints_and_admits_nothing(groups):
    kill_switch.trip(THE_SERVER, "a drill")
    assert {task.waiting_for for task in groups.finish()} == {"kill_switch"}
    assert groups.second_items() == []
    assert Step.objects.filter(status="succeeded").count() == TASKS


def test_a_limit_counts_the_others_of_its_group(busy, monkeypatch):
    set_policy(f"limits: [{{name: few, tool: buy, calls: {TASKS + 1}, per: day, over: wait}}]")
    shop = Shop()
    tasks = [start(shop.shop, items=f"a{n} b{n}") for n in range(TASKS)]
    for worker in [in_thread(run_task, task.pk) for task in tasks]:
        worker.result(60)
    assert len(shop.log) == TASKS + 1


@pytest.mark.parametrize("is_committed", [False, True], ids=["the request", "the reply"])
def test_a_group_that_is_lost_is_sent_one_by_one(groups, monkeypatch, is_committed):
    query = statements.query

    def lose(sql, *given, **options):
        if sql != group_commit.WRITE_TOGETHER:
            return query(sql, *given, **options)
        if is_committed:
            query(sql, *given, **options)
        raise OperationalError("the connection is lost")

    monkeypatch.setattr(statements, "query", lose)
    for task in groups.finish():
        assert event_names(task)[2:-1] == ["attempt.started", "attempt.succeeded"] * 2
    assert groups.second_items() == ["b0", "b1", "b2", "b3"]


@pytest.mark.parametrize("does_group_fail", [False, True])
def test_a_checkpoint_is_stored_while_its_workflow_stays_in_its_own_code(
    busy, monkeypatch, does_group_fail
):
    shop, pause = Shop(), Pause()
    if does_group_fail:
        monkeypatch.setattr(group_commit, "WRITE_TOGETHER", "not a statement")

    @workflow
    def linger(run: Run):
        shop.buy("a")
        pause()

    worker = pause.holding(start(linger))
    until(Step.objects.filter(status="succeeded").exists)
    pause.end()
    worker.result(60)


def test_an_admission_is_left_out_if_its_checkpoint_has_failed(db):
    failed = group_commit.Write(b"{}")
    assert group_commit._send([group_commit.Write(b"{}", after=failed)]) == {}


def test_a_large_value_is_sent_alone(busy):
    shop, item = Shop(), "x" * group_commit.MAX_WRITE_BYTES
    assert run(start(shop.shop, items=f"{item} b")).state == "completed"
    assert shop.log == [item, "b"]


@pytest.mark.parametrize(
    ("tasks", "gap", "expected"), [("abc", 0.001, True), ("ab", 0.001, False), ("abc", 0.1, False)]
)
def test_a_worker_is_busy_if_several_tasks_write_in_quick_turns(monkeypatch, tasks, gap, expected):
    times = (time.monotonic() + gap * number for number in range(100))
    monkeypatch.setattr(group_commit, "time", SimpleNamespace(monotonic=lambda: next(times)))
    monkeypatch.setattr(group_commit, "_latest_writes", deque(maxlen=8))
    monkeypatch.setattr(group_commit, "is_enabled", True)
    assert [is_busy(task) for task in tasks * 4][-1] is expected
