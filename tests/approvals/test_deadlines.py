import pytest
from django.db import transaction

from agentops import Expired
from agentops.engine import approval_expiry, decisions
from agentops.exceptions import Conflict
from agentops.guards import kill_switch
from approvals.models import Approval
from audit.actors import SERVER
from audit.models import Event
from tests.driving import (
    Desk,
    Shop,
    advance,
    begin,
    decide,
    in_thread,
    pending,
    run,
    set_policy,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")
MINUTE, HOUR = 60, 3600


def waiting(terms="risk: medium"):
    set_policy(f"rules: [{{name: r, match: {{tool: transfer}}, then: review, {terms}}}]")
    shop, desk = Shop(), Desk()

    def flow(run):
        shop.buy("a")
        try:
            return desk.pay(run)
        except Expired:
            return "skipped"

    return run(begin(flow))


def pass_minutes(count, each=1):
    for _ in range(0, count, each):
        advance(each * MINUTE)
        approval_expiry.remind_and_expire()


def reminders():
    events = Event.objects.filter(action="approval.reminded").order_by("id")
    return [round(event.body["seconds_left"] / MINUTE) for event in events]


def test_by_default_it_is_overdue_after_a_day_and_can_still_be_decided(cast):
    task = waiting()
    advance(22 * HOUR)
    pass_minutes(115, each=5)
    assert (reminders(), pending(task).is_overdue) == ([60, 30, 5], False)
    pass_minutes(600, each=60)
    assert (run(task).waiting_for, pending(task).is_overdue) == ("approval", True)
    assert Event.objects.filter(action="approval.overdue").count() == 1
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-1"


def test_a_low_risk_hour_with_two_clocks_reminds_once_each_and_expires(cast):
    task = waiting("risk: low, timeout: 1h")
    request = pending(task)
    advance(30 * MINUTE)
    with transaction.atomic():
        approval_expiry.remind_and_expire()
        other_clock = in_thread(approval_expiry.remind_and_expire)
        until_blocked()
    other_clock.result()
    pass_minutes(25, each=5)
    advance(5 * MINUTE)
    for cause in ("has expired", "already expired"):
        with pytest.raises(Conflict, match=cause):
            decisions.decide(cast.reviewer, request, "approve", digest=request.digest)
        approval_expiry.remind_and_expire()
    assert (reminders(), run(task).result) == ([30, 5], "skipped")


def test_after_downtime_only_the_last_reminder_goes():
    waiting()
    advance(24 * HOUR - 4 * MINUTE)
    pass_minutes(2)
    assert reminders() == [3]


def test_a_high_risk_call_rolls_its_task_back_whatever_that_catches():
    task = waiting("risk: high, timeout: 1h")
    advance(HOUR)
    task = run(task)
    assert (task.state, task.steps.get(position=2).error_kind) == ("rolled_back", "Expired")


def test_an_approval_just_in_time_is_not_expired_by_a_clock_that_waited_for_it(cast):
    task = waiting("risk: high, timeout: 1m")
    with transaction.atomic():
        decide(cast.reviewer, task)
        in_thread(advance, 2 * MINUTE).result()
        clock = in_thread(approval_expiry.remind_and_expire)
        until_blocked()
    clock.result()
    assert run(task).result == "receipt-1"


def test_deadlines_stand_still_during_a_halt(cast):
    before = waiting("risk: low, timeout: 1h")
    pass_minutes(20, each=20)
    for _ in range(2):
        kill_switch.trip(cast.operator, "drill")
        pass_minutes(600, each=300)
    during = run(begin(lambda run: run.ask("Go on?", timeout=40 * MINUTE), name="asking"))
    pass_minutes(600, each=300)
    kill_switch.release(SERVER, "over")
    pass_minutes(39, each=39)
    assert [run(task).state for task in (before, during)] == ["waiting"] * 2
    pass_minutes(1)
    assert list(Approval.objects.values_list("status", flat=True)) == ["expired"] * 2
