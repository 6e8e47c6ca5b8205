"""A background job that fails or hangs is put aside, reported, and cleared when it recovers."""

import sys
import threading
from types import SimpleNamespace
from typing import Annotated

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection, transaction
from django.test.utils import CaptureQueriesContext
from prometheus_client import generate_latest
from pydantic import AfterValidator

from agentops import workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import approval_expiry, clock
from agentops.engine.due_tasks import send_due
from agentops.guards import breakers, held_tasks
from agentops.guards.models import Hold
from agentops.health import alerts, figures, metrics
from agentops.health.models import Alert
from agentops.notify import channels, notices
from agentops.notify.models import Notice
from agentops.tasks import heartbeats, job_runner, jobs, pruning, queue, schedules
from agentops.tasks.models import JobFailure, Task, lock_task
from agentops.tasks.queue import Lane
from audit import seal_files, sealing, signing, trail
from audit.actors import SERVER
from audit.models import Pending
from audit.visibility import EVERYTHING
from tests.driving import (
    Desk,
    Pause,
    advance,
    beating,
    event_names,
    fresh,
    raising,
    run,
    run_all,
    set_policy,
    start,
)
from tests.waiting import until
from tests.watched_jobs import WatchedJobs, failing

DAY = 86400


@pytest.fixture
def watched(db, monkeypatch):
    watched = WatchedJobs(monkeypatch)
    yield watched
    watched.stopped.set()


@pytest.fixture
def bad_schedule(watched):
    """Two schedules that are due. The default input of the first is invalid until it is mended."""
    state = SimpleNamespace(is_mended=True)

    def check(region):
        if not state.is_mended:
            raise ValueError("no such region")
        return region

    @workflow(schedule="0 * * * *")
    def audit(run, region: Annotated[str, AfterValidator(check)] = "north"): ...

    workflow(name="billing", schedule="0 * * * *")(lambda run: None)
    state.is_mended = False
    schedules.fire_due()
    advance(3600)
    beating()
    state.watcher = watched.add("fire schedules", schedules.fire_due)
    watched.run(state.watcher)
    sealing.seal()
    return state


def started():
    return sorted(Task.objects.values_list("workflow", flat=True))


def tracebacks(caplog):
    return [record for record in caplog.records if record.exc_info]


def breaking(monkeypatch, module, name, is_broken):
    """Make the function raise for the arguments that `is_broken` picks."""
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: 1 / 0 if is_broken(*args) else real(*args))


def open_alerts():
    return [alert.text for alert in alerts.open_alerts(EVERYTHING)]


def test_a_bad_schedule_does_not_keep_the_next_from_firing(bad_schedule):
    assert started() == ["billing"]


def test_a_failing_item_is_logged_once_with_its_traceback(bad_schedule, watched, caplog):
    watched.run(bad_schedule.watcher, seconds=20)
    records = caplog.get_records("setup") + caplog.records
    (record,) = [each for each in records if each.exc_info]
    assert "the schedule of audit" in record.getMessage()


def test_readyz_names_a_failing_job_and_nothing_more(bad_schedule, client):
    answer = client.get("/readyz")
    assert answer.status_code == 503
    assert answer.json()["jobs"]["detail"] == 'These background jobs are failing: "fire schedules".'


@pytest.mark.parametrize("need", ["database", "database,redis,workers,clock"])
def test_a_failing_job_fails_no_probe_that_does_not_ask_for_jobs(bad_schedule, client, need):
    assert client.get(f"/readyz?need={need}").status_code == 200


def test_doctor_gives_the_item_and_its_error(bad_schedule, capsys):
    with pytest.raises(CommandError):
        call_command("doctor")
    (line,) = [each for each in capsys.readouterr().out.splitlines() if "is failing on" in each]
    assert "the schedule of audit" in line
    assert "no such region" in line


def test_doctor_warns_of_a_bad_schedule_that_has_not_been_due_yet(bad_schedule, capsys):
    JobFailure.objects.all().delete()
    call_command("doctor")
    assert "The schedule of audit cannot start a task" in capsys.readouterr().out


def test_the_metrics_count_a_jobs_failing_items(bad_schedule):
    scraped = generate_latest(metrics.Collector(EVERYTHING)).decode()
    assert 'agentops_job_failures{job_name="fire schedules"} 1.0' in scraped
    assert 'agentops_part_up{part="jobs"} 0.0' in scraped


