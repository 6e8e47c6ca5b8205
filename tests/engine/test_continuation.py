"""`run.continue_as_new`: the hand-over, and what reaches the tasks of a chain."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from agentops import InvalidArguments, Permanent, Run, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import comparison, completion
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.tasks import actions, pruning, schedules, sent_events
from agentops.tasks.models import Step, Task
from agentops.tasks.rerun import Changes, rerun
from agentops.tasks.submit import submit
from audit.models import Event
from audit.now import now
from tests.driving import (
    PAST_THE_LEASE,
    Pause,
    Shop,
    advance,
    begin,
    event_names,
    fresh,
    in_thread,
    nudge,
    raising,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start,
    summaries,
    until_blocked,
)
from tests.engine.chains import in_two_tasks, latest, mailbox, send

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


@pytest.fixture
def before_commit(monkeypatch):
    """Holds the first task that completes, inside its transaction."""
    pause, save = Pause(), completion.save_as_final
    monkeypatch.setattr(completion, "save_as_final", lambda *args: [save(*args), pause()])
    yield pause
    pause.end()


# The hand-over


def test_each_task_has_a_whole_budget_and_the_state_keeps_its_type():
    @workflow(max_steps=2, summary="Count from {total}")
    def count(run: Run, total: Decimal = Decimal("0.00")) -> Decimal:
        run.now(), run.now()
        if total < 3:
            run.continue_as_new(total=total + 1)
        return total

    first = run_all(start(count))
    assert (first.state, first.result) == ("completed", None)
    assert first.continued_as.continues == first
    last = latest(first)
    assert (last.chain, last.chain_number) == (first.pk, 4)
    assert (last.title, last.result) == ("Count from 3.00", "3.00")


def test_it_keeps_its_people_team_priority_and_metadata(cast):
    flow = in_two_tasks(retention="interaction")
    options = {"on_behalf_of": "reviewer", "priority": 5, "metadata": {"order": 7}}
    first = submit(cast.agent, flow.name, {}, **options)
    Task.objects.update(team="north")
    second = run(first).continued_as
    assert (second.submitted_by, second.on_behalf_of) == (cast.agent.user, cast.reviewer.user)
    assert second.makers == first.makers
    assert (second.team, second.priority) == ("north", 5)
    assert (second.metadata, second.retention) == ({"order": 7}, "interaction")


def test_a_crash_before_the_commit_leaves_nothing_and_the_takeover_starts_one(monkeypatch):
    crash, save = raising(OperationalError("the connection is lost")), completion.save_as_final
    monkeypatch.setattr(completion, "save_as_final", lambda *args: [save(*args), crash()])
    task = start(mailbox())
    send(task, "a", "b")
    run_task(task.pk)
    assert Task.objects.count() == 1
    assert task.deliveries.count() == 2
    advance(PAST_THE_LEASE)
    run(task)
    assert Task.objects.count() == 2
    assert event_names(task).count("task.continued") == 1


def test_a_worker_that_was_taken_over_starts_no_second_one():
    pause = Pause()
    task = start(in_two_tasks(lambda run: pause()))
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).continued_as
    pause.end()
    frozen.result(60)
    assert Task.objects.count() == 2


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_nothing_runs_after_it_whatever_is_caught(caught):
    shop = Shop()

    @workflow
    def flow(run: Run, is_second: bool = False):
        try:
            if not is_second:
                run.continue_as_new(is_second=True)
        except caught:
            shop.buy("caught")
            run.continue_as_new(is_second=True)

    assert latest(run_all(start(flow))).state == "completed"
    assert (shop.log, Task.objects.count()) == ([], 2)


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"cuont": 1}, "Did you mean 'count'?"),
        ({"count": "many"}, "argument 'count'"),
        ({}, "'count' is missing"),
    ],
)
def test_input_that_does_not_fit_fails_the_old_task(input, cause):
    @workflow
    def flow(run: Run, count: int):
        run.continue_as_new(**input)

    task = run_all(start(flow, count=0))
    assert task.state == "failed"
    assert cause in task.error
    assert Task.objects.count() == 1


def test_after_an_effect_such_input_waits_for_mended_code(engine):
    shop = Shop()
    flow = workflow(name="flow")(lambda run, n=0: [shop.buy("a"), run.continue_as_new(m=1)])
    task = run(start(flow))
    assert (task.waiting_for, shop.log) == ("code", ["a"])
    engine.deploy(flow, lambda run, n=0: n or [shop.buy("a"), run.continue_as_new(n=1)])
    assert (latest(task).result, shop.log) == (1, ["a"])


def test_the_workflow_can_catch_such_input():
    def body(run):
        try:
            run.continue_as_new(unknown=1)
        except InvalidArguments:
            return "caught"

    assert run(begin(body)).result == "caught"


def test_the_old_task_keeps_its_shortfalls():
    first = run_all(start(in_two_tasks(lambda run: run.degrade("stale"), lambda run: None)))
    assert (first.degraded, first.continued_as.degraded) == (["stale"], [])


# Events, pauses and cancels


def test_events_move_on_in_order_and_the_first_id_reaches_the_latest_task():
    task = start(mailbox())
    send(task, "a", "b", "c")
    run_all()
    send(task, "d", None)
    assert latest(run_all(task)).result == ["a", "b", "c", "d"]
    with pytest.raises(Conflict, match="has ended"):
        send(task, "e")


def test_the_key_of_the_submission_gives_an_id_that_works(cast):
    flow = mailbox()
    first = submit(cast.agent, flow.name, {}, idempotency_key="box")
    send(first, "a")
    run_all()
    again = submit(cast.agent, flow.name, {}, idempotency_key="box")
    sent_events.send(cast.agent, again.pk, "letter", None)
    assert latest(run_all(first)).result == ["a"]


def test_an_event_that_is_sent_again_is_taken_once_in_the_whole_chain():
    task = start(mailbox())
    send(task, "a")
    send(task, "b", idempotency_key="one")
    send(task, "c")
    run_all()
    send(task, "b", idempotency_key="one")
    send(latest(task), "b", idempotency_key="one")
    with pytest.raises(ValidationError, match="different event"):
        send(task, "other", idempotency_key="one")
    send(task, None)
    assert latest(run_all(task)).result == ["a", "b", "c"]


def test_an_event_that_comes_during_the_hand_over_is_not_lost(before_commit):
    task = start(mailbox())
    send(task, "a")
    worker = before_commit.holding(task)
    sender = in_thread(send, task, "b", None)
    until_blocked()
    before_commit.end()
    worker.result(60), sender.result(60)
    assert latest(run_all(task)).result == ["a", "b"]


def test_reaching_the_latest_task_costs_no_more_in_a_longer_chain():
    task, costs = start(mailbox()), []
    for letters in ("ab", "cdefgh"):
        send(task, *letters)
        run_all()
        with CaptureQueriesContext(connection) as queries:
            send(task, "x", idempotency_key=letters)
        costs.append(len(queries))
    assert costs[0] == costs[1]


@pytest.mark.parametrize(
    ("act", "outcome"), [(actions.cancel, "cancelled"), (actions.pause, "waiting")]
)
def test_a_pause_or_cancel_that_comes_first_keeps_it_from_continuing(act, outcome):
    pause = Pause()
    task = start(in_two_tasks(lambda run: pause()))
    worker = pause.holding(task)
    act(THE_SERVER, task.pk)
    pause.end()
    worker.result(60)
    assert run_all(task).state == outcome
    assert Task.objects.count() == 1


@pytest.mark.parametrize(
    ("act", "outcome"), [(actions.cancel, "cancelled"), (actions.pause, "waiting")]
)
def test_one_that_comes_during_the_hand_over_stops_the_new_task(before_commit, act, outcome):
    shop = Shop()
    task = start(in_two_tasks(second=lambda run: shop.buy("a")))
    worker = before_commit.holding(task)
    operator = in_thread(act, THE_SERVER, task.pk)
    until_blocked()
    before_commit.end()
    worker.result(60)
    assert operator.result(60) == latest(task)
    assert (run_all(task).continued_as.state, shop.log) == (outcome, [])


def test_an_old_id_gives_no_more_authority_than_the_new_one(cast):
    task = run_all(start(in_two_tasks(), cast.agent))
    with pytest.raises(PermissionDenied):
        actions.cancel(cast.reviewer, task.pk)
    actions.pause(cast.operator, task.pk)
    with pytest.raises(PermissionDenied):
        actions.cancel(cast.agent, task.pk)
    actions.resume(cast.operator, task.pk)
    actions.cancel(cast.agent, task.pk)
    assert latest(run_all(task)).state == "cancelled"


# Undoing and children


def test_the_new_task_undoes_only_its_own_effects():
    shop = Shop()
    flow = in_two_tasks(lambda run: shop.buy("a"), lambda run: [shop.buy("b"), shop.buy("unsold")])
    last = latest(run_all(start(flow)))
    assert (last.state, shop.log) == ("rolled_back", ["a", "b", "-b"])
    assert last.report["next"] == ["It continues earlier tasks. What they did remains in effect."]


def with_children(shop, second):
    """Its first task starts a child that ends, and one that stays open."""
    slow = workflow(name="slow")(lambda run: [shop.buy("slow"), run.wait_for("go")])

    def first(run):
        run.spawn(slow)
        run.join([run.spawn(shop.shop, {"items": "quick"})])

    return run_all(start(in_two_tasks(first, second)))


def test_a_cancel_reaches_the_children_that_were_still_open():
    shop = Shop()
    task = with_children(shop, lambda run: run.wait_for("go"))
    assert task.children.get().workflow == "shop"
    child = task.continued_as.children.get()
    actions.pause(THE_SERVER, task.pk)
    assert fresh(child).pause
    actions.cancel(THE_SERVER, task.pk)
    assert run_all(child).state == "cancelled"
    assert shop.log == ["slow", "quick", "-slow"]
    assert summaries(latest(task), "undone") == ["Buy slow"]


def test_a_rollback_leaves_them_alone():
    shop = Shop()
    last = latest(with_children(shop, lambda run: [shop.buy("b"), shop.buy("unsold")]))
    assert last.children.get().waiting_for == "event"
    assert shop.log == ["slow", "quick", "b", "-b"]


def test_a_cancel_reaches_the_open_child_of_a_child_that_has_ended():
    slow = workflow(name="slow")(lambda run: run.wait_for("go"))
    middle = workflow(name="middle")(lambda run: run.spawn(slow).id)
    task = run_all(start(in_two_tasks(lambda run: run.join([run.spawn(middle)]))))
    actions.cancel(THE_SERVER, task.pk)
    run_all()
    assert Task.objects.get(workflow="slow").state == "cancelled"


def test_a_join_waits_for_the_end_of_a_childs_chain():
    flow = mailbox()
    parent = run_all(begin(lambda run: run.join([run.spawn(flow)])))
    child = parent.children.get()
    send(child, "a", "b")
    assert run_all(parent).waiting_for == "children"
    send(child, None)
    assert run_all(parent).result == [["a", "b"]]


def test_the_timeout_of_a_join_cancels_the_latest_task():
    flow = in_two_tasks(name="child")
    parent = run_through_timers(begin(lambda run: run.join([run.spawn(flow)], timeout=60)))
    assert parent.state == "failed"
    assert parent.children.get(chain_number=2).state == "cancelled"


def test_a_parents_rollback_undoes_only_the_last_task_of_a_childs_chain():
    shop = Shop()
    flow = in_two_tasks(lambda run: shop.buy("a"), lambda run: shop.buy("b"), name="child")
    parent = run_all(begin(lambda run: [run.join([run.spawn(flow)]), shop.buy("unsold")]))
    assert shop.log == ["a", "b", "-b"]
    assert summaries(parent, "done") == ["Buy a"]


def test_a_parents_cancel_during_the_hand_over_stops_the_new_child(before_commit):
    flow = in_two_tasks(name="child")
    parent = run(begin(lambda run: run.join([run.spawn(flow)])))
    worker = before_commit.holding(child := parent.children.get())
    operator = in_thread(actions.cancel, THE_SERVER, parent.pk)
    until_blocked()
    before_commit.end()
    worker.result(60), operator.result(60)
    assert latest(run_all(child)).state == "cancelled"


def test_a_chain_that_outlives_its_parent_is_pruned_and_stays_under_its_rules():
    set_policy("rules: [{name: none, match: {workflow: flow, tool: buy}, then: deny}]")
    shop = Shop()
    flow = in_two_tasks(
        lambda run: run.now().year,
        lambda run: [run.wait_for("go"), shop.buy("a")],
        name="child",
    )
    parent = run_all(begin(lambda run: run.spawn(flow).id))
    child = parent.children.get()
    advance(8 * DAY)
    pruning.prune()
    assert not child.steps.exists()
    sent_events.send(THE_SERVER, child.pk, "go", None)
    assert "Denied" in latest(run_all(child)).error


# Other kinds of task


def test_a_turn_of_a_conversation_is_refused():
    task = run_all(submit(THE_SERVER, in_two_tasks().name, {}, conversation="chat"))
    assert "A turn of a conversation cannot continue as new" in task.error
    assert Task.objects.count() == 1


def test_a_scheduled_chain_is_one_run_of_its_slot():
    def tick(hour):
        advance((datetime(2040, 5, 1, hour, 1, tzinfo=UTC) - now()).total_seconds())
        schedules.fire_due()
        run_all()

    in_two_tasks(second=lambda run: [run.previous, run.wait_for("letter")], schedule="0 * * * *")
    for hour in (10, 11, 12):
        tick(hour)
    assert Event.objects.filter(action="schedule.skipped").count() == 1
    send(Task.objects.get(chain_number=1), "a")
    run_all()
    tick(13)
    send(last := Task.objects.get(finished_at=None), "b")
    assert run_all(last).result == [[None, "a"], "b"]


def test_a_task_that_has_continued_has_dry_runs_and_no_rerun():
    task = run_all(start(in_two_tasks(lambda run: run.note("one"))))
    with pytest.raises(Conflict, match="has continued as"):
        rerun(THE_SERVER, task.pk, changes=Changes(from_step=1))
    dry = run_all(rerun(THE_SERVER, task.pk, changes=Changes(dry_run=True)))
    assert dry.result == {"continue_as_new": {"is_second": True, "kept": None}}
    assert Task.objects.count() == 3


def test_a_rerun_takes_its_place_in_the_chain(cast):
    fail = raising(Permanent("not yet"))
    check = tool(name="check", effect="read")(lambda: fail())

    @workflow
    def flow(run: Run, number: int = 1):
        if number == 2:
            check()
        if number < 3:
            run.continue_as_new(number=number + 1)
        return run.wait_for("letter")

    task = run_all(start(flow))
    second = rerun(cast.operator, task.continued_as_id)
    send(task, "a")
    last = latest(run_all(task))
    assert (last.continues, last.chain_number, last.result) == (second, 3, "a")
    assert cast.operator.user.pk in last.makers


def test_old_tasks_are_pruned_while_the_chain_goes_on():
    task = start(mailbox())
    send(task, "a", "b")
    run_all()
    advance(8 * DAY)
    pruning.prune()
    assert Step.objects.get().task == latest(task)
    send(task, None)
    assert latest(run_all(task)).result == ["a", "b"]


# Deploys


def counting(should_continue):
    def body(run, before=0):
        for count in range(1, 100):
            run.wait_for("letter")
            if should_continue(run, count):
                run.continue_as_new(before=count)

    return workflow(name="flow")(body)


def three_letters_then_deploy(monkeypatch, should_continue):
    monkeypatch.setattr("agentops.sdk.registration.register", lambda all, w: all.update(flow=w))
    task = start(counting(lambda run, count: False))
    send(task, *"abc")
    run(task)
    counting(should_continue)
    return fresh(task)


def test_code_that_continues_before_a_stored_step_differs(monkeypatch):
    task = three_letters_then_deploy(monkeypatch, lambda run, count: count >= 2)
    assert "now ends before step 3" in comparison.compare(task).note
    assert nudge(task).waiting_for == "code"
    assert Task.objects.count() == 1


def test_code_that_first_replays_every_step_does_not(monkeypatch):
    task = three_letters_then_deploy(
        monkeypatch, lambda run, count: count >= 2 and run.upcoming is None
    )
    assert comparison.compare(task) is None
    send(task, "d")
    assert run(task).continued_as.input == {"before": 4}


def test_comparing_a_task_that_is_about_to_continue_starts_nothing():
    task = start(in_two_tasks())
    assert comparison.compare(task) is None
    assert (fresh(task).state, Task.objects.count()) == ("idle", 1)
