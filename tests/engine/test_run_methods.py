from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops import Expired, Money, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.exceptions import Conflict
from agentops.tasks import sent_events
from approvals.models import Approval
from tests.driving import Pause, advance, begin, decide, fresh, nudge, pending, run

pytestmark = pytest.mark.usefixtures("db")


def send(task, payload=None, name="paid", **options):
    sent_events.send(THE_SERVER, task.pk, name, payload, **options)


def test_a_sleep_frees_the_worker_and_keeps_its_end_through_a_wake_up_and_a_deploy():
    task = run(begin(lambda run: run.sleep(timedelta(hours=1))))
    assert (task.waiting_for, task.lease_expires_at) == ("timer", None)
    advance(1800)
    workflow(name="flow")(lambda run: run.sleep(5))
    assert nudge(task).wake_at == task.wake_at
    advance(1801)
    assert run(task).state == "completed"


def test_a_sleep_until_a_time_that_has_passed_is_over():
    assert run(begin(lambda run: run.sleep(timedelta(seconds=-5)))).state == "completed"


def test_an_event_wakes_its_wait_and_no_other():
    task = run(begin(lambda run: run.wait_for("paid")))
    send(task, name="shipped")
    assert (run(task).waiting_for, run(task).wake_at) == ("event", None)
    send(task, {"by": "card\x00"})
    assert run(task).result == {"by": "card\x00"}


def test_an_event_that_comes_before_its_wait_is_taken_once():
    task = begin(lambda run: [run.wait_for("paid") for _ in range(3)])
    send(task, 1)
    send(task, 2)
    assert nudge(run(task)).waiting_for == "event"
    send(task, 3)
    assert run(task).result == [1, 2, 3]


def test_an_event_that_comes_while_the_task_is_held_is_not_lost():
    pause = Pause()
    task = begin(lambda run: [pause(), run.wait_for("paid")][1])
    worker = pause.holding(task)
    send(task, "now")
    pause.end()
    worker.result()
    assert fresh(task).result == "now"


@pytest.mark.parametrize(("sent_after", "result"), [(50, "in time"), (70, "expired")])
def test_a_timeout_goes_by_when_the_event_came_and_not_by_the_worker(sent_after, result):
    def flow(run):
        try:
            return run.wait_for("paid", timeout=60)
        except Expired:
            return "expired"

    task = run(begin(flow))
    advance(sent_after)
    send(task, "in time")
    advance(3600)
    assert (run(task).result, run(task).degraded) == (result, [])


def test_an_event_sent_again_under_its_key_counts_once_even_after_the_end():
    task = begin(lambda run: run.wait_for("paid"))
    for _ in range(2):
        send(task, 1, idempotency_key="k")
        run(task)
    assert task.deliveries.count() == 1
    with pytest.raises(ValidationError, match="different event"):
        send(task, 2, idempotency_key="k")
    with pytest.raises(Conflict, match="has ended"):
        send(task, 2)


def test_a_task_holds_only_so_many_events(monkeypatch):
    monkeypatch.setattr(sent_events, "MAX_UNTAKEN", 1)
    send(task := begin(lambda run: None))
    with pytest.raises(Conflict, match="not taken"):
        send(task)


@pytest.fixture
def asking(cast):
    options = [Money("5", "USD"), Money("9", "USD")]
    return run(
        begin(lambda run: repr(run.ask("How much?", options=options, timeout=60)), cast.agent)
    )


@pytest.mark.parametrize(("who", "amount"), [("reviewer", "9"), ("agent", "7.50")])
def test_a_reviewer_or_the_maker_picks_or_amends_an_option(cast, asking, who, amount):
    assert (asking.waiting_for, pending(asking).kind) == ("person", "question")
    decide(getattr(cast, who), asking, "answer", results=[{"amount": amount, "currency": "USD"}])
    assert run(asking).result == repr(Money(amount, "USD"))


def test_nobody_else_answers(cast, asking):
    with pytest.raises(PermissionDenied):
        decide(cast.auditor, asking, "answer", results=["x"])


@pytest.mark.parametrize(
    ("results", "cause"), [([], "Give the answer"), (["plenty"], "amount as text, currency as")]
)
def test_an_answer_unlike_the_options_is_refused(cast, asking, results, cause):
    with pytest.raises(ValidationError, match=cause):
        decide(cast.reviewer, asking, "answer", results=results)


def test_a_question_that_nobody_answers_expires(asking):
    advance(61)
    assert run(asking).error == "run.ask: Expired: nobody answered in time"
    assert Approval.objects.get().status == "expired"


def test_an_amendment_that_the_workflow_cannot_use_is_asked_for_again(cast):
    task = run(begin(lambda run: run.ask("How much?", options=[Money("5", "USD")])))
    decide(cast.reviewer, task, "answer", results=[{"amount": "7,50", "currency": "USD"}])
    assert "could not be used: amount" in pending(run(task)).summary
