"""Running a task that waits for code again, on the new code."""

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command

from agentops import Retry, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.sdk import registry
from agentops.tasks import actions, sent_events
from agentops.tasks.models import Line, Task
from agentops.tasks.rerun import rerun, rerun_waiting_for_code
from approvals.models import Approval
from tests.batches.payables import Payables, lines_of
from tests.deploys.fleet import deploy
from tests.driving import (
    Desk,
    Shop,
    decide,
    fresh,
    nudge,
    pending,
    raising,
    run,
    run_all,
    start,
    summaries,
    usd,
)


@pytest.fixture
def shop(db):
    return Shop()


@pytest.fixture
def strand(shop, desk):
    """Gives tasks that have bought something, and whose payment the code now makes differently."""

    def paying(amount):
        return lambda run: [shop.buy("a"), desk.transfer("acme", usd(amount))]

    def stranded(count=1):
        tasks = [run(start(deploy(paying(900)))) for _ in range(count)]
        deploy(paying(90))
        return [nudge(task) for task in tasks]

    return stranded


def test_it_keeps_finished_effects_and_asks_for_the_new_call(strand, shop, desk, cast):
    (old,) = strand()
    new = run_all(rerun(cast.operator, old.pk, "the fix"))
    assert pending(new).args["amount"]["amount"] == "90"
    assert cast.operator.user.pk in pending(new).makers
    decide(cast.reviewer, new)
    assert run(new).result == ["receipt for a", "receipt-1"]
    assert shop.log == ["a"]

    old = fresh(old)
    assert old.state == "cancelled"
    assert old.error.startswith(f"Run again as {new.pk}")
    assert summaries(old, "done") == []
    assert old.report["next"] == [f"See {new}, which has taken over what was done."]


def test_an_approval_of_the_old_call_is_not_inherited(shop, desk, cast):
    old = run(start(deploy(lambda run: [shop.buy("a"), desk.pay(run)])))
    decide(cast.reviewer, old)
    # The payment is the same. Only what comes before it is new.
    deploy(lambda run: [shop.buy("a"), run.now(), desk.pay(run)])
    new = run_all(rerun(THE_SERVER, run(old).pk))
    assert (new.waiting_for, desk.paid) == ("approval", [])


def test_a_kept_effect_is_undone_once_and_only_by_the_new_task(strand, shop):
    (old,) = strand()
    new = rerun(THE_SERVER, old.pk)
    with pytest.raises(Conflict, match="Nothing was stopped"):
        actions.cancel(THE_SERVER, old.pk)
    actions.cancel(THE_SERVER, new.pk)
    run_all()
    assert shop.log == ["a", "-a"]


def test_it_is_done_only_once(strand):
    (old,) = strand()
    rerun(THE_SERVER, old.pk)
    with pytest.raises(Conflict, match="run again already"):
        rerun(THE_SERVER, old.pk)


def test_the_old_task_pays_nothing_if_its_code_comes_back_meanwhile(desk, cast):
    old = run(start(deploy(lambda run: desk.pay(run, "wrong"))))
    decide(cast.reviewer, old)
    deploy(lambda run: desk.pay(run, "right"))
    assert run(old).waiting_for == "code"

    def old_code(run):
        rerun(THE_SERVER, old.pk)
        return desk.pay(run, "wrong")

    deploy(old_code)
    assert (nudge(old).state, desk.paid) == ("cancelled", [])


def test_it_is_refused_if_an_effect_came_at_or_after_the_difference(shop, desk):
    task = run(start(deploy(lambda run: [shop.buy("a"), desk.pay(run)])))
    deploy(lambda run: [shop.buy("b"), desk.pay(run)])
    with pytest.raises(Conflict, match=r"step 1 \(buy\) has been done"):
        rerun(THE_SERVER, nudge(task).pk)


def test_it_is_refused_if_the_call_that_differs_may_have_happened(db):
    desk = Desk(raising(TimeoutError()), category="internal", retry=Retry(attempts=1))
    task = run(start(deploy(lambda run: desk.pay(run, "a"))))
    assert task.steps.get().in_doubt
    deploy(lambda run: desk.pay(run, "b"))
    with pytest.raises(Conflict, match="may have been done"):
        rerun(THE_SERVER, nudge(task).pk)


def test_it_is_refused_if_the_new_task_would_stop_at_the_same_place(desk):
    task = run(start(deploy(lambda run: desk.pay(run))))
    del registry.workflows["flow"]
    with pytest.raises(Conflict, match="No step of it differs"):
        rerun(THE_SERVER, nudge(task).pk)


