from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import call_command
from django.db import transaction

from agentops import Permanent, RateLimited, Retry, Transient, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine.worker import run_task
from agentops.guards import breakers, summaries
from agentops.guards.models import Pace
from agentops.tasks import actions
from agentops.tasks.models import Task
from audit.now import now
from audit.visibility import EVERYTHING
from tests.driving import (
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    in_thread,
    pending,
    raising,
    run,
    run_all,
    set_policy,
    start,
    tick,
    until_blocked,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")
ONCE = {"category": "internal", "retry": Retry(attempts=1)}
COOL_DOWN = 31


def breaker_of(name="transfer"):
    return next(each for each in summaries.breaker_summaries(EVERYTHING) if each.name == name)


def calls(desk, count, **input):
    return [run(start(desk.pay, **input)) for _ in range(count)]


@pytest.fixture
def tools_alone():
    set_policy("breakers: {workflows: {pay: {failures: off}}}")


def test_five_failures_in_a_row_open_a_tools_breaker(tools_alone):
    errors = iter([*[Transient("503")] * 4, None, *[Transient("503")] * 5])
    desk = Desk(lambda: (error := next(errors)) and raising(error)(), **ONCE)
    calls(desk, 9)
    assert (breaker_of().state, breaker_of().failures) == ("closed", 4)
    assert (calls(desk, 2)[1].waiting_for, len(desk.paid)) == ("breaker", 10)
    assert breaker_of().reasons == ["5 attempts in a row failed, the last with Transient: 503"]


@pytest.mark.parametrize("error", [Permanent(), RateLimited()], ids=repr)
def test_a_service_that_answers_opens_no_breaker(tools_alone, error):
    desk = Desk(raising(*[error] * 6), **ONCE)
    assert calls(desk, 7)[-1].state == "completed"


def test_after_the_cool_down_a_single_probe_decides(tools_alone):
    pause, fail = Pause(), raising(*[Transient()] * 6)
    desk = Desk(lambda: [fail(), pause()], **ONCE)
    *_, failing, probe, other = calls(desk, 8)
    advance(COOL_DOWN)
    run_all()
    assert (run(failing).state, len(desk.paid), breaker_of().state) == ("failed", 6, "open")
    advance(COOL_DOWN)
    tick()
    worker = pause.holding(probe)
    newcomer = run(start(desk.pay))
    assert (newcomer.waiting_for, breaker_of().state) == ("breaker", "half_open")
    pause.end()
    worker.result()
    assert [run(task).state for task in (other, newcomer)] == ["completed"] * 2
    assert breaker_of().state == "closed"


def test_a_probe_that_never_answers_is_replaced(tools_alone):
    pause, fail = Pause(), raising(*[Transient()] * 5)
    desk = Desk(lambda: [fail(), pause()], **ONCE)
    *_, probe, other = calls(desk, 7)
    advance(COOL_DOWN)
    tick()
    worker = pause.holding(probe)
    advance(desk.transfer.timeout + COOL_DOWN)
    assert run(other).state == "completed"
    pause.end()
    worker.result()


def test_an_open_breaker_sends_a_call_to_its_fallback_or_past_an_optional_block(cast):
    desk = Desk(
        fallback=[tool(name="spare", category="internal")(lambda to, amount: "spared")], **ONCE
    )
    shop = Shop()

    def flow(run):
        with run.optional("buy"):
            shop.buy("a")
        return desk.pay(run)

    for name in ("transfer", "buy"):
        breakers.trip(cast.operator, "tool", name, "odd answers")
    task = run(begin(flow))
    assert (task.result, desk.paid, shop.log) == ("spared", [], [])
    assert ["odd answers" in note for note in task.degraded] == [True, True]


def test_a_call_in_doubt_waits_for_its_own_tool(cast):
    spare = tool(name="spare", category="internal")(lambda to, amount: "paid again")
    desk = Desk(raising(TimeoutError()), effect="idempotent", category="internal", fallback=[spare])
    task = run(start(desk.pay))
    breakers.trip(cast.operator, "tool", "transfer", "odd")
    advance(3600)
    assert run(task).waiting_for == "breaker"
    breakers.reset(cast.operator, "tool", "transfer", "mended")
    assert run(task).result == "receipt-2"


@pytest.mark.parametrize("breaker", [("tool", "buy"), ("workflow", "flow")])
def test_a_breaker_holds_a_compensation(cast, breaker):
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), run.sleep(60)]))
    breakers.trip(cast.operator, *breaker, "odd")
    actions.cancel(THE_SERVER, task.pk)
    assert (run(task).waiting_for, shop.log) == ("breaker", ["a"])
    call_command("breaker", "reset", *breaker, "--reason", "mended")
    assert (run(task).state, shop.log) == ("cancelled", ["a", "-a"])


def test_an_admission_that_waited_for_a_trip_sees_it(cast):
    desk = Desk(**ONCE)
    task = start(desk.pay)
    with transaction.atomic():
        breakers.trip(cast.operator, "workflow", "pay", "odd")
        worker = in_thread(run_task, task.pk)
        until_blocked()
    worker.result()
    assert (run(task).waiting_for, desk.paid) == ("breaker", [])