def test_the_console_shows_a_failing_job_without_an_alert(bad_schedule, cast, client):
    client.force_login(cast.operator.user)
    assert "is failing on the schedule of audit" in client.get("/tasks/").text
    assert "1 failing" in client.get("/").text
    assert "no such region" in client.get("/controls/").text
    assert "All clear" not in client.get("/controls/alerts/").text


def test_a_mended_item_is_done_and_its_alert_resolves(bad_schedule, watched):
    alerts.watch()
    assert open_alerts() == [
        'The background job "fire schedules" is failing on the schedule of audit.'
    ]
    bad_schedule.is_mended = True
    watched.run(bad_schedule.watcher)
    assert started() == ["audit", "billing"]
    assert failing() == []
    advance(61)
    alerts.watch()
    assert not alerts.open_alerts(EVERYTHING).filter(kind__startswith="job")


def test_a_failure_ends_when_another_clock_has_done_the_item(watched):
    items = {"a": lambda: 1 / 0}
    watcher = watched.add("job", lambda: jobs.handle_each(items))
    watched.run(watcher)
    assert failing() == [("job", "a")]
    items.clear()
    watched.run(watcher, seconds=1)
    assert failing() == []


def test_a_healthy_clock_does_not_clear_anothers_failure(bad_schedule, watched, monkeypatch):
    monkeypatch.setattr(heartbeats, "process_name", lambda: "second")
    second = watched.add("fire schedules", raising(*[ValueError()] * 4))
    watched.run(second)
    assert JobFailure.objects.count() == 2
    assert len(failing()) == 1
    watched.run(second)
    assert failing() == [("fire schedules", "the schedule of audit")]


def test_a_clock_that_restarts_keeps_one_alert_open(bad_schedule, watched, monkeypatch):
    alerts.watch()
    advance(13)
    assert failing() == []
    alerts.watch()
    monkeypatch.setattr(heartbeats, "process_name", lambda: "restarted")
    watched.run(watched.add("fire schedules", schedules.fire_due))
    alerts.watch()
    assert [alert.resolved_at for alert in Alert.objects.all()] == [None]


def test_a_failing_item_is_tried_at_growing_intervals(watched):
    tries = []
    item = {"a": lambda: tries.append(watched.seconds - 1000) or 1 / 0}
    watched.run(watched.add("job", lambda: jobs.handle_each(item)), seconds=92)
    assert tries == [0, 1, 3, 7, 15, 31, 61, 91]


def test_many_failing_items_do_not_flood_the_log(watched, caplog):
    items = {str(number): lambda: 1 / 0 for number in range(500)}
    watched.run(watched.add("job", lambda: jobs.handle_each(items)))
    assert len(tracebacks(caplog)) == jobs.MAX_TRACEBACKS_PER_MINUTE
    assert str(*jobs.current_failures()).endswith("and 499 more.")


def test_a_failure_that_the_next_try_mends_is_not_reported(watched):
    watcher = watched.add("job", raising(ValueError()))
    watched.run(watcher, seconds=1)
    assert failing() == []


def test_a_job_outlives_a_call_of_exit(watched):
    watched.run(watched.add("job", sys.exit))
    assert failing() == [("job", "")]


@pytest.mark.parametrize("text", ["redis://:hunter2@cache", "https://chat.example/hooks/hunter2"])
def test_a_stored_error_holds_no_credential(watched, text):
    watched.run(watched.add("job", raising(*[OSError(text)] * 9)))
    assert "hunter2" not in JobFailure.objects.get().error


def test_outside_a_job_the_error_is_raised_after_the_other_items(bad_schedule):
    run_all()
    advance(3600)
    with pytest.raises(Exception, match="no such region"):
        schedules.fire_due()
    assert started() == ["billing", "billing"]


def test_watching_a_healthy_job_sends_no_query(watched):
    watcher = watched.add("job", lambda: None)
    with CaptureQueriesContext(connection) as queries:
        watched.run(watcher)
    assert len(queries) == 0


