from datetime import timedelta

import pytest

from agentops import AuthExpired, Permanent, RateLimited, Retry, Transient
from agentops.engine import admission
from audit.now import now
from tests.driving import (
    AT_ONCE,
    Desk,
    advance,
    begin,
    decide,
    nudge,
    raising,
    run,
    run_through_timers,
    start,
)

pytestmark = pytest.mark.usefixtures("db")


def test_a_refused_call_is_retried_under_its_key_and_its_one_approval(cast):
    desk = Desk(raising(Transient(), Transient()), retry=AT_ONCE)
    task = run(start(desk.pay))
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-3"
    assert len(set(desk.keys)) == 1
    step = task.steps.get()
    assert [each.outcome for each in step.attempts.all()] == ["failed", "failed", "succeeded"]
    assert step.error == ""


def test_a_pause_frees_the_worker_and_outlasts_a_wake_up():
    desk = Desk(raising(Transient("busy")), category="internal", retry=Retry(delay=100, jitter=0))
    task = run(start(desk.pay))
    assert (task.waiting_for, task.lease_expires_at) == ("timer", None)
    advance(50)
    assert (nudge(task).waiting_for, len(desk.paid)) == ("timer", 1)
    advance(51)
    assert run(task).state == "completed"


@pytest.mark.parametrize(("asked", "seconds"), [(timedelta(minutes=5), 300), (1e300, 86400)])
def test_retry_after_is_honoured_up_to_a_day(asked, seconds):
    desk = Desk(raising(RateLimited(retry_after=asked)), category="internal")
    task = run(start(desk.pay))
    assert (task.wake_at - now()).total_seconds() == pytest.approx(seconds, abs=30)


@pytest.mark.parametrize(("error", "tries"), [(Permanent("closed"), 1), (AuthExpired("closed"), 2)])
def test_a_tools_own_retry_does_not_go_on_after_a_final_refusal(error, tries):
    desk = Desk(raising(*[error] * 10), category="internal", retry=AT_ONCE)
    task = run(start(desk.pay))
    assert (task.state, len(desk.paid)) == ("failed", tries)
    assert task.error == f"transfer: {type(error).__name__}: closed"


@pytest.mark.parametrize(
    ("error", "waits", "jitter"),
    [
        (RateLimited(), [1, 2, 4, 8, 16], 0),
        (RateLimited(retry_after=5), [5, 5, 5, 8, 16], 0),
        (TimeoutError(), [1, 2, 4], 0),
        (ConnectionResetError(), [1, 2, 4], 0.5),
        (Transient(), [1, 2, 4], 0.5),
        (AuthExpired(), [0], 0),
        (Permanent(), [], 0),
        (KeyError(), [1], 0),
    ],
    ids=repr,
)
def test_each_kind_of_error_has_its_count_and_waits(monkeypatch, error, waits, jitter):
    monkeypatch.setattr("random.uniform", max)
    pauses, record = [], admission.record
    monkeypatch.setattr(admission, "record", lambda *a: [pauses.append(a[4].wait), record(*a)][1])
    task = run_through_timers(start(Desk(raising(*[error] * 10), effect="read").pay))
    assert task.state == "failed"
    assert pauses == [*(timedelta(seconds=wait * (1 + jitter)) for wait in waits), None]


def test_one_kind_of_error_does_not_use_up_the_retries_of_another():
    errors = raising(*[RateLimited()] * 5, AuthExpired(), *[Transient()] * 3)
    assert run_through_timers(start(Desk(errors, category="internal").pay)).result == "receipt-10"


def test_expired_credentials_are_refreshed_before_the_one_retry():
    desk, refreshed = Desk(raising(AuthExpired()), category="internal"), []
    desk.transfer.refresh(lambda: refreshed.append(len(desk.paid)))
    assert (run(start(desk.pay)).result, refreshed) == ("receipt-2", [1])


@pytest.mark.parametrize("error", [TimeoutError(), ConnectionRefusedError()], ids=repr)
def test_a_kind_that_is_retried_does_not_make_a_once_tool_repeatable(error):
    desk = Desk(raising(error), category="internal")
    assert (run_through_timers(start(desk.pay)).waiting_for, len(desk.paid)) == ("outcome", 1)


def test_a_block_can_be_more_patient_than_its_tool():
    desk = Desk(raising(*[Transient()] * 7), category="internal", retry=Retry(attempts=1))

    def flow(run):
        with run.retrying(Retry(attempts=8, delay=3600)):
            return desk.pay(run)

    assert run_through_timers(begin(flow)).result == "receipt-8"


@pytest.mark.parametrize("error", [SystemExit(1), KeyboardInterrupt(), ValueError()])
def test_a_read_that_always_raises_has_a_bounded_number_of_attempts(error):
    desk = Desk(raising(*[error] * 10), effect="read", retry=AT_ONCE)
    assert (run(start(desk.pay)).state, len(desk.paid)) == ("failed", 3)


def test_an_idempotent_call_in_doubt_is_repeated_under_its_key():
    desk = Desk(raising(ConnectionError()), effect="idempotent", category="internal", retry=AT_ONCE)
    task = run(start(desk.pay))
    assert (task.state, task.steps.get().in_doubt) == ("completed", False)
    assert desk.keys == [desk.keys[0]] * 2


def test_a_refused_retry_does_not_lift_the_doubt():
    errors = raising(TimeoutError(), Permanent())
    task = run(start(Desk(errors, effect="idempotent", category="internal", retry=AT_ONCE).pay))
    assert (task.waiting_for, task.steps.get().status) == ("outcome", "unknown")


def test_a_key_that_the_other_side_may_have_forgotten_is_not_sent_again():
    desk = Desk(raising(TimeoutError()), effect="idempotent", category="internal", key_ttl=600)
    task = run(start(desk.pay))
    advance(601)
    assert (run(task).waiting_for, len(desk.paid)) == ("outcome", 1)