def test_it_takes_an_operator_and_a_reason(cast):
    Desk()
    for action in (breakers.trip, breakers.reset):
        with pytest.raises(PermissionDenied):
            action(cast.reviewer, "tool", "transfer", "so")
        with pytest.raises(ValidationError, match="reason"):
            action(cast.operator, "tool", "transfer", " ")


def test_five_failed_tasks_open_their_workflows_breaker_and_one_whole_task_probes():
    read = tool(name="read", effect="read")(lambda n: n)
    divide = workflow(name="divide")(lambda run, by_what: read(1) / read(by_what))
    for _ in range(5):
        run(start(divide, by_what=0))
    first, second = run(start(divide, by_what=2)), run(start(divide, by_what=2))
    assert first.waiting_for == "breaker"
    assert "5 tasks in a row" in breaker_of("divide").reasons[0]
    advance(COOL_DOWN)
    assert [run(task).result for task in (first, second)] == [0.5, 0.5]


@pytest.mark.parametrize("how", ["denied", "rejected", "cancelled"])
def test_tasks_that_were_turned_down_open_no_breaker(cast, how):
    if how == "denied":
        set_policy("rules: [{name: r, match: {}, then: deny}]")
    desk = Desk()
    for task in calls(desk, 6):
        if how == "rejected":
            decide(cast.reviewer, task, "reject", comment="no")
        elif how == "cancelled":
            actions.cancel(THE_SERVER, task.pk)
        assert run(task).is_final
    assert breaker_of("pay").state == "closed"


@pytest.fixture
def usual():
    set_policy("breakers: {tools: {transfer: {amount_history: 3}}}")
    desk = Desk(**ONCE)
    calls(desk, 3, amount=usd(10))
    return desk


def test_an_amount_is_unusual_only_after_thirty_calls():
    desk = Desk(**ONCE)
    calls(desk, 29, amount=usd(1))
    assert calls(desk, 1, amount=usd(11))[0].state == "completed"
    assert calls(desk, 1, amount=usd("110.01"))[0].waiting_for == "approval"


@pytest.mark.parametrize("decision", ["approve", "reject", "edit", "reset"])
def test_an_unusual_amount_holds_its_workflow_until_it_is_decided(cast, usual, decision):
    unusual = run(start(usual.pay, amount=usd(101)))
    assert pending(unusual).reasons == [
        "101 USD is over 10 times the largest of transfer so far, 10 USD."
    ]
    held = run(start(usual.pay, amount=usd(5)))
    advance(3600)
    assert run(held).waiting_for == "breaker"
    assert run(begin(lambda run: usual.pay(run, amount=usd(50)))).state == "completed"
    if decision == "reset":
        breakers.reset(cast.operator, "workflow", "pay", "known")
    else:
        args = {"amount": {"amount": "9", "currency": "USD"}} if decision == "edit" else None
        decide(cast.reviewer, unusual, decision, comment="so", args=args)
    assert run_all(held).state == "completed"
    assert run(unusual).is_final == (decision in ("approve", "reject"))


def race(hours_of_history):
    advance(60 - now().second)
    Pace.objects.create(workflow="pay", minute=now() - timedelta(hours=hours_of_history), calls=1)
    desk = Desk(**ONCE)
    calls(desk, 11)
    breakers.watch_pace()
    return desk


def test_a_workflow_is_not_throttled_on_its_first_day():
    race(23)
    assert breaker_of("pay").state == "closed"


def test_a_workflow_that_races_is_held_to_ten_times_its_busiest_minute():
    desk = race(25)
    assert (
        "11 calls in a minute, and its busiest of the past week had 1"
        in breaker_of("pay").reasons[0]
    )
    calls(desk, 4)
    for paid in (12, 13, 14, 15):
        advance(6)
        breakers.watch_pace()
        run_all()
        assert len(desk.paid) == paid
    advance(180)
    breakers.watch_pace()
    assert breaker_of("pay").state == "closed"
    assert Task.objects.exclude(state="completed").count() == 0


def test_a_reset_accepts_the_new_pace(cast):
    desk = race(25)
    breakers.reset(cast.operator, "workflow", "pay", "a planned batch")
    calls(desk, 5)
    breakers.watch_pace()
    assert breaker_of("pay").state == "closed"


def test_a_workflows_breaker_holds_its_children_and_they_can_probe_for_it():
    desk = Desk(raising(*[Permanent()] * 5), **ONCE)
    batch = workflow(name="batch")(lambda run: run.join([run.spawn(desk.pay)]))
    set_policy("breakers: {workflows: {pay: {failures: off}}}")
    *_, held = [run_all(start(batch)) for _ in range(6)]
    assert (held.children.get().waiting_for, len(desk.paid)) == ("breaker", 5)
    advance(COOL_DOWN)
    assert (run_all(held).state, breaker_of("batch").state) == ("completed", "closed")


def test_with_its_fallback_open_too_a_call_waits_for_its_own_tool(cast):
    desk = Desk(fallback=[tool(name="spare", category="internal")(lambda to, amount: "")], **ONCE)
    for name in ("transfer", "spare"):
        breakers.trip(cast.operator, "tool", name, "odd")
    task = run(start(desk.pay))
    breakers.reset(cast.operator, "tool", "transfer", "mended")
    assert run(task).result == "receipt-1"
