"""A call that was ruled out reports that it succeeded. Nothing that has not started may run."""

from contextlib import nullcontext

import pytest

from agentops import Money, NotDone, Permanent, Retry, tool
from agentops.engine import attempts
from agentops.engine.tool_threads import Answer
from agentops.exceptions import Conflict
from agentops.tasks import actions, rerun
from approvals.models import Approval
from tests.driving import (
    Desk,
    advance,
    begin,
    decide,
    pending,
    raising,
    run,
    run_through_timers,
    start,
    start_calling,
    summaries,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")


def answer_late(task):
    """As the thread of the first attempt does, when its tool returns at last."""
    step = task.steps.get(position=1)
    about = attempts.event_body(task, step, 1)
    attempts.record_late_answer(step, 1, about, Answer(returned=True, output="late receipt"))


def ruled_out(**options):
    desk = Desk(raising(TimeoutError()), category="internal", **options)
    desk.transfer.verify(raising(NotDone()))
    return desk


def check_that_meets_the_answer(desk, task, *, holds):
    def check():
        if not desk.paid:
            return True
        answer_late(task)
        return holds

    desk.transfer.check(check)


@pytest.mark.parametrize("holds", [True, False])
def test_one_that_lands_during_the_check_stops_the_repeat(holds):
    desk = ruled_out()
    task = start(desk.pay)
    check_that_meets_the_answer(desk, task, holds=holds)
    run_through_timers(task)
    assert desk.paid == ["acme"]
    assert pending(task).kind == "outcome"


def test_a_key_that_runs_out_during_the_check_stops_the_repeat():
    desk = Desk(raising(TimeoutError()), effect="idempotent", category="internal", key_ttl=10)
    desk.transfer.check(lambda: advance(10) if desk.paid else True)
    task = run_through_timers(start(desk.pay))
    assert desk.paid == ["acme"]
    assert pending(task).kind == "outcome"


@pytest.fixture
def wired():
    return []


def with_a_fallback(wired, category):
    @tool(category=category)
    def wire(to: str, amount: Money) -> str:
        wired.append(to)
        return "wired"

    return ruled_out(fallback=[wire], retry=Retry(attempts=1))


def test_one_that_lands_during_the_check_stops_a_fallback(wired):
    desk = with_a_fallback(wired, "internal")
    task = start(desk.pay)
    check_that_meets_the_answer(desk, task, holds=True)
    assert run_through_timers(task).result == "late receipt"
    assert wired == []


def test_it_stops_a_fallback_that_is_approved(cast, wired):
    task = run_through_timers(start(with_a_fallback(wired, "external_action").pay))
    decide(cast.reviewer, task)
    answer_late(task)
    task = run(task)
    assert wired == []
    assert task.result == "late receipt"
    assert task.degraded == []
    assert summaries(task, "done") == ["Pay 90 USD to acme"]


@pytest.mark.parametrize("escalating", [False, True], ids=["fallback", "escalation"])
def test_it_withdraws_the_request_that_followed(wired, escalating):
    once = Retry(attempts=1)
    desk = ruled_out(retry=once) if escalating else with_a_fallback(wired, "external_action")

    def pay(run):
        with run.escalating() if escalating else nullcontext():
            return desk.transfer("acme", usd("90"))

    task = run_through_timers(begin(pay))
    answer_late(task)
    assert run(task).result == "late receipt"
    assert Approval.objects.get().status == "withdrawn"


def test_a_cancel_undoes_it(cast, wired):
    desk, recalled = with_a_fallback(wired, "external_action"), []
    desk.transfer.compensate(lambda receipt: recalled.append(receipt))
    task = run_through_timers(start(desk.pay))
    actions.cancel(cast.operator, task.pk)
    answer_late(task)
    assert run(task).state == "cancelled"
    assert recalled == ["late receipt"]


def test_it_stops_a_rerun(cast):
    task = run_through_timers(start(ruled_out(retry=Retry(attempts=1)).pay))
    answer_late(task)
    with pytest.raises(Conflict, match="has since reported that it succeeded"):
        rerun.rerun(cast.operator, task.pk)


def test_that_of_a_read_does_not_stop_its_fallback(cast):
    order = tool(name="order")(lambda item=None: "ordered")
    look_up = tool(name="look_up", effect="read", fallback=[order])(raising(Permanent()))
    task = run(start_calling(look_up))
    answer_late(task)
    decide(cast.reviewer, task)
    assert run(task).result == "ordered"


def test_a_late_error_of_a_read_leaves_no_doubt():
    task = run(start_calling(tool(name="look_up", effect="read")(raising(Permanent()))))
    step = task.steps.get()
    attempts.record_late_answer(step, 1, {}, Answer(returned=False, error=ValueError()))
    assert step.attempts.get().late_outcome == "failed"
