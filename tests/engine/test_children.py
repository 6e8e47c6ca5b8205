import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction

from agentops import Permanent, Retry, StepFailed, Transient, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine.run_methods import MAX_GENERATIONS
from agentops.engine.worker import run_task
from agentops.tasks import actions
from agentops.tasks.models import Task, lock_task
from agentops.tasks.submit import submit
from approvals.models import Approval
from tests.driving import (
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    nudge,
    pending,
    raising,
    run,
    run_all,
    run_through_timers,
    start,
    summaries,
    until_blocked,
)

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def shop():
    return Shop()


def spawn_each(run, shop, *lists):
    return [run.spawn(shop.shop, {"items": items}) for items in lists]


def children(task):
    return list(task.children.order_by("spawned_at"))


def test_three_results_of_five_is_a_usable_outcome(shop):
    lists = ["a", "unsold", "b", "d unsold", "c"]
    task = run(begin(lambda run: run.join(spawn_each(run, shop, *lists))))
    assert nudge(task).waiting_for == "children"
    task = run_all(task)
    assert task.result == [["receipt for a"], None, ["receipt for b"], None, ["receipt for c"]]
    assert sorted(shop.log) == ["-d", "a", "b", "c", "d"]
    assert ["not for sale" in note for note in task.degraded] == [True, True]
    assert sorted(summaries(task, "done")) == ["Buy a", "Buy b", "Buy c"]


def test_too_few_results_roll_back_parent_and_children_in_reverse(shop):
    def flow(run):
        shop.buy("first")
        run.join(spawn_each(run, shop, "a b"))
        shop.buy("between")
        run.join(spawn_each(run, shop, "c", "unsold"), at_least=2)

    task = run_all(begin(flow))
    done = ["first", "a", "b", "between", "c"]
    assert (task.state, shop.log) == ("rolled_back", done + [f"-{item}" for item in done[::-1]])
    assert "1 of 2 completed, and it needs 2" in task.error
    assert summaries(children(task)[0], "undone") == ["Buy a", "Buy b"]


def test_a_commit_keeps_what_children_did_and_lets_them_go_on(shop):
    sleeper = workflow(name="sleeper")(lambda run: [run.sleep(60), shop.buy("later")])

    def flow(run):
        run.spawn(sleeper)
        run.commit()
        run.join(spawn_each(run, shop, "kept commit lost"))
        shop.buy("unsold")

    task = run_through_timers(begin(flow))
    assert (task.state, shop.log) == ("failed", ["kept", "lost", "-lost", "later"])


def test_effects_that_an_operator_chose_to_keep_are_not_undone_by_the_parent(shop):
    child = workflow(name="child")(lambda run: [shop.buy("a"), run.sleep(60)])
    task = run_all(begin(lambda run: run.join([run.spawn(child)])))
    actions.cancel(THE_SERVER, children(task)[0].pk, undo=False)
    assert (run_all(task).state, shop.log, summaries(task, "done")) == ("failed", ["a"], ["Buy a"])


def test_a_cancel_during_a_childs_first_step_of_three(cast):
    pause, desk = Pause(), Desk()
    shop = Shop(then=lambda _: pause())
    task = run(begin(lambda run: run.join([*spawn_each(run, shop, "a b c"), run.spawn(desk.pay)])))
    busy, asking = children(task)
    run(asking)
    worker = pause.holding(busy)

    actions.cancel(cast.operator, task.pk, "wrong batch")
    assert Approval.objects.get().status == "withdrawn"
    assert (run_all(task).waiting_for, shop.log) == ("children", ["a"])
    pause.end()
    worker.result()
    run_all()
    assert [each.state for each in Task.objects.all()] == ["cancelled"] * 3
    assert (shop.log, busy.steps.get().output) == (["a", "-a"], "receipt for a")


def test_a_grandchild_that_outlives_its_parent_is_stopped_and_undone(shop):
    grandchild = workflow(name="grandchild")(lambda run: [shop.buy("a"), run.sleep(60)])
    child = workflow(name="child")(lambda run: run.spawn(grandchild).id)
    task = run_all(begin(lambda run: [run.join([run.spawn(child)]), run.sleep(60)]))
    actions.cancel(THE_SERVER, task.pk)
    run(task)
    assert (run_all(task).state, shop.log) == ("cancelled", ["a", "-a"])


