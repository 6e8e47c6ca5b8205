from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction

from agentops import workflow
from agentops.accounts.callers import THE_SERVER
from agentops.sdk.cron import Cron
from agentops.tasks import schedules, sent_events
from agentops.tasks.models import Schedule, Task
from agentops.tasks.rerun import rerun
from audit.models import Event
from audit.now import now
from tests.driving import advance, in_thread, run_all, until_blocked

pytestmark = pytest.mark.usefixtures("db")


def tick(moment):
    advance((datetime.fromisoformat(moment).replace(tzinfo=UTC) - now()).total_seconds())
    schedules.fire_due()
    run_all()


def declare(body=lambda run: None, cron="0 * * * *", **options):
    workflow(name="flow", schedule=cron, **options)(body)


def slots():
    return [f"{task.slot:%d %H:%M}" for task in Task.objects.order_by("slot")]


def test_a_new_schedule_waits_for_its_next_slot_which_fires_once():
    declare()
    for moment in ("10:30", "10:59", "11:00", "11:01"):
        tick(f"2040-05-01 {moment}")
    assert slots() == ["01 11:00"]


def test_several_clocks_fire_a_slot_once():
    declare(overlap=True)
    tick("2040-05-01 10:30")
    advance(3600)
    with transaction.atomic():
        Schedule.objects.select_for_update().get()
        clocks = [in_thread(schedules.fire_due) for _ in range(3)]
        until_blocked(3)
    for clock in clocks:
        clock.result()
    assert slots() == ["01 11:00"]


def test_after_downtime_only_the_latest_slot_runs():
    declare()
    tick("2040-05-01 10:30")
    tick("2040-05-03 15:20")
    tick("2040-05-03 15:21")
    assert slots() == ["03 15:00"]


@pytest.mark.parametrize(
    ("start", "cron", "fired"),
    [
        # 02:30 does not exist on the first of these nights, and comes twice on the second.
        ("2040-03-24 23:50", "30 2 * * *", ["25 01:00"]),
        ("2040-10-27 23:50", "30 2 * * *", ["28 00:30"]),
        ("2040-10-27 23:50", "0 * * * *", ["28 00:00", "28 01:00", "28 02:00"]),
    ],
)
def test_across_daylight_saving(start, cron, fired):
    declare(cron=cron, timezone="Europe/Berlin")
    for minutes in range(0, 180, 20):
        tick(str(datetime.fromisoformat(start) + timedelta(minutes=minutes)))
    assert slots() == fired


def test_in_the_hour_that_comes_twice_the_slot_has_passed():
    cron, moment = (
        Cron("flow", "30 2 * * *", "Europe/Berlin"),
        datetime(2040, 10, 28, 1, 10, tzinfo=UTC),
    )
    assert cron.latest(moment) == moment.replace(hour=0, minute=30)
    assert cron.next_after(moment) == moment.replace(day=29, minute=30)


@pytest.mark.parametrize(
    ("overlap", "fired", "skipped"),
    [(False, ["01 11:00", "01 13:00"], 1), (True, ["01 11:00", "01 12:00", "01 13:00"], 0)],
)
def test_an_overlapping_run_is_skipped_by_default(overlap, fired, skipped):
    declare(lambda run: run.sleep(4000), overlap=overlap)
    for moment in ("10:30", "11:00", "12:00", "12:30", "13:00"):
        tick(f"2040-05-01 {moment}")
    assert (slots(), Event.objects.filter(action="schedule.skipped").count()) == (fired, skipped)


def test_slots_during_a_pause_are_not_made_up_for(cast):
    declare()
    tick("2040-05-01 10:30")
    with pytest.raises(PermissionDenied):
        schedules.set_paused(cast.reviewer, "flow", True)
    assert schedules.set_paused(cast.operator, "flow", True).next_at is None
    tick("2040-05-01 12:10")
    schedules.set_paused(cast.operator, "flow", False)
    tick("2040-05-01 12:11")
    tick("2040-05-01 13:00")
    assert slots() == ["01 13:00"]


def test_a_changed_schedule_fires_no_slot_from_before_the_change():
    declare(cron="0 20 * * *")
    tick("2040-05-01 06:00")
    declare(cron="0 7 * * *")
    tick("2040-05-01 10:00")
    tick("2040-05-02 07:00")
    assert slots() == ["02 07:00"]


def test_a_run_sees_the_result_of_the_last_that_completed():
    divisors = [1, 0, 1]
    declare(lambda run: (run.previous or 0) + 1 // divisors.pop(0))
    for moment in ("10:30", "11:00", "12:00", "13:00"):
        tick(f"2040-05-01 {moment}")
    assert [task.result for task in Task.objects.order_by("slot")] == [1, None, 2]


def test_a_second_run_stands_for_its_slot():
    declare(lambda run: run.previous or run.wait_for("go", timeout=7200), timezone=ZoneInfo("UTC"))
    for moment in ("10:30", "11:00", "13:00:01"):
        tick(f"2040-05-01 {moment}")
    second = rerun(THE_SERVER, Task.objects.get().pk)
    tick("2040-05-01 14:00")
    sent_events.send(THE_SERVER, second.pk, "go", "cursor")
    run_all()
    tick("2040-05-01 15:00")
    assert slots() == ["01 11:00", "01 11:00", "01 15:00"]
    assert Task.objects.latest("slot").result == "cursor"
