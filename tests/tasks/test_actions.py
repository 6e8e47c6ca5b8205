"""Pausing, resuming and cancelling."""

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction

from agentops import Transient, workflow
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.sdk import registry
from agentops.tasks import actions
from approvals.models import Approval
from audit import trail
from audit.actors import SERVER
from tests.driving import (
    AT_ONCE,
    PAST_THE_LEASE,
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    event_names,
    fresh,
    in_thread,
    pending,
    raising,
    run,
    run_all,
    run_through_timers,
    start,
    summaries,
    until_blocked,
)


def test_a_pause_lets_the_attempt_in_flight_end_and_starts_no_other(cast):
    pause = Pause()
    shop = Shop(then=lambda _: pause())
    task = start(shop.shop, items="a b")
    worker = pause.holding(task)
    actions.pause(cast.operator, task.pk, "looking into it")
    pause.end()
    worker.result()
    task = run(task)
    assert (task.waiting_for, shop.log) == ("pause", ["a"])
    assert task.waiting_note == "Paused by operator: looking into it"
    actions.resume(cast.operator, task.pk)
    assert (run(task).state, shop.log) == ("completed", ["a", "b"])


@pytest.mark.parametrize("action", [actions.pause, actions.cancel])
def test_an_admission_that_waits_behind_the_action_is_refused(cast, action):
    pause, shop = Pause(), Shop()
    task = begin(lambda run: [pause(), shop.buy("a")])
    worker = pause.holding(task)
    with transaction.atomic():
        action(cast.operator, task.pk)
        pause.end()
        until_blocked()
    worker.result()
    assert shop.log == []


def test_a_pause_holds_children_and_calls_that_are_approved_meanwhile(cast):
    desk = Desk()
    task = run_all(begin(lambda run: run.join([run.spawn(desk.pay)])))
    actions.pause(cast.operator, task.pk)
    decide(cast.reviewer, task.children.get())
    assert (run_all(task).waiting_for, desk.paid) == ("pause", [])
    actions.resume(cast.operator, task.pk)
    assert run_all(task).result == ["receipt-1"]


def test_a_paused_task_does_not_keep_a_dead_workers_attempt_in_flight(cast):
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    dead = pause.holding(task)
    actions.pause(cast.operator, task.pk)
    advance(PAST_THE_LEASE)
    assert (run(task).waiting_for, task.steps.get().status) == ("pause", "unknown")
    pause.end()
    dead.result()


@pytest.mark.parametrize(("undo", "log"), [(True, ["a", "-a"]), (False, ["a"])])
def test_cancelling_with_and_without_undo(cast, undo, log):
    shop, desk = Shop(), Desk()
    task = run(begin(lambda run: [shop.buy("a"), desk.pay(run)]))
    for _ in range(2):
        actions.cancel(cast.operator, task.pk, "wrong order", undo=undo)
        task = run(task)
    assert (task.state, shop.log) == ("cancelled", log)
    assert task.error == "Cancelled by operator: wrong order"
    assert summaries(task, "done") == ([] if undo else ["Buy a"])
    assert event_names(task).count("task.cancel_requested") == 1


def test_a_cancel_beats_an_approval_that_has_not_run(cast):
    desk = Desk()
    task = run(start(desk.pay))
    decide(cast.reviewer, task)
    actions.cancel(cast.operator, task.pk)
    assert (run(task).state, desk.paid) == ("cancelled", [])


def test_an_approval_that_waits_behind_a_cancel_is_told_so(cast):
    task = run(start(Desk().pay))
    with transaction.atomic():
        actions.cancel(cast.operator, task.pk)
        deciding = in_thread(decide, cast.reviewer, task)
        until_blocked()
    with pytest.raises(Conflict, match="already withdrawn"):
        deciding.result()


@pytest.mark.parametrize("items", ["a", "a commit"])
def test_a_cancel_during_the_last_step_still_ends_cancelled_and_undone(cast, items):
    pause = Pause()
    shop = Shop(then=lambda _: pause())
    task = start(shop.shop, items=items)
    worker = pause.holding(task)
    actions.cancel(cast.operator, task.pk)
    pause.end()
    worker.result()
    assert (run(task).state, shop.log) == ("cancelled", ["a", "-a"])


@pytest.mark.parametrize("effect", ["once", "idempotent"])
@pytest.mark.parametrize(
    ("choice", "results", "log"),
    [("happened", ["receipt for a"], ["a", "-a"]), ("did_not_happen", [], ["a"])],
)
def test_a_cancel_waits_for_an_outcome_in_doubt(cast, effect, choice, results, log):
    shop = Shop(then=raising(TimeoutError()), effect=effect)
    task = run(start(shop.shop, items="a"))
    actions.cancel(cast.operator, task.pk)
    assert (run_through_timers(task).waiting_for, shop.log) == ("outcome", ["a"])
    decide(cast.operator, task, choice, results=results)
    assert (run(task).state, shop.log) == ("cancelled", log)


def test_a_task_is_cancelled_and_undone_without_its_workflow(cast):
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), 1 / 0]))
    del registry.workflows["flow"]
    actions.cancel(cast.operator, task.pk)
    assert (run(task).state, shop.log) == ("cancelled", ["a", "-a"])


def test_a_task_that_has_not_started_or_is_paused_can_be_cancelled(cast):
    task = start(workflow(name="flow")(lambda run: pytest.fail("it ran")))
    actions.pause(cast.operator, task.pk)
    actions.cancel(cast.operator, task.pk)
    run_task(task.pk)
    assert fresh(task).state == "cancelled"


def test_an_operator_can_call_off_a_rollback_that_is_stuck(cast):
    shop = Shop(on_undo=raising(*[Transient()] * 3), retry=AT_ONCE)
    task = run(start(shop.shop, cast.agent, items="a unsold"))
    with pytest.raises(Conflict, match="already ending"):
        actions.pause(cast.operator, task.pk)
    with pytest.raises(PermissionDenied):
        actions.cancel(cast.agent, task.pk, undo=False)
    assert pending(task).kind == "escalation"
    actions.cancel(cast.operator, task.pk, undo=False)
    assert (run(task).state, Approval.objects.get().status) == ("cancelled", "withdrawn")


def test_a_submitter_may_cancel_and_only_operators_do_the_rest(cast):
    task = run(start(Desk().pay, cast.agent))
    for action, who in [
        (actions.pause, cast.agent),
        (actions.resume, cast.reviewer),
        (actions.cancel, cast.reviewer),
    ]:
        with pytest.raises(PermissionDenied):
            action(who, task.pk)
    actions.cancel(cast.agent, task.pk)
    assert run(task).state == "cancelled"


@pytest.mark.parametrize("action", [actions.pause, actions.resume, actions.cancel])
def test_a_final_task_takes_no_action(cast, action):
    with pytest.raises(Conflict, match="it is completed"):
        action(cast.operator, run(begin(lambda run: None)).pk)


def test_a_task_from_a_backup_is_never_called_safe_to_submit_again(cast):
    desk = Desk()
    before = run(start(desk.pay))
    with transaction.atomic():
        trail.append("backup.restored", SERVER, {})
    after = run(start(desk.pay))
    for task in (before, after):
        actions.cancel(cast.operator, task.pk, undo=False)
    (doubted,), (cleared,) = (run(task).report["next"] for task in (before, after))
    assert "may have had effects since" in doubted
    assert "safe to submit again" in cleared