def test_it_is_refused_in_the_middle_of_a_deploy(strand, fleet):
    (task,) = strand()
    fleet.start("old", flow=lambda run: 1)
    fleet.start("new", flow=lambda run: 2)
    with pytest.raises(Conflict, match="Finish the deploy first"):
        rerun(THE_SERVER, task.pk)


def test_the_old_calls_reservation_is_no_reason_for_review(cast):
    desk = Desk(unique="to")
    old = run(start(deploy(lambda run: desk.pay(run, "acme", usd(900)))))
    reasons = pending(old).reasons
    deploy(lambda run: desk.pay(run, "acme", usd(90)))
    new = run(rerun(THE_SERVER, nudge(old).pk))
    assert pending(new).reasons == reasons


def test_an_event_that_a_dropped_step_took_is_delivered_again(desk):
    def flow(run):
        return [run.wait_for("ready"), run.wait_for("ready"), run.sleep(60)]

    old = run(start(deploy(flow)))
    for payload in (1, 2):
        sent_events.send(THE_SERVER, old.pk, "ready", payload)
    run(old)
    deploy(lambda run: [run.wait_for("ready"), run.note("new"), run.wait_for("ready")])
    assert run_all(rerun(THE_SERVER, nudge(old).pk)).result == [1, None, 2]


def test_a_parent_joins_the_rerun_of_its_child(strand, desk, cast):
    deploy(lambda run: desk.pay(run, "wrong"))
    parent = run_all(start(workflow(name="parent")(lambda run: run.join([run.spawn("flow")]))))
    deploy(lambda run: desk.pay(run, "right"))
    child = run_all(rerun(THE_SERVER, nudge(parent.children.get()).pk))
    assert fresh(parent).waiting_for == "children"
    decide(cast.reviewer, child)
    parent = run_all(parent)
    assert (parent.result, parent.degraded) == (["receipt-1"], [])
    assert summaries(parent, "done") == ["Pay 90 USD to right"]


def test_a_running_child_goes_to_the_rerun_of_its_parent(desk, cast):
    old = run_all(start(deploy(lambda run: [run.spawn(desk.pay), run.sleep(60)])))
    deploy(lambda run: run.join([run.spawn(desk.pay)]))
    new = run_all(rerun(THE_SERVER, nudge(old).pk))
    decide(cast.reviewer, new.children.get())
    assert (run_all(new).result, desk.paid) == (["receipt-1"], ["acme"])


def test_it_is_refused_if_a_child_was_started_after_the_difference(desk):
    old = run_all(start(deploy(lambda run: run.join([run.spawn(desk.pay)]))))
    deploy(lambda run: run.join([run.spawn(desk.pay, {"to": "other"})]))
    with pytest.raises(Conflict, match="has started other tasks"):
        rerun(THE_SERVER, nudge(old).pk)


def test_a_batch_that_has_sent_nothing_is_made_anew_and_repeats_no_line(cast):
    payables = Payables()
    old = payables.start(lines_of(5, 20))
    payables.lines = lines_of(5, 2)
    payables.task = rerun(THE_SERVER, nudge(old).pk)
    # The new batch is made before the old one is closed.
    run_task(payables.task.pk)
    assert payables.line(1).flags == ["new_payee"]
    payables.decide(cast.reviewer)
    assert payables.total == 7
    assert set(Line.objects.filter(batch__task=old).values_list("status", flat=True)) == {"dropped"}


def test_a_batch_that_has_sent_a_line_is_refused(cast):
    payables = Payables()
    old = payables.start(lines_of(10, 20), at_once=1)
    payables.decide_only(cast.reviewer)
    run_task(old.pk)
    payables.lines = lines_of(1, 2)
    with pytest.raises(Conflict, match="has started other tasks"):
        rerun(THE_SERVER, nudge(old).pk)


def test_all_of_them_up_to_a_limit(strand, cast):
    strand(3)
    with pytest.raises(PermissionDenied):
        rerun_waiting_for_code(cast.reviewer)
    with pytest.raises(ValidationError, match="Did you mean 'flow'"):
        rerun_waiting_for_code(cast.operator, "flwo")
    first = rerun_waiting_for_code(cast.operator, "flow", limit=2)
    assert (len(first.started), first.remaining) == (2, 1)
    second = rerun_waiting_for_code(cast.operator, "flow", limit=2)
    assert (len(second.started), second.refused, second.remaining) == (1, {}, 0)


