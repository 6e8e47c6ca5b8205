import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction

from agentops import Permanent, StepFailed, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.exceptions import Conflict
from agentops.tasks import actions, pruning, sent_events
from agentops.tasks.rerun import rerun
from tests.driving import (
    Desk,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    raising,
    run,
    run_all,
    run_through_timers,
    start,
    summaries,
    until_blocked,
)


@pytest.fixture
def notes(cast):
    return []


@pytest.fixture
def note(notes):
    """An effect that cannot be undone, so that a failure after it leaves the task failed."""
    return tool(name="note", category="internal")(lambda text: notes.append(text) or text)


@pytest.fixture
def failed(cast, note):
    desk = Desk(raising(Permanent("shut")))
    task = run(begin(lambda run: [note(run.task_id), desk.pay(run)], cast.agent))
    decide(cast.reviewer, task)
    return run(task)


def test_it_repeats_no_finished_effect_and_inherits_no_approval(cast, notes, failed):
    new = run(rerun(cast.operator, failed.pk))
    assert (new.rerun_of, new.submitted_by, new.waiting_for) == (
        failed,
        cast.agent.user,
        "approval",
    )
    decide(cast.reviewer, new)
    assert (run(new).result, notes) == ([str(failed.pk), "receipt-2"], [str(failed.pk)])
    assert "Carried over" in run(new).report["done"][0]["note"]


def test_whoever_runs_it_again_cannot_approve_it(cast, failed):
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.maker, run(rerun(cast.maker, failed.pk)))


def test_only_an_operator_may(cast, failed):
    with pytest.raises(PermissionDenied):
        rerun(cast.agent, failed.pk)


def test_two_at_once_make_one_task(cast, failed):
    with transaction.atomic():
        new = rerun(cast.operator, failed.pk)
        second = in_thread(rerun, cast.operator, failed.pk)
        until_blocked()
    with pytest.raises(Conflict, match=f"already, as {new}"):
        second.result()


def test_it_is_refused_after_pruning(cast, failed):
    advance(8 * 86400)
    pruning.prune()
    with pytest.raises(Conflict, match="pruned"):
        rerun(cast.operator, failed.pk)


@pytest.mark.parametrize(
    ("items", "cause"),
    [("a", "is completed"), ("a unsold", "is rolled back"), ("a commit b unsold", "undone")],
)
def test_it_is_refused_unless_the_task_failed_with_nothing_undone(cast, items, cause):
    with pytest.raises(Conflict, match=cause):
        rerun(cast.operator, run(start(Shop().shop, items=items)).pk)


def test_it_is_refused_if_an_effect_followed_the_failure(cast, note):
    shop = Shop()

    def flow(run):
        try:
            shop.buy("unsold")
        finally:
            note("tidied")

    with pytest.raises(Conflict, match=r"After the failure came step 2 \(note\)"):
        rerun(cast.operator, run(begin(flow)).pk)


def test_a_failure_that_was_got_round_is_not_tried_again(cast, note, notes):
    desk = Desk(raising(Permanent(), Permanent()), category="internal")

    def flow(run):
        try:
            desk.pay(run, "first")
        except StepFailed:
            note("instead")
        return desk.pay(run, "second")

    run(rerun(cast.operator, run(begin(flow)).pk))
    assert (desk.paid, notes) == (["first", "second", "second"], ["instead"])


def test_the_second_run_can_undo_what_the_first_did(cast):
    shop, desk = Shop(unique="item"), Desk(raising(Permanent()), category="internal")

    def flow(run):
        shop.buy("a")
        with run.escalating():
            desk.pay(run)
        run.sleep(60)

    task = run(begin(flow))
    decide(cast.operator, task, "fail")
    new = run(rerun(cast.operator, run(task).pk))
    actions.cancel(cast.operator, new.pk)
    assert summaries(run(new), "undone") == ["Buy a"]
    run(start(shop.shop, items="a"))
    assert shop.log == ["a", "-a", "a"]


def test_children_that_failed_run_again_and_the_others_do_not(cast, note, notes):
    desk = Desk(raising(Permanent()), category="internal")
    good = workflow(name="good")(lambda run: note("good"))
    bad = workflow(name="bad")(lambda run: [note("bad"), desk.pay(run)])
    task = run_all(begin(lambda run: run.join([run.spawn(good), run.spawn(bad)], at_least=2)))
    with pytest.raises(Conflict, match="Run that one again"):
        rerun(cast.operator, task.children.get(workflow="bad").pk)
    new = run_all(rerun(cast.operator, task.pk))
    assert (new.result, notes) == (["good", ["bad", "receipt-2"]], ["good", "bad"])
    assert len(summaries(new, "done")) == 3


def test_an_event_for_the_first_run_reaches_the_second(cast):
    task = run(begin(lambda run: run.wait_for("paid", timeout=5)))
    advance(6)
    new = run(rerun(cast.operator, run(task).pk))
    sent_events.send(THE_SERVER, task.pk, "paid", "at last")
    assert run(new).result == "at last"


def test_a_grandchild_that_the_failure_stopped_runs_again(cast, note, notes):
    desk = Desk(raising(Permanent()), category="internal")
    later = workflow(name="later")(lambda run: [run.sleep(600), note("later")])
    child = workflow(name="child")(lambda run: run.spawn(later).id)
    task = run_all(begin(lambda run: [run.join([run.spawn(child)]), desk.pay(run)]))
    new = run_through_timers(rerun(cast.operator, task.pk))
    assert (new.state, notes) == ("completed", ["later"])
    assert fresh(task).report["next"] == [f"See {new}, which has taken over what was done."]


def test_a_child_that_a_join_gave_up_on_runs_again(cast):
    child = workflow(name="child")(lambda run: run.wait_for("go"))
    task = run_through_timers(begin(lambda run: run.join([run.spawn(child)], timeout=60)))
    new = run_all(rerun(cast.operator, task.pk))
    sent_events.send(THE_SERVER, new.children.get(rerun=None).pk, "go", 1)
    assert run_all(new).result == [1]
