"""The clock's jobs sleep while they have nothing to do, and each is woken when it has."""

import threading
from datetime import timedelta
from itertools import count, pairwise
from unittest.mock import Mock
from uuid import uuid4

import pytest
from django.db import DatabaseError, OperationalError, connection
from django.test.utils import CaptureQueriesContext

from agentops import workflow
from agentops.accounts.callers import THE_SERVER
from agentops.commands.management.commands.clock import extra_jobs
from agentops.db import statements
from agentops.engine import clock, deploys, leases
from agentops.engine.worker import run_task
from agentops.guards import breakers, kill_switch
from agentops.guards.models import Breaker, Cause, Recheck, RunningTotal, Use
from agentops.notify import channels, notices, sending
from agentops.notify.models import Channel, Notice, PostponedEvent
from agentops.tasks import heartbeats, job_conditions, job_runner, jobs, queue
from agentops.tasks.job_conditions import Condition, Poller
from agentops.tasks.models import JobFailure, Task, WaitingFor
from agentops.tasks.submit import submit
from audit import sealing
from audit.actors import SERVER
from audit.now import now
from audit.verification import runs
from audit.verification.state import current_status
from tests.batches.payables import Payables, lines_of
from tests.deploys.fleet import Fleet
from tests.driving import (
    Desk,
    add_events,
    advance,
    begin,
    decide,
    fresh,
    pending,
    run,
    set_policy,
    start,
)
from tests.guards.test_running_totals import POLICY, new_use, pay
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")
ALERTS = "open and resolve alerts"


class Clock:
    """The real jobs that have a condition, polled and run by the test."""

    def __init__(self):
        every_job = [*clock.own_jobs(notices.queue, lambda: None), *extra_jobs()]
        self.jobs = {job.name: job for job in every_job if job.condition}
        self.poller = Poller()
        self.events = {
            name: self.poller.add(name, job.condition, 0) for name, job in self.jobs.items()
        }

    def woken(self):
        """Poll once, and return the names of the jobs that are awake."""
        self.poller.poll()
        return {name for name, event in self.events.items() if event.is_set()}

    def settle(self):
        """Run the jobs that are woken, until all of them sleep."""
        for _ in range(20):
            if not (names := self.woken()):
                return
            for name in names:
                self.run(name)
        pytest.fail(f"These jobs never sleep: {names}")

    def run(self, name):
        self.events[name].clear()
        self.jobs[name].work()

    def forget(self):
        """Poll once, and take back every wake-up, so that the next one has a new cause."""
        for name in self.woken():
            self.events[name].clear()


@pytest.fixture
def idle(db, monkeypatch):
    monkeypatch.setattr(runs, "REST_FACTOR", 0)
    monkeypatch.setattr(clock, "BUSY_REST_SECONDS", 0)
    idle = Clock()
    idle.settle()
    return idle


def test_an_idle_clock_with_waiting_work_makes_one_query_a_poll(idle, monkeypatch):
    workflow(name="leap_day", schedule="0 0 29 2 *")(lambda run: None)
    assert run(start(Desk().pay)).waiting_for == "approval"
    assert run(begin(lambda run: run.sleep(3600))).waiting_for == "timer"
    heartbeats.beat("worker")
    idle.settle()
    monkeypatch.setattr(statements, "query", prepared := Mock(wraps=statements.query))
    with CaptureQueriesContext(connection) as queries:
        assert [idle.woken() for _ in range(10)] == [set()] * 10
    assert len(queries) == 0
    assert prepared.call_count == 10


def test_only_the_heartbeat_and_pruning_run_without_a_condition():
    every_job = [*clock.own_jobs(notices.queue, lambda: None), *extra_jobs()]
    always = {job.name for job in every_job if not job.condition}
    assert always == {"clock heartbeat", "prune old records", "prune old notices"}


def test_a_timer_wakes_its_job_when_it_is_due(idle):
    run(begin(lambda run: run.sleep(100)))
    advance(99)
    assert "wake due tasks" not in idle.woken()
    advance(2)
    assert "wake due tasks" in idle.woken()


