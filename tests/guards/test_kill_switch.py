import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection, transaction

from agentops import Retry, Transient, tool, workflow
from agentops.engine.due_tasks import send_due
from agentops.engine.worker import run_task
from agentops.exceptions import Conflict
from agentops.guards import change_requests, kill_switch
from agentops.tasks.models import Attempt, Task, lock_task
from agentops.tasks.schedules import fire_due
from audit.models import Event
from tests.driving import (
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    in_thread,
    raising,
    run,
    start,
    start_calling,
    until_blocked,
)


def test_queued_approved_retrying_scheduled_and_child_work_is_held_and_resumes_once(cast):
    desk = Desk(raising(Transient()), retry=Retry(delay=5))
    retrying = run(start(desk.pay, to="retrying"))
    decide(cast.reviewer, retrying)
    run(retrying)
    approved = run(start(desk.pay, to="approved"))
    decide(cast.reviewer, approved)
    queued = start_calling(tool(name="look", effect="read")(lambda: None))
    shop = Shop()
    child = run(begin(lambda run: run.spawn(shop.shop, {"items": "child"}).id)).children.get()
    workflow(name="timed", schedule="* * * * *")(lambda run: shop.buy("scheduled"))
    fire_due()

    kill_switch.trip(cast.operator, "drill")
    advance(60)
    fire_due()
    tasks = [retrying, approved, queued, child, Task.objects.get(workflow="timed")]
    assert [run(task).waiting_for for task in tasks] == ["kill_switch"] * 5
    send_due()
    assert [run(task).waiting_for for task in tasks] == ["kill_switch"] * 5
    assert Attempt.objects.count() == 1

    kill_switch.release(cast.operator.actor, "over")
    send_due()
    assert [run(task).state for task in tasks] == ["completed"] * 5
    assert desk.paid == ["retrying", "retrying", "approved"]
    assert shop.log == ["child", "scheduled"]


def test_a_trip_reports_the_attempt_in_flight_which_ends_and_is_the_last(cast):
    pause = Pause()
    desk = Desk(pause, category="internal")
    task = start(workflow(name="twice")(lambda run: [desk.pay(run), desk.pay(run)]))
    worker = pause.holding(task)
    (attempt,) = kill_switch.trip(cast.operator, "drill")
    pause.end()
    worker.result()
    assert attempt.step.task_id == task.pk
    assert (run(task).waiting_for, task.steps.get().status) == ("kill_switch", "succeeded")


def test_an_admission_that_waited_for_a_trip_sees_it(cast):
    desk = Desk(category="internal")
    task = start(desk.pay)
    with transaction.atomic():
        assert kill_switch.trip(cast.operator, "drill") == []
        worker = in_thread(run_task, task.pk)
        until_blocked()
    worker.result()
    assert (run(task).waiting_for, desk.paid) == ("kill_switch", [])


def test_a_trip_does_not_wait_for_an_admission_whose_task_is_locked(cast):
    """An agent can keep its own task locked, by sending it large events."""
    before, desk = Pause(), Desk(category="internal")
    task = start(workflow(name="flow")(lambda run: [before(), desk.pay(run)]))
    worker = before.holding(task)
    with transaction.atomic():
        lock_task(task.pk)
        before.end()
        until_blocked()
        assert in_thread(kill_switch.trip, cast.operator, "drill").result(60) == []
    worker.result()
    assert run(task).waiting_for == "kill_switch"
    assert desk.paid == []


def test_a_trip_that_waited_for_an_admission_reports_it(cast):
    before, during = Pause(), Pause()
    desk = Desk(during, category="internal")
    task = start(workflow(name="flow")(lambda run: [before(), desk.pay(run)]))
    worker = before.holding(task)
    with transaction.atomic(), connection.cursor() as cursor:
        # Admission has passed every check by the time that it writes here.
        cursor.execute("LOCK tasks_attempt IN SHARE MODE")
        before.end()
        until_blocked()
        trip = in_thread(kill_switch.trip, cast.operator, "drill")
        until_blocked(2)
    in_flight = trip.result()
    during.end()
    worker.result()
    assert [attempt.step.task_id for attempt in in_flight] == [task.pk]


@pytest.mark.parametrize("who", ["agent", "reviewer", "auditor"])
@pytest.mark.parametrize("act", [kill_switch.trip, change_requests.request_release])
def test_the_switch_takes_an_operator(cast, who, act):
    with pytest.raises(PermissionDenied):
        act(getattr(cast, who), "because")


def test_a_reason_is_needed_and_kept(cast):
    with pytest.raises(ValidationError, match="reason"):
        kill_switch.trip(cast.operator, "  ")
    kill_switch.trip(cast.operator, "drill")
    assert kill_switch.release(cast.maker.actor, "over")
    assert not kill_switch.release(cast.maker.actor, "again")
    events = Event.objects.filter(action__startswith="kill_switch").order_by("id")
    assert [(e.actor, e.body["reason"]) for e in events] == [
        ("operator", "drill"),
        ("maker", "over"),
    ]


def test_a_release_does_not_undo_a_trip_that_its_sender_never_saw(cast):
    kill_switch.trip(cast.operator, "drill")
    seen = kill_switch.current().trip
    kill_switch.trip(cast.maker, "this one is real")
    with pytest.raises(Conflict, match="this one is real"):
        change_requests.request_release(cast.operator, "drill over", trip=seen)
    assert kill_switch.current()
