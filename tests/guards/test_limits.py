from collections import Counter

import pytest
from django.db import connection, transaction

from agentops import Money, NotDone, Permanent, Retry, Transient, tool
from agentops.accounts.callers import THE_SERVER
from agentops.db import statements
from agentops.engine import clock
from agentops.engine.worker import run_task
from agentops.guards import held_tasks, kill_switch
from agentops.guards.models import Use
from agentops.tasks import actions
from agentops.tasks.models import Step, Task
from tests.driving import (
    Desk,
    Pause,
    advance,
    begin,
    decide,
    in_thread,
    nudge,
    pending,
    raising,
    run,
    run_all,
    run_through_timers,
    run_to_timeout,
    set_policy,
    start,
    start_calling,
    until_blocked,
    usd,
)
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


def limit(terms):
    set_policy(f"always_review_over: [99999 USD, 99999 EUR]\nlimits: [{{name: cap, {terms}}}]")


def pay(desk, amount, **more):
    task = run(start(desk.pay, amount=amount if isinstance(amount, Money) else usd(amount), **more))
    return "denied" if "Denied" in task.error else task.waiting_for or task.state


@pytest.fixture
def desk():
    return Desk(category="internal")


@pytest.mark.parametrize(
    ("over", "rest"), [("review", "approval"), ("deny", ""), ("wait", "limit")]
)
def test_of_twenty_payments_at_once_on_a_limits_first_use_exactly_ten_run(
    desk, monkeypatch, over, rest
):
    limit(f"amount: 1000 USD, per: day, over: {over}")
    statements.close()
    monkeypatch.setattr(statements, "MAX_CONNECTIONS", 20)
    tasks = [start(desk.pay, amount=usd(100)) for _ in range(20)]
    with transaction.atomic(), connection.cursor() as cursor:
        # Every one of them has passed the gate, and is at admission, before any is counted.
        cursor.execute("LOCK guards_use IN SHARE MODE")
        workers = [in_thread(run_task, task.pk) for task in tasks]
        until_blocked(20)
    for worker in workers:
        worker.result()
    statements.close()
    run_all()
    assert len(desk.paid) == 10
    assert Counter(Task.objects.exclude(state="completed").values_list("waiting_for")) == {
        (rest,): 10
    }


def test_amounts_are_exact(desk):
    limit("amount: 0.30 USD, per: day, over: deny")
    amounts = ["0.1", "0.2", "0." + "0" * 29 + "1"]
    assert [pay(desk, amount) for amount in amounts] == ["completed", "completed", "denied"]


def test_a_limit_on_one_call_counts_nothing(desk):
    limit("amount: 100 USD, per: call")
    assert [pay(desk, n) for n in (100, 100, "100.01")] == ["completed", "completed", "approval"]


def test_the_window_rolls(desk):
    limit("amount: 100 USD, per: day, over: deny")
    pay(desk, 60)
    advance(DAY / 2)
    pay(desk, 40)
    advance(DAY / 2 - 5)
    assert pay(desk, 1) == "denied"
    advance(5)
    assert [pay(desk, n) for n in (61, 60)] == ["denied", "completed"]


def test_a_new_limit_counts_earlier_calls_whose_steps_are_gone(desk):
    pay(desk, 90)
    Step.objects.all().delete()
    limit("amount: 100 USD, per: day, by: args.to, over: deny")
    payees = [" ACME", "north"]
    assert [pay(desk, 20, to=to) for to in payees] == ["denied", "completed"]


def test_a_limit_by_user_or_workflow(cast, desk):
    limit("calls: 1, per: hour, by: user, over: deny")
    callers = [cast.agent, cast.maker, cast.agent]
    assert [pay(desk, 1, by=caller) for caller in callers] == ["completed", "completed", "denied"]
    limit("calls: 2, per: hour, by: workflow, over: deny")
    assert (pay(desk, 1), run(begin(lambda run: desk.pay(run))).state) == ("denied", "completed")


def test_one_limit_spans_its_tools_and_keeps_currencies_apart(desk):
    limit("tool: [transfer, 'cred*'], amount: [100 USD, 50 EUR], per: day, over: deny")
    credit = tool(name="credit", category="internal", amount="amount")(lambda amount: None)
    run(start_calling(credit, amount=usd(70)))
    amounts = [usd(31), Money("50", "EUR"), usd(30)]
    assert [pay(desk, amount) for amount in amounts] == ["denied", "completed", "completed"]


@pytest.mark.parametrize("amount", [usd(-5), Money("1", "XTS"), usd(101)], ids=str)
@pytest.mark.parametrize("over", ["deny", "wait"])
def test_what_could_never_fit_is_denied(desk, amount, over):
    limit(f"amount: 100 USD, per: day, over: {over}")
    assert pay(desk, amount) == "denied"


def test_a_call_without_the_argument_of_its_limit_does_not_pass(desk):
    limit("calls: 9, per: day, by: args.customer")
    assert "cannot be counted" in pending(run(start(desk.pay))).reasons[0]