def test_a_stuck_item_is_reported_and_the_items_after_it_go_on(watched, caplog):
    stuck, done = Pause(), threading.Event()
    watcher = watched.add("job", lambda: jobs.handle_each({"a": stuck, "b": done.set}))
    watcher.start_runner()
    assert stuck.reached.wait(60)
    watched.wait(watcher, jobs.STUCK_SECONDS - 5)
    assert failing() == []
    watched.wait(watcher, 5)
    assert failing() == [("job", "a")]
    assert "self.ended.wait" in caplog.text
    assert done.wait(60)
    stuck.end()
    until(lambda: not watcher.runners[1].is_alive())
    watcher.check()
    assert failing() == []


def test_a_stuck_job_does_not_keep_its_process_from_stopping(db, monkeypatch):
    monkeypatch.setattr(job_runner, "STOP_SECONDS", 0)
    stuck, stopped = Pause(), threading.Event()
    thread = job_runner.start(stuck, 1, stopped, "stuck")
    assert stuck.reached.wait(60)
    stopped.set()
    thread.join(30)
    assert not thread.is_alive()
    stuck.end()


def test_a_process_that_stops_withdraws_its_failures(db, monkeypatch):
    monkeypatch.setattr(jobs, "REPORT_AFTER_SECONDS", 0)
    monkeypatch.setattr(job_runner, "CHECK_SECONDS", 0.01)
    stopped = threading.Event()
    thread = job_runner.start(lambda: 1 / 0, 1, stopped, "worker heartbeat")
    assert until(failing) == [("worker heartbeat", "")]
    stopped.set()
    thread.join()
    assert failing() == []


def lose_connection():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


def test_an_outage_is_one_line_in_the_log_and_no_failing_job(watched, monkeypatch, caplog):
    refused = raising(*[OperationalError("connection refused")] * 999)
    watchers = [watched.add(name, refused) for name in "abc"]
    with monkeypatch.context() as outage:
        outage.setattr(job_runner, "now", refused)
        for _ in range(5):
            for watcher in watchers:
                watcher.job.run()
                jobs.Job("watch", watcher.check).run()
            watched.seconds += 10
    assert len(caplog.records) == 1
    watched.seconds += 600
    for watcher in watchers:
        watcher.job.run()
        watcher.check()
    assert failing() == []


def test_waiting_for_a_frozen_database_is_not_being_stuck(watched):
    waiting = Pause()
    watcher = watched.add("job", waiting)
    watcher.start_runner()
    assert waiting.reached.wait(60)
    watched.seconds += 600
    watcher.check()
    waiting.end()
    assert failing() == []


def test_an_item_that_alone_keeps_losing_its_connection_is_reported(watched):
    served = []
    items = {"a": lose_connection, "b": lambda: served.append(Task.objects.count())}
    watcher = watched.add("job", lambda: jobs.handle_each(items))
    watched.run(watcher, seconds=5)
    assert served == [0] * 5
    assert failing() == []
    watched.wait(watcher, jobs.STUCK_SECONDS)
    watched.run(watcher, seconds=1)
    assert failing() == [("job", "a")]


def test_failing_requests_do_not_fill_the_batch_of_deadlines(watched, monkeypatch):
    desk = Desk()
    *bad, good = [run(start(desk.pay)) for _ in range(3)]
    monkeypatch.setattr(approval_expiry, "MAX_BATCH", 2)
    breaking(monkeypatch, approval_expiry, "_handle", lambda _, task_id: task_id != good.pk)
    advance(DAY - 60)
    watched.run(watched.add("deadlines", approval_expiry.remind_and_expire))
    assert "approval.reminded" in event_names(good)
    assert JobFailure.objects.get().count == len(bad)


def test_a_locked_task_does_not_hold_up_other_deadlines(watched, monkeypatch):
    desk = Desk()
    locked, other = [run(start(desk.pay)) for _ in range(2)]
    monkeypatch.setattr(jobs, "MAX_LOCK_WAIT_SECONDS", 0.01)
    advance(DAY - 60)
    with transaction.atomic():
        lock_task(locked.pk)
        watched.run(watched.add("deadlines", approval_expiry.remind_and_expire))
    assert "approval.reminded" in event_names(other)
    assert "lock timeout" in JobFailure.objects.get().error


