import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from django.db import OperationalError, connection

from agentops import workflow
from agentops.db import statements
from agentops.engine import admission, leases, replay, tool_threads
from agentops.sdk.context import CurrentStep
from agentops.tasks.models import Attempt, Task
from agentops.testing import database
from audit.now import Now
from tests.driving import (
    AT_ONCE,
    PAST_THE_LEASE,
    Desk,
    Pause,
    advance,
    event_names,
    in_thread,
    run,
    run_through_timers,
    send_statements_twice,
    start,
)
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def test_a_worker_frozen_in_a_tool_commits_no_checkpoint():
    pause = Pause()
    desk = Desk(pause, category="internal")
    task = start(workflow(name="twice")(lambda run: [desk.pay(run), desk.pay(run)]))
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).waiting_for == "outcome"
    pause.end()
    frozen.result()

    assert (task.steps.get().status, desk.paid) == ("unknown", ["acme"])
    attempt = Attempt.objects.get()
    assert (attempt.outcome, attempt.late_output) == ("in_doubt", "receipt-1")
    assert "task.taken_over" in event_names(task)


def test_a_worker_frozen_between_steps_admits_nothing():
    pause, desk = Pause(), Desk(category="internal")
    task = start(workflow(name="flow")(lambda run: [pause(), desk.pay(run)]))
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).state == "completed"
    before = event_names(task)
    pause.end()
    frozen.result()
    assert (desk.paid, event_names(task)) == (["acme"], before)


def test_a_frozen_worker_cannot_finish_a_task_that_another_holds():
    first, second = Pause(), Pause()
    pauses = [first, second]
    task = start(workflow(name="flow")(lambda run: [pauses.pop(0)(), len(pauses)][1]))
    frozen = first.holding(task)
    advance(PAST_THE_LEASE)
    successor = second.holding(task)
    first.end()
    frozen.result()
    assert not Task.objects.get().is_final
    second.end()
    successor.result()
    assert event_names(task).count("task.completed") == 1


def on_a_clock_that_jumps(monkeypatch):
    """Gives a function that moves both the worker's own clock and the database's."""
    ahead = [0]
    own_clock = SimpleNamespace(monotonic=lambda: time.monotonic() + ahead[0])
    monkeypatch.setattr(tool_threads, "time", own_clock)
    monkeypatch.setattr(admission, "time", own_clock)

    def jump(seconds):
        ahead[0] += seconds
        advance(seconds)

    return jump


def attempts_of(task):
    attempts = Attempt.objects.filter(step__task=task)
    return [(each.outcome, each.error.partition(":")[0]) for each in attempts]


@pytest.mark.parametrize("frozen_for", [6, 11], ids=["most of its time", "past its deadline"])
def test_a_worker_frozen_after_admission_calls_nothing_and_leaves_no_doubt(monkeypatch, frozen_for):
    jump, admit = on_a_clock_that_jumps(monkeypatch), admission.admit
    desk = Desk(category="internal", timeout=10)
    with monkeypatch.context() as patch:
        patch.setattr(admission, "admit", lambda *call: [admit(*call), jump(frozen_for)][0])
        task = run(start(desk.pay))
    assert desk.paid == []
    assert attempts_of(task) == [("failed", "NotCalled")]
    assert run_through_timers(task).state == "completed"
    assert desk.paid == ["acme"]


def test_a_tool_whose_thread_starts_after_the_timeout_is_not_called(monkeypatch):
    waiting, desk = [], Desk()
    monkeypatch.setattr(tool_threads, "run_in_thread", waiting.append)
    # By this clock there is still time, so only the timeout itself can keep the tool from running.
    monkeypatch.setattr(tool_threads, "time", SimpleNamespace(monotonic=lambda: 0))
    step = CurrentStep("key", 1, datetime.now(UTC), {}, "task", 1)
    job = tool_threads.Invocation("transfer", desk.transfer.fn, {"to": "a", "amount": 1}, 0.01, str)
    answer = tool_threads.call(job, step, 0.01)
    in_thread(waiting.pop()).result()
    assert isinstance(answer.error, tool_threads.NotCalled)
    assert desk.paid == []


@pytest.mark.parametrize(
    ("is_committed", "attempts"),
    [(False, [("succeeded", "")]), (True, [("failed", "NotCalled"), ("succeeded", "")])],
    ids=["the request is lost", "the reply is lost"],
)
def test_an_outage_during_admission_leaves_no_doubt(monkeypatch, is_committed, attempts):
    jump, send, outages = on_a_clock_that_jumps(monkeypatch), statements.run, [11]

    def away_for_longer_than_the_timeout(statement, document):
        if statement != admission.ADMIT or not outages:
            return send(statement, document)
        if is_committed:
            send(statement, document)
        jump(outages.pop())
        raise OperationalError("the connection is lost")

    monkeypatch.setattr(statements, "run", away_for_longer_than_the_timeout)
    desk = Desk(category="internal", timeout=10)
    task = run_through_timers(start(desk.pay))
    assert attempts_of(task) == attempts
    assert desk.paid == ["acme"]


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_a_successor_repeats_what_is_safe_to_repeat(effect):
    pause = Pause()
    desk = Desk(pause, effect=effect, category="internal", retry=AT_ONCE)
    task = start(desk.pay)
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).result == "receipt-2"
    pause.end()
    frozen.result()
    assert desk.keys == [desk.keys[0]] * 2


def test_a_write_sent_again_after_a_lost_reply_changes_nothing(monkeypatch):
    send_statements_twice(monkeypatch, admission.ADMIT, admission.RECORD)
    desk = Desk(category="internal")
    task = run(start(desk.pay))
    assert (task.state, desk.paid) == ("completed", ["acme"])
    assert event_names(task)[2:-1] == ["attempt.started", "attempt.succeeded"]


def test_no_lease_is_taken_just_after_an_outage_that_restarted_no_server(monkeypatch):
    """As after a failover, or the crash of one of PostgreSQL's processes."""
    # Less than the suite's own server has been running.
    monkeypatch.setattr(leases, "GRACE_AFTER_OUTAGE", timedelta(seconds=0.5))
    task = start(Desk(category="internal").pay)
    leases.acquire(task.pk)
    Task.objects.update(lease_expires_at=Now())
    database.disconnect()
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND backend_start < agentops_now()"""
        )
    assert run(task).fence == 1
    advance(PAST_THE_LEASE)
    assert run(task).state == "completed"


def test_no_lease_is_taken_just_after_the_database_starts(monkeypatch):
    monkeypatch.setattr(leases, "GRACE_AFTER_OUTAGE", timedelta(days=1))
    pause = Pause()
    task = start(Desk(pause, category="internal").pay)
    healthy = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).fence == 1
    pause.end()
    healthy.result()
    assert run(task).state == "completed"


def test_a_transaction_that_the_database_dropped_is_no_fault_of_the_code(monkeypatch):
    """As when a tool keeps the interpreter's lock while another task is in a transaction."""

    def stand_still(task, step):
        with connection.cursor() as cursor:
            pid = cursor.execute("SELECT pg_backend_pid()").fetchone()[0]
            cursor.execute("SET idle_in_transaction_session_timeout = 1")
            until(lambda: not psutil.pid_exists(pid))
            cursor.execute("SELECT 1")

    task = start(workflow(name="flow")(lambda run: run.note("here")))
    with monkeypatch.context() as patch:
        patch.setitem(replay.RUN_METHODS, "note", stand_still)
        assert run(task).waiting_for != "code"
    advance(PAST_THE_LEASE)
    assert run(task).state == "completed"
