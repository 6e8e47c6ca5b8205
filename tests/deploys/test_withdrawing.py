"""After a deploy, a request that the new code would not make cannot be approved."""

import pytest

from agentops.accounts.callers import THE_SERVER
from agentops.engine import decisions, deploys
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.sdk import registry
from agentops.tasks import actions
from agentops.tasks.models import Task
from agentops.tasks.wording import Withdrawal
from agentops.web import call_warnings
from approvals.models import Approval
from tests.batches.payables import Payables, lines_of
from tests.driving import decide, fresh, nudge, pending, run, run_all, start, tick, usd


@pytest.fixture
def wrong(desk):
    return lambda run: desk.transfer("acme", usd(900))


@pytest.fixture
def right(desk):
    return lambda run: desk.transfer("acme", usd(90))


def waiting(name="flow"):
    return run(start(registry.workflows[name]))


def test_the_request_is_withdrawn_and_says_why(fleet, wrong, right, cast, web):
    fleet.start("old", flow=wrong)
    task = waiting()
    request = pending(task)
    fleet.replace("old", "new", flow=right)

    assert fresh(task).waiting_for == "code"
    with pytest.raises(Conflict, match=r"already withdrawn\. The workflow's code has changed"):
        decisions.decide(cast.reviewer, request, "approve", digest=request.digest)
    page = web.reviewer.get(f"/approvals/{request.pk}/").text
    assert "no longer gets to this request" in page


def test_a_request_that_the_new_code_also_makes_stays_and_is_checked_once(fleet, right, desk):
    fleet.start("old", flow=right)
    task = waiting()
    digest, fence = pending(task).digest, task.fence
    fleet.replace("old", "new", flow=lambda run: right(run).upper())
    fleet.settle()
    assert pending(task).digest == digest
    assert fresh(task).fence == fence + 1


def test_the_tasks_of_an_unchanged_workflow_are_not_replayed(fleet, wrong, right):
    fleet.start("old", flow=wrong, other=wrong)
    other = waiting("other")
    fleet.replace("old", "new", flow=right, other=wrong)
    assert fresh(other).fence == other.fence


def test_between_deploys_the_clock_reads_only_the_heartbeats(
    fleet, right, django_assert_num_queries
):
    fleet.start("old", flow=right)
    waiting()
    fleet.check()
    with django_assert_num_queries(1):
        fleet.check()


def test_only_a_few_tasks_are_in_the_queue_at_a_time(fleet, wrong, right, monkeypatch):
    monkeypatch.setattr(deploys, "MAX_CHECKS_AT_ONCE", 2)
    fleet.start("old", flow=wrong)
    for _ in range(3):
        waiting()
    fleet.stop("old")
    fleet.start("new", flow=right)
    fleet.check()
    fleet.check()
    assert Task.objects.exclude(sent_at=None).count() == 2
    run_all()
    fleet.settle()
    assert not Approval.objects.filter(status="pending").exists()


def test_nothing_is_withdrawn_while_two_versions_run(fleet, wrong, right):
    fleet.start("old", flow=wrong)
    bad = waiting()
    fleet.start("new", flow=right)
    good = waiting()
    request = pending(good)
    fleet.settle()
    assert nudge(bad).waiting_for == "code"
    fleet.become("old")
    assert nudge(good).waiting_for == "code"
    assert Approval.objects.filter(status="pending").count() == 2

    fleet.stop("old")
    fleet.become("new")
    fleet.settle()
    assert Approval.objects.get(status="pending") == request
    assert fresh(good).waiting_for == "approval"


def test_an_old_worker_that_is_alone_for_a_moment_withdraws_nothing(fleet, wrong, right):
    fleet.start("old", flow=wrong)
    fleet.start("new", flow=right)
    task = waiting()
    fleet.stop("new")
    fleet.become("old")
    fleet.settle()
    assert nudge(task).waiting_for == "code"
    assert pending(task).is_pending


