"""`verify` and `check`."""

import pytest

from agentops import Money, NotDone, Permanent, Retry, Transient, current_step, tool
from agentops.guards import kill_switch
from agentops.tasks.models import Attempt
from approvals.models import Approval
from tests.driving import (
    PAST_SETTLING,
    PAST_THE_LEASE,
    Desk,
    Pause,
    advance,
    decide,
    event_names,
    pending,
    raising,
    run,
    run_through_timers,
    start,
    start_calling,
)
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def test_verify_settles_a_payment_whose_worker_died_after_the_bank_committed():
    pause, asked = Pause(), []
    desk = Desk(pause, category="internal")

    @desk.transfer.verify
    def find(amount):
        asked.append((current_step().idempotency_key, amount))
        return "found"

    task = start(desk.pay)
    dead = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert (run(task).waiting_for, asked) == ("outcome", [])
    advance(PAST_SETTLING)
    assert run(task).result == "found"
    assert asked == [(desk.keys[0], Money("90", "USD"))]
    pause.end()
    dead.result()
    assert desk.paid == ["acme"]


def test_a_call_verified_as_not_done_is_retried_under_its_approval(cast):
    desk = Desk(raising(TimeoutError()))
    desk.transfer.verify(raising(NotDone()))
    task = run(start(desk.pay))
    decide(cast.reviewer, task)
    assert run_through_timers(task).result == "receipt-2"


def test_verified_retries_are_bounded():
    desk = Desk(raising(*[TimeoutError("late")] * 10), category="internal")
    desk.transfer.verify(raising(*[NotDone()] * 10))
    task = run_through_timers(start(desk.pay))
    assert (task.error, len(desk.paid)) == ("transfer: TimeoutError: late", 4)


@pytest.mark.parametrize(
    ("verify", "cause"),
    [(raising(ConnectionError("no line")), "no line"), (lambda: 7, "valid string")],
)
def test_without_an_answer_from_verify_a_person_is_asked(verify, cause):
    desk = Desk(raising(TimeoutError()), category="internal")
    desk.transfer.verify(verify)
    task = run_through_timers(start(desk.pay))
    assert (pending(task).kind, desk.paid) == ("outcome", ["acme"])
    assert cause in pending(task).reasons[-1]


def test_a_lookup_that_finds_nothing_is_not_taken_for_a_result():
    lost = tool(name="lost", category="internal")(raising(TimeoutError()))
    lost.verify(lambda: {}.get("receipt"))
    assert pending(run_through_timers(start_calling(lost))).kind == "outcome"


@pytest.fixture
def slow():
    pause = Pause()
    desk = Desk(pause, category="internal", timeout=2, retry=Retry(attempts=1))
    desk.transfer.verify(raising(NotDone()))

    def answer():
        pause.end()
        until(Attempt.objects.filter(late_outcome="succeeded").exists)

    yield run(start(desk.pay)), answer
    answer()


def test_verify_is_not_believed_against_a_late_success(slow):
    task, answer = slow
    answer()
    assert pending(run_through_timers(task)).kind == "outcome"


def test_a_late_success_that_contradicts_a_settlement_is_raised(slow, caplog):
    task, answer = slow
    assert run_through_timers(task).state == "failed"
    answer()
    assert "step.contradicted" in event_names(task)
    assert [r.levelname for r in caplog.records if "settled as not done" in r.msg] == ["CRITICAL"]


@pytest.mark.parametrize("check", [lambda to: to != "acme", raising(Permanent("already paid"))])
def test_a_check_that_fails_spares_the_reviewer(check):
    desk = Desk()
    desk.transfer.check(check)
    task = run(start(desk.pay))
    assert (task.state, desk.paid, Approval.objects.count()) == ("failed", [], 0)
    assert "CheckFailed" in task.error


def test_a_stale_approval_pays_nothing_by_any_route(cast):
    is_due, wired = [True], []
    wire = tool(name="wire", category="internal")(lambda to, amount: wired.append(to))
    desk = Desk(fallback=[wire])
    desk.transfer.check(lambda: is_due[0])
    task = run(start(desk.pay))
    is_due[0] = False
    decide(cast.reviewer, task)
    assert (run(task).state, desk.paid, wired) == ("failed", [], [])


def test_the_check_of_a_tool_also_guards_its_fallback(cast):
    is_due, wired = [True], []
    wire = tool(name="wire")(lambda to, amount: wired.append(to))
    desk = Desk(raising(Permanent()), category="internal", fallback=[wire])
    desk.transfer.check(lambda: is_due[0])
    task = run(start(desk.pay))
    is_due[0] = False
    decide(cast.reviewer, task)
    assert (run(task).state, wired) == ("failed", [])


def test_a_check_runs_before_each_attempt():
    desk, seen = Desk(raising(Transient()), category="internal", retry=Retry(delay=0)), []
    desk.transfer.check(lambda: seen.append(current_step().attempt))
    assert (run(start(desk.pay)).state, seen) == ("completed", [1, 2])


@pytest.mark.parametrize(("outages", "paid"), [(3, ["acme"]), (4, [])])
def test_a_check_that_cannot_answer_is_retried_and_never_passed_over(outages, paid):
    desk = Desk(category="internal")
    desk.transfer.check(raising(*[ConnectionError()] * outages))
    task = run(start(desk.pay))
    assert (task.waiting_for, desk.paid) == ("timer", [])
    assert (run_through_timers(task).is_final, desk.paid) == (True, paid)


def test_a_failed_check_does_not_lift_the_doubt_of_an_earlier_attempt():
    desk = Desk(raising(TimeoutError()), effect="idempotent", category="internal")
    desk.transfer.check(lambda: not desk.paid)
    assert pending(run_through_timers(start(desk.pay))).kind == "outcome"


def test_no_hook_runs_while_halted(cast):
    desk, checked = Desk(), []
    desk.transfer.check(lambda: checked.append(1))
    kill_switch.trip(cast.operator, "drill")
    assert (run(start(desk.pay)).waiting_for, checked) == ("kill_switch", [])