def test_only_an_approval_that_names_a_limit_passes_it_and_then_counts(cast):
    limit("amount: 100 USD, per: day")
    desk = Desk()
    first, second = run(start(desk.pay)), run(start(desk.pay))
    for task in (first, second):
        decide(cast.reviewer, task)
        run(task)
    assert 'limit "cap"' in pending(second).reasons[-1]
    assert len(desk.paid) == 1
    decide(cast.reviewer, second)
    assert run(second).state == "completed"
    assert sum(use.amount for use in Use.objects.all()) == 180


def test_no_approval_passes_a_limit_that_denies(cast):
    limit("amount: 100 USD, per: day")
    desk = Desk()
    task = run(start(desk.pay, amount=usd(101)))
    decide(cast.reviewer, task)
    limit("amount: 100 USD, per: day, over: deny")
    assert "Denied" in run(task).error
    assert desk.paid == []


def test_a_step_counts_once_across_its_retries():
    limit("amount: 90 USD, per: day, over: deny")
    desk = Desk(raising(Transient(), Transient()), category="internal")
    assert run_through_timers(start(desk.pay)).result == "receipt-3"


@pytest.mark.parametrize(
    ("error", "then"),
    [(Permanent(), "completed"), (Transient(), "denied"), (TimeoutError(), "denied")],
)
def test_use_is_freed_only_when_the_call_surely_did_not_happen(error, then):
    limit("amount: 100 USD, per: day, over: deny")
    desk = Desk(raising(error), category="internal")
    run(start(desk.pay))
    assert pay(desk, 90) == then


def test_verify_or_a_cancel_frees_it_and_an_undo_does_not():
    limit("amount: 100 USD, per: day, over: deny")
    desk = Desk(raising(TimeoutError(), Transient()), category="internal", retry=Retry(attempts=1))
    desk.transfer.verify(raising(NotDone()))
    desk.transfer.compensate(lambda receipt: None)
    assert run_through_timers(start(desk.pay)).state == "failed"
    desk.transfer.retry = Retry()
    for body in (lambda run: desk.pay(run), lambda run: [desk.pay(run), run.sleep(60)]):
        task = run(begin(body))
        actions.cancel(THE_SERVER, task.pk)
        assert run(task).state == "cancelled"
    assert (len(desk.paid), pay(desk, 90)) == (3, "denied")


def test_a_call_that_is_held_by_the_switch_uses_nothing(cast, desk):
    limit("calls: 5, per: day")
    kill_switch.trip(cast.operator, "drill")
    assert (pay(desk, 1), Use.objects.count()) == ("kill_switch", 0)


def test_those_that_wait_are_woken_in_order_and_only_as_many_as_fit():
    limit("tool: '*', calls: 2, per: minute, over: wait")
    desk = Desk(effect="read")
    assert [pay(desk, 1, to=to) for to in "abcde"] == ["completed"] * 2 + ["limit"] * 3
    assert run_all() is None
    advance(60)
    for _ in range(2):
        held_tasks.wake_held_tasks()
    assert Task.objects.exclude(wake_at=None).count() == 2
    run_all()
    assert sorted(desk.paid) == list("abcd")
    set_policy("{}")
    run_all()
    assert desk.paid[-1] == "e"


def test_calls_at_once():
    limit("concurrent: 1")
    pause = Pause()
    desk = Desk(pause, category="internal")
    worker, second = pause.holding(start(desk.pay)), start(desk.pay)
    assert (run(second).waiting_for, nudge(second).waiting_for) == ("limit", "limit")
    pause.end()
    worker.result()
    assert run(second).state == "completed"


def test_a_read_is_kept_only_while_a_limit_counts_it(desk):
    read = tool(name="read", effect="read")(lambda: None)
    run(start_calling(read))
    assert not Use.objects.exists()
    limit("calls: 9, per: 2d")
    run(start(desk.pay))
    run(begin(lambda run: read()))
    for left in (["read", "transfer"], ["transfer"]):
        advance(DAY + 1)
        clock.prune()
        assert sorted(Use.objects.values_list("tool", flat=True)) == left


def test_small_newcomers_do_not_overtake_a_large_call_that_waits(desk):
    limit("amount: 100 USD, per: hour, over: wait")
    assert [pay(desk, n, to=str(n)) for n in (10, 95, 11)] == ["completed", "limit", "limit"]
    advance(3600)
    run_all()
    assert desk.paid == ["10", "95"]
    limit("tool: another, amount: 100 USD, per: hour, over: wait")
    run_all()
    assert desk.paid[-1] == "11"


def test_naming_other_users_does_not_get_round_a_limit_by_user(cast, desk):
    limit("calls: 1, per: hour, by: user, over: deny")
    ends = [pay(desk, 1, by=cast.agent, on_behalf_of=name) for name in ("maker", "auditor")]
    assert ends == ["completed", "denied"]


def test_a_call_that_timed_out_keeps_its_place_among_calls_at_once_while_it_runs():
    limit("concurrent: 1")
    pause = Pause()
    desk = Desk(pause, category="internal", timeout=1)
    first = run_to_timeout(start(desk.pay))
    advance(1)
    second = run(start(desk.pay))
    assert second.waiting_for == "limit"
    pause.end()
    until(lambda: first.steps.get().late_success())
    assert run(second).state == "completed"