def test_a_call_is_asked_for_again_when_its_code_comes_back(fleet, wrong, right, desk, cast):
    fleet.start("first", flow=right)
    task = waiting()
    first = pending(task)
    fleet.replace("first", "second", flow=wrong)
    fleet.replace("second", "third", flow=right)
    assert pending(task) != first
    decide(cast.reviewer, task)
    assert (run(task).state, desk.paid) == ("completed", ["acme"])


def test_so_is_a_question(fleet, cast):
    def ask(run):
        return run.ask("Which?", options=["a", "b"])

    fleet.start("first", flow=ask)
    task = waiting()
    fleet.replace("first", "second", flow=lambda run: None)
    assert not Approval.objects.filter(status="pending").exists()
    fleet.replace("second", "third", flow=ask)
    decide(cast.reviewer, task, "answer", results=["b"])
    assert run(task).result == "b"


def test_a_worker_that_was_started_without_the_app_withdraws_nothing(fleet, wrong):
    fleet.start("old", flow=wrong)
    task = waiting()
    del registry.workflows["flow"]
    fleet.replace("old", "new")
    assert fresh(task).waiting_for == "approval"
    assert nudge(task).waiting_for == "code"
    assert pending(task).is_pending


def test_a_child_that_its_parent_no_longer_starts_cannot_be_approved(fleet, desk, cast):
    def paying(amount):
        return lambda run: run.join([run.spawn(desk.pay, {"amount": usd(amount)})])

    fleet.start("old", flow=paying(900))
    child = run_all(start(registry.workflows["flow"])).children.get()
    fleet.replace("old", "new", flow=paying(90))
    assert call_warnings.texts_for(pending(child)) == [Withdrawal.ANCESTOR_IS_OUTDATED()]
    with pytest.raises(Conflict, match="no longer starts it"):
        decide(cast.reviewer, child)
    assert decide(cast.reviewer, child, "reject", comment="Wrong.").status == "rejected"


def test_a_batch_with_other_lines_cannot_be_approved(cast, web):
    payables = Payables()
    task = payables.start(lines_of(10, 20))
    payables.lines = lines_of(1, 2)
    nudge(task)
    with pytest.raises(Conflict, match="no longer makes this batch"):
        payables.decide(cast.reviewer)
    assert "no longer makes this batch" in (
        web.reviewer.get(f"/approvals/{payables.approval.pk}/").text
    )

    payables.lines = lines_of(10, 20)
    nudge(task)
    assert payables.decide(cast.reviewer).result == ["succeeded", "succeeded"]


def test_an_approved_batch_starts_no_further_line(cast):
    payables = Payables()
    task = payables.start(lines_of(10, 20))
    payables.decide_only(cast.reviewer)
    payables.lines = lines_of(1, 2)
    run_task(task.pk)
    tick()
    assert (run_all(task).waiting_for, payables.paid) == ("code", [])


def test_a_pause_does_not_make_such_a_batch_approvable(cast):
    payables = Payables()
    task = payables.start(lines_of(10, 20))
    payables.lines = lines_of(1, 2)
    actions.pause(THE_SERVER, nudge(task).pk)
    assert run(task).waiting_for == "pause"
    with pytest.raises(Conflict, match="no longer makes this batch"):
        payables.decide(cast.reviewer)


def test_a_resumed_batch_starts_no_line_before_its_task_has_been_replayed(cast):
    payables = Payables()
    task = payables.start(lines_of(10, 20))
    actions.pause(THE_SERVER, task.pk)
    payables.decide(cast.reviewer)
    payables.lines = lines_of(1, 2)
    actions.resume(THE_SERVER, task.pk)
    tick()
    assert (run_all(task).waiting_for, payables.paid) == ("code", [])


def test_a_passing_error_without_a_deploy_withdraws_nothing(fleet, right):
    errors = []
    fleet.start("only", flow=lambda run: errors.pop()() if errors else right(run))
    task = waiting()
    errors.append(lambda: 1 / 0)
    assert nudge(task).waiting_for == "code"
    assert pending(task).is_pending