def test_a_task_that_cannot_be_pruned_leaves_the_others_to_be(watched, monkeypatch):
    flow = workflow(name="flow")(lambda run: None)
    older, newer = [run(start(flow)) for _ in range(2)]
    monkeypatch.setattr(pruning, "MAX_BATCH", 1)
    breaking(monkeypatch, pruning, "lock_task", lambda id: id == newer.pk)
    advance(8 * DAY)
    watched.run(watched.add("prune", clock.prune))
    assert fresh(older).pruned_at
    assert failing() == [("prune", f"the task {newer.pk}")]


def test_a_broken_queue_of_a_limit_holds_up_no_other(watched):
    set_policy("limits: [{name: each, tool: '*', calls: 1, per: minute, by: args.to, over: wait}]")
    desk = Desk(effect="read")
    _, broken, _, other = [run(start(desk.pay, to=to)) for to in "aabb"]
    Hold.objects.filter(task=broken).update(limit="absent")
    advance(61)
    watched.run(watched.add("release", held_tasks.wake_held_tasks))
    assert fresh(other).wake_at
    assert JobFailure.objects.get().item.endswith("of the limit absent")


def test_a_workflow_whose_pace_cannot_be_judged_is_named(watched, monkeypatch):
    judged = []
    monkeypatch.setattr(breakers, "_count_pace", lambda moment: {"a", "b", "c"})
    monkeypatch.setattr(
        breakers, "_judge_pace", lambda name, *_: judged.append(name) or 1 / (name != "b")
    )
    watched.run(watched.add("pace", breakers.watch_pace))
    assert judged.count("a") == judged.count("c") == 4
    assert failing() == [("pace", "the workflow b")]


def test_a_foreign_value_in_place_of_one_lane_does_not_stop_the_others(watched):
    pay = Desk().pay
    start(pay)
    Task.objects.filter(pk=start(pay).pk).update(priority=1)
    queue.redis_client().flushall()
    queue.redis_client().set(Lane.HIGH.value, "not ours")
    advance(5)
    watched.run(watched.add("wake", send_due))
    assert queue.redis_client().llen(Lane.NORMAL.value) == 1
    assert failing() == [("wake", "the queue agentops.high")]


def add_event():
    with transaction.atomic():
        trail.append("test.happened", SERVER, {})


def test_an_unwritable_seals_folder_is_reported_until_the_copy_is_made(watched, settings):
    settings.AUDIT_SEALS.touch()
    add_event()
    both = watched.add("seal", clock.seal), watched.add("copy", sealing.save_latest_seal)
    watched.run(*both)
    assert not Pending.objects.exists()
    assert failing() == [("copy", "")]
    settings.AUDIT_SEALS.unlink()
    watched.run(*both, seconds=1)
    assert len(list(seal_files.read_seals(settings.AUDIT_SEALS))) == 1
    assert failing() == []


def test_a_key_that_a_full_disk_cut_short_does_not_spoil_the_others(db, settings):
    settings.AUDIT_SEALS.mkdir()
    first_key = signing.signer().key
    (settings.AUDIT_SEALS / signing.PUBLIC_KEYS_FILE).write_text(str(first_key)[:30])
    add_event()
    sealing.seal()
    settings.AUDIT_SEED = bytes(32)
    assert first_key in signing.trusted_keys()


def test_a_failing_check_is_alerted_and_resolves_nothing(watched, monkeypatch):
    Alert.objects.create(kind=figures.SUCCESS.name, priority="P1", text="Low.", path="/")
    breaking(monkeypatch, figures, "finished_task_groups", lambda *_: True)
    advance(61)
    watched.run(watched.add("alerts", alerts.watch), seconds=5)
    assert open_alerts() == [
        "Low.",
        'The background job "alerts" is failing on the check of the figures.',
    ]


def test_an_alert_is_sent_once_and_needs_no_seal(watched):
    channels.add(THE_SERVER, "pager", "http://127.0.0.1/hook", is_webhook=True)
    watched.run(watched.add("seal the trail", lambda: 1 / 0))
    alerts.watch(listener=notices.queue)
    assert [notice.action for notice in Notice.objects.all()] == ["alert.opened"]
    sealing.seal()
    notices.queue(trail.take_sealed("clock", 100))
    assert Notice.objects.count() == 1


def test_an_alert_opens_though_its_notice_cannot_be_written(db):
    start(Desk().pay)
    advance(61)
    alerts.watch(listener=lambda events: 1 / 0)
    assert [alert.kind for alert in alerts.open_alerts(EVERYTHING)] == ["untaken"]