def test_a_task_whose_message_is_lost_keeps_its_job_awake(idle):
    start(Desk().pay)
    queue.redis_client().flushall()
    idle.forget()
    assert "wake due tasks" in idle.woken()


def test_halted_tasks_wake_their_job_once_the_switch_is_released(idle):
    kill_switch.trip(THE_SERVER, "drill")
    assert run(start(Desk(category="internal").pay)).waiting_for == "kill_switch"
    idle.settle()
    kill_switch.release(SERVER, "over")
    assert "wake due tasks" in idle.woken()


@pytest.mark.parametrize("held_by", ["breaker", "limit"])
def test_a_held_task_keeps_its_job_awake(idle, held_by):
    desk = Desk(category="internal")
    if held_by == "breaker":
        breakers.trip(THE_SERVER, "tool", "transfer", "drill")
    else:
        set_policy("limits: [{name: pace, calls: 1, per: hour, over: wait}]")
        run(start(desk.pay))
    assert "release held tasks" not in idle.woken()
    assert run(start(desk.pay)).waiting_for == held_by
    assert "release held tasks" in idle.woken()


def test_deciding_an_unusual_amount_wakes_the_job_that_closes_its_breaker(idle, cast):
    task = run(start(Desk().pay))
    Breaker.objects.create(scope="workflow", name="pay", cause=Cause.AMOUNT, approval=pending(task))
    assert "release held tasks" not in idle.woken()
    decide(cast.reviewer, task)
    assert "release held tasks" in idle.woken()


def test_an_event_wakes_sealing_and_its_seal_wakes_the_readers(idle):
    add_events(1)
    assert idle.woken() == {"seal the trail", ALERTS}
    idle.run("seal the trail")
    assert idle.woken() == {
        *("announce events", "list the trail's actions"),
        *("copy seals to their folder", "verify the trail", ALERTS),
    }


def test_verification_is_woken_for_its_next_pass_and_for_a_request(idle):
    first = current_status().result
    advance(runs.BETWEEN_PASSES.total_seconds())
    assert idle.woken() == {"verify the trail"}
    idle.settle()
    assert current_status().result.at > first.at
    runs.request(SERVER)
    assert idle.woken() == {"verify the trail"}


def test_verification_stays_awake_until_it_has_checked_every_new_event(idle, monkeypatch):
    monkeypatch.setattr(runs, "LEAVES_IN_A_CLOCK_STEP", 2)
    checked = current_status().checked
    add_events(9)
    idle.settle()
    assert current_status().checked == checked + 9


def test_a_deadline_wakes_its_job_but_not_while_the_switch_is_tripped(idle):
    approval = pending(run(start(Desk().pay)))
    seconds = (approval.attend_at - now()).total_seconds()
    kill_switch.trip(THE_SERVER, "drill")
    advance(2 * seconds)
    kill_switch.release(SERVER, "over")
    advance(seconds - 10)
    assert "keep approval deadlines" not in idle.woken()
    advance(20)
    assert "keep approval deadlines" in idle.woken()


def test_a_deadline_wakes_its_job_if_the_switch_was_never_tripped(idle):
    approval = pending(run(start(Desk().pay)))
    advance((approval.attend_at - now()).total_seconds())
    assert "keep approval deadlines" in idle.woken()


def test_approved_lines_keep_their_job_awake(idle, cast):
    set_policy("rules: [{name: all, match: {tool: transfer}, then: review, undo_window: 10m}]")
    payables = Payables()
    payables.start(lines_of(10, 20))
    assert "start the lines of batches" not in idle.woken()
    payables.decide(cast.reviewer)
    assert "start the lines of batches" in idle.woken()


def test_a_deploy_keeps_its_job_awake_until_every_task_is_checked(idle, monkeypatch):
    monkeypatch.setattr(deploys, "MAX_CHECKS_AT_ONCE", 1)
    name, desk, fleet = "check waiting tasks against new code", Desk(), Fleet(monkeypatch)
    fleet.start("old", flow=lambda run: desk.pay(run))
    tasks = [run(submit(THE_SERVER, "flow", {})) for _ in range(2)]
    idle.settle()
    fleet.stop("old")
    fleet.start("new", flow=lambda run: desk.pay(run))
    for task in tasks:
        assert name in idle.woken()
        idle.run(name)
        run_task(task.pk)
        assert fresh(task).code_version != task.code_version
    idle.settle()


