import itertools

import pytest

from agentops import LoopDetected, Permanent, tool, workflow
from agentops.engine.worker import run_task
from tests.driving import Desk, begin, decide, fresh, raising, run, run_all

pytestmark = pytest.mark.usefixtures("db")


def reader(calls, answer=lambda: "same", **options):
    def read(what, timestamp=0):
        calls.append(what)
        return answer()

    return tool(**{"effect": "read"} | options)(read)


@pytest.mark.parametrize(
    ("asked", "made", "reason"),
    [
        ("AAAA", "AA", "this same call twice"),
        ("XABABAB", "XABAB", "a cycle of 2 calls twice"),
        ("ABCABCABC", "ABCABC", "a cycle of 3 calls twice"),
    ],
)
def test_repeating_with_unchanged_results_is_stopped_before_it_runs(asked, made, reason):
    read = reader(calls := [])
    task = run(begin(lambda run: [read(what, timestamp=n) for n, what in enumerate(asked)]))
    assert (task.state, "".join(calls)) == ("failed", made)
    assert "LoopDetected" in task.error
    assert reason in task.error


def test_ten_polls_with_changing_results_are_no_loop():
    read = reader([], itertools.count().__next__)
    assert run(begin(lambda run: [read("job") for _ in range(10)])).result == list(range(10))


def test_the_same_lookup_between_different_work_is_no_loop():
    read = reader([])
    assert run(begin(lambda run: [read(each) for each in "AxAyAzAw"])).state == "completed"


def test_the_same_failure_again_and_again_is_a_loop():
    read = reader(calls := [], raising(*[Permanent("gone")] * 9))

    def flow(run):
        for _ in range(9):
            with run.optional("read"):
                read("A")

    assert "LoopDetected" in run(begin(flow)).degraded[-1]
    assert len(calls) == 2


def test_a_write_that_repeats_with_reads_and_sleeps_between_is_a_loop():
    desk, read = Desk(category="internal"), reader([], itertools.count().__next__)
    task = run(begin(lambda run: [[desk.pay(run), read("A"), run.sleep(0)] for _ in range(3)]))
    assert "same write twice" in task.error
    assert len(desk.paid) == 2


def test_waiting_resets_the_count_for_reads():
    read = reader([])
    task = begin(lambda run: [[read("A"), read("A"), run.sleep(0)] for _ in range(3)])
    assert run(task).state == "completed"


def test_the_same_lookup_before_each_child_is_no_loop():
    read, child = reader([]), workflow(name="child")(lambda run: None)
    task = begin(lambda run: [[read("A"), run.spawn(child).id] for _ in range(4)])
    assert run_all(task).state == "completed"


@pytest.mark.parametrize("effect", ["read", "once"])
@pytest.mark.parametrize(
    ("options", "made"),
    [({"loop_threshold": 5}, 4), ({"loop_allowed": True}, 9), ({"volatile": []}, 9)],
)
def test_a_tool_can_loosen_the_guard(effect, options, made):
    read = reader(calls := [], effect=effect, category="internal", **options)
    run(begin(lambda run: [read("A", timestamp=n) for n in range(9)]))
    assert len(calls) == made


def test_the_count_survives_replays_and_the_workflow_can_take_over(cast):
    read, desk = reader(calls := []), Desk()

    def flow(run):
        try:
            while True:
                read("A")
        except LoopDetected:
            return desk.pay(run)

    task = begin(flow)
    while not fresh(task).waiting_for:
        run_task(task.pk, time_slice=0)
    decide(cast.reviewer, task)
    assert (run(task).result, calls, len(run(task).degraded)) == ("receipt-1", ["A", "A"], 1)