def test_a_child_that_ends_as_its_parent_parks_still_wakes_it(shop):
    pause = Pause()
    task = begin(lambda run: [spawned := spawn_each(run, shop, "a"), pause(), run.join(spawned)][2])
    parent = pause.holding(task)
    with transaction.atomic():
        lock_task(task.pk)
        pause.end()
        until_blocked()
        child = in_thread(run_task, children(task)[0].pk)
        until_blocked(2)
    parent.result()
    child.result()
    assert run(task).result == [["receipt for a"]]


def test_children_still_open_at_the_timeout_are_cancelled_and_undone(shop):
    slow = workflow(name="slow")(lambda run: [shop.buy("b"), run.sleep(600), shop.buy("c")])
    flow = lambda run: run.join([*spawn_each(run, shop, "a"), run.spawn(slow)], timeout=60)  # noqa: E731
    task = run_all(begin(flow))
    advance(61)
    assert (run_all(task).result, shop.log) == ([["receipt for a"], None], ["a", "b", "-b"])
    assert (summaries(task, "done"), summaries(task, "undone")) == (["Buy a"], ["Buy b"])


def test_a_child_finishes_an_optional_part_when_the_service_is_back():
    desk = Desk(raising(*[Transient()] * 9), category="internal")

    @workflow
    def later(run):
        with run.retrying(Retry(attempts=20, delay=600)):
            desk.pay(run)

    def flow(run):
        with run.optional("pay") as paying:
            desk.pay(run)
        if paying.skipped:
            run.spawn(later)

    task = run_through_timers(begin(flow))
    (child,) = children(task)
    assert (task.state, child.state, len(desk.paid)) == ("completed", "completed", 10)
    assert task.finished_at < child.finished_at
    assert str(child) in task.report["next"][0]


def test_a_child_has_the_makers_metadata_and_priority_of_its_root(cast):
    desk = Desk()
    workflow(name="flow")(lambda run: run.spawn("pay").id)
    given = {"on_behalf_of": "reviewer", "priority": 5, "metadata": {"ticket": 1}}
    (child,) = children(run_all(submit(cast.maker, "flow", {}, **given)))
    assert (child.priority, child.metadata) == (5, {"ticket": 1})
    for maker in (cast.maker, cast.reviewer):
        with pytest.raises(PermissionDenied, match="maker"):
            decide(maker, child)
    assert desk.paid == []


def test_a_workflow_that_spawns_itself_comes_to_an_end():
    @workflow
    def endless(run):
        return run.join([run.spawn(endless)])

    assert "nest 10 deep" in run_all(start(endless)).error
    assert Task.objects.count() == MAX_GENERATIONS


def test_a_spawn_with_bad_input_starts_nothing(shop):
    task = run(begin(lambda run: run.spawn(shop.shop, {"item": "a"})))
    assert ("Did you mean 'items'" in fresh(task).error, children(task)) == (True, [])


def test_a_join_that_runs_out_does_not_let_the_parent_replace_an_unknown_outcome(cast, shop):
    desk = Desk(raising(ConnectionResetError()), category="internal")

    def flow(run):
        try:
            run.join([run.spawn(desk.pay)], timeout=30)
        except StepFailed:
            shop.buy("instead")

    task = run_through_timers(begin(flow))
    (child,) = children(task)
    assert (task.waiting_for, pending(child).kind, shop.log) == ("children", "outcome", [])
    decide(cast.operator, child, "did_not_happen")
    assert (run_all(task).state, shop.log) == ("completed", ["instead"])


def test_a_cancel_leaves_no_child_from_before_a_commit_half_done(shop):
    child = workflow(name="child")(lambda run: [shop.buy("debit"), run.sleep(60)])
    task = run_all(begin(lambda run: [run.spawn(child), run.commit(), run.sleep(60)]))
    actions.cancel(THE_SERVER, task.pk)
    assert (run_all(task).state, shop.log) == ("cancelled", ["debit", "-debit"])


def test_a_cancel_frees_a_child_that_failed_while_it_was_paused():
    def pause_and_fail():
        actions.pause(THE_SERVER, task.pk)
        raise Permanent

    desk = Desk(pause_and_fail, category="internal")
    task = begin(lambda run: run.join([run.spawn(desk.pay)]))
    run_all()
    actions.cancel(THE_SERVER, task.pk)
    assert run_all(task).state == "cancelled"