def test_a_task_that_ends_wakes_the_job_that_keeps_the_totals(idle):
    run(begin(lambda run: None))
    assert "keep the totals of tasks" in idle.woken()


def test_a_recheck_wakes_its_job(idle):
    Recheck.objects.create(task=uuid4())
    assert idle.woken() == {"check requests against a new policy"}


@pytest.mark.parametrize("change", ["new uses", "old uses leave", "new policy", "all uses leave"])
def test_a_running_total_wakes_its_job_when_it_is_behind(idle, change):
    name = "keep the totals of limits"
    set_policy(POLICY)
    Use.objects.bulk_create(new_use(number * 5) for number in range(600))
    pay(Desk(category="internal"), 1)
    assert name in idle.woken()
    idle.run(name)
    assert RunningTotal.objects.get().total == 601
    assert name not in idle.woken()
    if change == "new uses":
        Use.objects.bulk_create(new_use(0) for _ in range(51))
    elif change == "new policy":
        set_policy(POLICY.replace("1000", "2000"))
    else:
        advance(1000 if change == "old uses leave" else 4000)
    assert name in idle.woken()


def test_a_schedule_wakes_its_job_for_each_slot(idle):
    workflow(name="hourly", schedule="0 * * * *")(lambda run: None)
    advance(3600 - now().minute * 60 + 60)
    idle.settle()
    for _ in range(2):
        advance(3000)
        assert "fire schedules" not in idle.woken()
        advance(600)
        assert "fire schedules" in idle.woken()
        idle.run("fire schedules")
        run(Task.objects.latest("slot"))
    assert Task.objects.count() == 2


def test_the_pace_is_watched_after_an_attempt_and_during_a_throttle(idle):
    name = "watch the pace of workflows"
    run(start(Desk(category="internal").pay))
    assert name in idle.woken()
    advance(70)
    idle.forget()
    assert name not in idle.woken()
    Breaker.objects.create(scope="workflow", name="pay", cause=Cause.PACE, opened_at=now())
    assert name in idle.woken()


def add_notice(**fields):
    channels.add(THE_SERVER, "pager", "http://127.0.0.1/hook", is_webhook=True)
    return Notice.objects.create(channel=Channel.objects.get(), created_at=now(), data={}, **fields)


def test_a_notice_wakes_its_job_when_it_is_due(idle):
    add_notice(due_at=now() + timedelta(seconds=10))
    assert "send notices" not in idle.woken()
    advance(11)
    assert "send notices" in idle.woken()


def test_a_postponed_event_wakes_its_job(idle):
    PostponedEvent.objects.create(event_id=1)
    assert idle.woken() == {"write postponed notices"}


# These causes of alerts come with no event.


def test_a_failing_job_wakes_the_alerts_and_its_alert_keeps_them_awake(idle):
    JobFailure.objects.create(count=1, since=now(), expires_at=now() + timedelta(minutes=1))
    assert idle.woken() == {ALERTS}
    idle.run(ALERTS)
    JobFailure.objects.all().delete()
    sealing.seal()
    idle.forget()
    assert ALERTS in idle.woken()


@pytest.mark.parametrize("is_leased", [False, True])
def test_work_that_nobody_takes_wakes_the_alerts(idle, is_leased):
    task = start(Desk().pay)
    if is_leased:
        leases.acquire(task.pk)
    sealing.seal()
    idle.forget()
    advance(50)
    assert ALERTS not in idle.woken()
    advance(30)
    assert ALERTS in idle.woken()


@pytest.mark.parametrize("waiting_for", [WaitingFor.CODE, WaitingFor.HOST])
def test_a_task_that_waits_for_code_or_a_host_wakes_the_alerts(idle, waiting_for):
    run(start(Desk().pay))
    idle.settle()
    Task.objects.update(waiting_for=waiting_for)
    assert idle.woken() == {ALERTS}


