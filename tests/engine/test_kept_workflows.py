"""A long task's workflow stays in memory while it waits, and gives what a replay would."""

import threading

import pytest

from agentops import Run, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine import kept_workflows
from agentops.engine.worker import run_task
from agentops.tasks import actions, sent_events
from agentops.tasks.models import Step
from audit.models import Event
from tests.driving import Desk, Shop, advance, begin, decide, fresh, run, run_through_timers
from tests.waiting import until

MIN_STEPS = 3


@pytest.fixture(autouse=True)
def keeping(db, monkeypatch):
    monkeypatch.setattr(kept_workflows, "is_enabled", True)
    monkeypatch.setattr(kept_workflows, "MIN_STEPS", MIN_STEPS)
    yield
    for kept in list(kept_workflows._kept.values()):
        kept.drop()
    until(lambda: not kept_workflows._kept)


class Rounds:
    """A task that buys an item and sleeps, again and again. It counts its runs from the top."""

    def __init__(self, rounds=6, before_sleep=lambda run, number: None):
        self.shop, self.runs, self.unwound = Shop(), 0, threading.Semaphore(0)

        def body(run: Run):
            self.runs += 1
            try:
                for number in range(rounds):
                    self.shop.buy(str(number))
                    before_sleep(run, number)
                    run.sleep(60)
            finally:
                self.unwound.release()
            return "done"

        self.task = begin(body)

    def wake(self, times=1):
        for _ in range(times):
            advance(60)
            run(self.task)
        return fresh(self.task)

    def until_kept(self):
        self.wake(2)
        assert self.task.pk in kept_workflows._kept
        assert self.unwound.acquire(timeout=60)
        return self

    def wake_on_another_worker(self, times):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kept_workflows, "is_enabled", False)
            patch.setattr(kept_workflows, "_kept", {})
            self.wake(times)


def test_a_long_task_is_not_replayed_when_it_wakes():
    rounds = Rounds()
    assert run_through_timers(rounds.task).result == "done"
    assert rounds.shop.log == list("012345")
    # The first wait came before the task was long.
    assert rounds.runs == 2
    assert not kept_workflows._kept


def test_a_kept_task_holds_no_lease():
    task = fresh(Rounds().until_kept().task)
    assert task.waiting_for == "timer"
    assert task.lease_expires_at is None


def test_it_catches_up_with_what_another_worker_has_done():
    rounds = Rounds(before_sleep=lambda run, number: run.patched(f"change-{number}")).until_kept()
    rounds.wake_on_another_worker(2)
    runs = rounds.runs
    assert run_through_timers(rounds.task).result == "done"
    assert rounds.shop.log == list("012345")
    assert rounds.runs == runs
    assert rounds.task.steps.filter(tool="run.patched").count() == 6


def test_a_difference_is_judged_by_a_replay_from_the_top():
    words = ["new"]
    rounds = Rounds(before_sleep=lambda run, number: number == 2 and rounds.shop.buy(words[0]))
    rounds.until_kept().wake_on_another_worker(1)
    words[0], runs = "changed", rounds.runs
    task = rounds.wake()
    assert task.waiting_for == "code"
    assert rounds.runs == runs + 1
    assert not kept_workflows._kept


def test_a_cancel_unwinds_it_and_undoes_every_step():
    rounds = Rounds().until_kept()
    actions.cancel(THE_SERVER, rounds.task.pk)
    assert run(rounds.task).state == "cancelled"
    assert rounds.shop.log == ["0", "1", "-1", "-0"]
    assert rounds.unwound.acquire(timeout=60)


def test_it_is_unwound_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(kept_workflows, "MAX_SECONDS", 0)
    rounds = Rounds(rounds=3)
    for _ in range(3):
        rounds.wake()
        assert rounds.unwound.acquire(timeout=60)
    assert rounds.wake().result == "done"
    assert rounds.runs == 4


def test_a_worker_keeps_only_so_many_steps(monkeypatch):
    monkeypatch.setattr(kept_workflows, "MAX_STEPS_IN_ALL", 5)
    rounds = Rounds()
    rounds.wake(3)
    assert rounds.task.pk in kept_workflows._kept
    rounds.wake()
    assert not kept_workflows._kept


@pytest.mark.parametrize("is_an_event", [False, True], ids=["a result", "an event"])
def test_a_worker_keeps_only_so_many_bytes(monkeypatch, is_an_event):
    monkeypatch.setattr(kept_workflows, "MAX_BYTES_IN_ALL", 100_000)
    large = "x" * 40_000
    export = tool(name="export", effect="read")(lambda number: large)
    rounds = Rounds(
        before_sleep=lambda run, number: run.wait_for("letter") if is_an_event else export(number)
    )
    for _ in range(6):
        sent_events.send(THE_SERVER, rounds.task.pk, "letter", large)
    assert rounds.wake(3).waiting_for == "timer"
    assert not kept_workflows._kept


def test_a_call_that_has_gained_a_step_elsewhere_is_replayed_from_the_top():
    rounds = Rounds().until_kept()
    Step.objects.filter(task=rounds.task.pk, position=4).update(kind="fallback")
    with kept_workflows.take(fresh(rounds.task)) as kept:
        assert kept is None
    assert rounds.unwound.acquire(timeout=60)


def test_steps_that_the_database_has_lost_are_not_taken_from_memory():
    rounds = Rounds().until_kept()
    Step.objects.filter(task=rounds.task.pk, position__gte=2).delete()
    runs = rounds.runs
    rounds.wake()
    assert rounds.runs == runs + 1


def test_the_call_that_runs_after_a_review_is_the_edited_one(cast):
    desk, shop, runs = Desk(), Shop(), []

    def body(run: Run):
        runs.append([shop.buy(item) for item in "abc"])
        return desk.pay.fn(run)

    task = run(begin(body))
    amount = {"amount": "90", "currency": "USD"}
    decide(cast.reviewer, task, "edit", args={"to": "zenith", "amount": amount})
    run(task)
    decide(cast.second_reviewer, task)
    assert run(task).state == "completed"
    assert desk.paid == ["zenith"]
    assert len(runs) == 1


def test_a_secret_from_before_the_wait_is_still_masked():
    sign_in = tool(name="sign_in", effect="read")(lambda: {"password": "hunter-22"})
    shop = Shop()

    def body(run: Run):
        password = sign_in()["password"]
        shop.buy("a"), shop.buy("b")
        run.sleep(60)
        return shop.buy(f"with {password}")

    task = run_through_timers(begin(body))
    assert task.result == "receipt for with hunter-22"
    assert not Event.objects.filter(search__contains="hunter-22").exists()


def test_a_time_slice_does_not_replay_it_either():
    shop, runs = Shop(), []

    def body(run: Run):
        runs.append(1)
        return len([shop.buy(str(number)) for number in range(10)])

    task = begin(body)
    while not fresh(task).is_final:
        run_task(task.pk, time_slice=0)
    assert shop.log == list("0123456789")
    # Once for each step while the task was short, and once more to end it.
    assert len(runs) == MIN_STEPS + 1