def test_the_command_names_those_that_it_leaves(strand, desk, capsys):
    strand(2)
    gone = run(start(desk.pay))
    del registry.workflows["pay"]
    nudge(gone)
    call_command("task", "rerun", "--waiting-for", "code", "--workflow", "flow")
    assert capsys.readouterr().out.endswith("Run again: 2.\n")
    with pytest.raises(CommandError, match="only 0 of 1"):
        call_command("task", "rerun", "--waiting-for", "code")
    assert f"{gone} is left as it is. No step" in capsys.readouterr().out


def test_the_console_lists_them_first_and_changes_nothing_until_it_is_confirmed(strand, cast, web):
    tasks = strand(2)
    operator = web.operator
    assert "Run all again" in operator.get("/tasks/?waiting_for=code").text
    assert "Run all again" not in web.reviewer.get("/tasks/?waiting_for=code").text
    assert "Run 2 tasks again?" in operator.get("/tasks/rerun/?waiting_for=code").text
    assert "before step 2" in operator.get(f"/tasks/{tasks[0].pk}/").text
    assert Task.objects.count() == 2
    form = {"action": "rerun", "confirmed": "yes", "task": [task.pk for task in tasks]}
    assert "Run again: 2 of 2." in operator.post("/tasks/act/", form, follow=True).text


def test_a_test_can_deploy_and_rerun(engine, desk):
    flow = deploy(lambda run: desk.pay(run, "wrong"))
    task = engine.run(flow)
    engine.deploy(flow, lambda run: desk.pay(run, "right"))
    assert task.waiting_for == "code"
    assert Approval.objects.get().status == "withdrawn"
    task.rerun().approve()
    assert desk.paid == ["right"]


def test_a_cancel_of_the_old_id_does_not_pass_for_a_stop(strand):
    (old,) = strand()
    new = run_all(rerun(THE_SERVER, old.pk))
    for undo in (True, False):
        with pytest.raises(Conflict, match=f"goes on as {new.pk}"):
            actions.cancel(THE_SERVER, old.pk, undo=undo)


def test_it_is_refused_if_an_operator_has_done_the_call_by_hand(cast):
    shop = Shop()

    def buying(item):
        def flow(run):
            with run.escalating():
                return shop.buy(item)

        return flow

    task = run(start(deploy(buying("unsold"))))
    deploy(buying("other"))
    decide(cast.operator, task, "supply", results=["by hand"])
    with pytest.raises(Conflict, match="has been done"):
        rerun(THE_SERVER, run(task).pk)


def test_it_is_refused_if_it_would_forget_a_commit(shop, desk):
    task = run(start(deploy(lambda run: [shop.buy("a"), run.now(), run.commit(), desk.pay(run)])))
    deploy(lambda run: [shop.buy("a"), run.note("new"), run.commit(), desk.pay(run)])
    with pytest.raises(Conflict, match="made its effects final"):
        rerun(THE_SERVER, nudge(task).pk)


def test_a_taken_event_survives_two_reruns(desk):
    task = run(start(deploy(lambda run: [run.wait_for("ready"), desk.pay(run, "a")])))
    sent_events.send(THE_SERVER, task.pk, "ready", 7)
    run(task)
    deploy(lambda run: [run.wait_for("ready"), desk.pay(run, "b")])
    task = run_all(rerun(THE_SERVER, nudge(task).pk))
    deploy(lambda run: [run.note("new"), run.wait_for("ready")])
    assert run_all(rerun(THE_SERVER, nudge(task).pk)).result == [None, 7]


def test_whoever_edited_an_earlier_call_alone_is_still_a_maker(desk, cast):
    @tool
    def choose(payee: str) -> str:
        return payee

    task = run(start(deploy(lambda run: desk.pay(run, choose("acme"), usd(900)))))
    decide(cast.reviewer, task, "edit", args={"payee": "theirs"})
    decide(cast.reviewer, run(task))
    run(task)
    deploy(lambda run: desk.pay(run, choose("acme"), usd(90)))
    new = run_all(rerun(THE_SERVER, nudge(task).pk))
    assert cast.reviewer.user.pk in pending(new).makers


def test_the_verdict_of_an_old_worker_that_is_alone_starts_no_rerun(fleet, desk):
    fleet.start("old", flow=lambda run: desk.pay(run, "wrong"))
    fleet.start("new", flow=lambda run: desk.pay(run, "right"))
    task = run(start(registry.workflows["flow"]))
    fleet.stop("new")
    fleet.become("old")
    with pytest.raises(Conflict, match="Finish the deploy first"):
        rerun(THE_SERVER, nudge(task).pk)