def test_a_task_that_leaves_the_window_of_the_figures_wakes_the_alerts(idle):
    run(begin(lambda run: None))
    idle.settle()
    advance(3500)
    assert ALERTS not in idle.woken()
    advance(200)
    assert ALERTS in idle.woken()


def test_a_channel_that_keeps_refusing_wakes_the_alerts(idle):
    add_notice(due_at=now() + timedelta(hours=1), tries=sending.FAILING_AFTER_TRIES - 1)
    idle.settle()
    Notice.objects.update(tries=sending.FAILING_AFTER_TRIES, tried_at=now())
    assert idle.woken() == {ALERTS}


# The poller and the runner


@pytest.fixture
def seconds(monkeypatch):
    """The monotonic clock of the poller, which the test moves."""
    seconds = [1000.0]
    monkeypatch.setattr(job_conditions, "monotonic", lambda: seconds[0])
    return seconds


@pytest.mark.parametrize("every", [0.15, 0.25, 0.5, 1, 5])
def test_a_condition_is_evaluated_at_least_as_often_as_its_job_may_run(seconds, every):
    poller, woken_at = Poller(), []
    woken = poller.add("job", Condition("true"), every)
    for _ in range(80):
        poller.poll()
        if woken.is_set():
            woken_at.append(seconds[0])
            woken.clear()
        seconds[0] += job_conditions.POLL_SECONDS + 1e-9
    gaps = [round(later - earlier, 3) for earlier, later in pairwise(woken_at)]
    assert every - job_conditions.POLL_SECONDS <= min(gaps)
    assert max(gaps) <= every


def test_every_job_is_woken_while_the_poller_fails(seconds):
    poller = Poller()
    healthy = poller.add("healthy", Condition("false"), 1)
    poller.add("broken", Condition("SELECT gone FROM audit_seal"), 1)
    with pytest.raises(DatabaseError):
        poller.poll()
    poller.wake_all_if_silent()
    assert not healthy.is_set()
    seconds[0] += 2 * job_conditions.MAX_SILENCE_SECONDS
    poller.wake_all_if_silent()
    assert healthy.is_set()


class Alarm(threading.Event):
    """Counts how often its job has gone to sleep."""

    sleeps = 0

    def wait(self, timeout=None):
        self.sleeps += 1
        return super().wait(timeout)


@pytest.fixture
def sleeper():
    """Starts a job in the real runner, and at the end checks that it stops."""
    stopped, threads = threading.Event(), []

    def start_job(work):
        alarm = Alarm()
        threads.append(job_runner.start(work, 0, stopped, "job", alarm))
        return alarm

    yield start_job
    stopped.set()
    threads[0].join(job_runner.STOP_SECONDS / 2)
    assert not threads[0].is_alive()


def test_a_job_runs_at_its_start_and_then_once_for_each_wake_up(sleeper):
    done = []
    alarm = sleeper(lambda: done.append(True))
    until(lambda: alarm.sleeps == 1)
    assert len(done) == 1
    alarm.set()
    until(lambda: alarm.sleeps == 2)
    assert len(done) == 2


def test_a_job_that_nothing_wakes_still_runs(sleeper, monkeypatch):
    monkeypatch.setattr(job_runner, "MAX_SLEEP_SECONDS", 0.01)
    done = []
    sleeper(lambda: done.append(True))
    assert until(lambda: len(done) >= 3)


def test_a_job_whose_failure_is_put_down_to_an_outage_is_woken(monkeypatch):
    def fail():
        raise OperationalError("the connection is lost")

    job, woken = jobs.Job("job", fail), threading.Event()
    job.run()
    monkeypatch.setattr(job_runner, "now", fail)
    with pytest.raises(OperationalError):
        job_runner.Watcher(job, 0, threading.Event(), woken).check()
    assert job.is_settled()
    assert woken.is_set()


def test_a_job_does_not_sleep_until_its_failed_item_has_succeeded(sleeper, monkeypatch):
    monkeypatch.setattr(jobs, "MIN_PAUSE_SECONDS", 0)
    tries = count(1)
    alarm = sleeper(lambda: jobs.handle_each({"item": lambda: 1 / (next(tries) >= 3)}))
    until(lambda: alarm.sleeps)
    assert next(tries) == 4
