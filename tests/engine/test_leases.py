import time
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from agentops import Transient, workflow
from agentops.engine import calling, hot_path, leases
from agentops.engine.takeovers import Takeovers
from agentops.engine.worker import keeper
from agentops.sdk.context import CurrentStep
from agentops.tasks.models import Attempt, Task
from agentops.testing import database
from audit.now import Now
from tests.driving import AT_ONCE, PAST_THE_LEASE, Desk, Pause, actions, advance, run, start
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def test_a_tool_that_runs_for_three_leases_is_called_once():
    pause = Pause()
    desk = Desk(pause, category="internal")
    task = start(desk.pay)
    worker = pause.holding(task)
    for _ in range(5):
        advance(10)
        keeper.renew()
        assert run(task).fence == 1
    pause.end()
    worker.result()
    assert (run(task).state, desk.paid) == ("completed", ["acme"])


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
    assert "task.taken_over" in actions(task)


def test_a_worker_frozen_between_steps_admits_nothing():
    pause, desk = Pause(), Desk(category="internal")
    task = start(workflow(name="flow")(lambda run: [pause(), desk.pay(run)]))
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    assert run(task).state == "completed"
    before = actions(task)
    pause.end()
    frozen.result()
    assert (desk.paid, actions(task)) == (["acme"], before)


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
    assert actions(task).count("task.completed") == 1


def test_a_worker_frozen_past_the_deadline_does_not_call_the_tool():
    desk = Desk()
    step = CurrentStep("key", 1, datetime.now(UTC), {}, "task", 1)
    late = []
    job = calling.Job("transfer", desk.transfer.fn, {"to": "a", "amount": 1}, 30, str)
    answer = calling.call(job, step, time.monotonic(), late.append)
    answers = [answer] if isinstance(answer.error, Transient) else until(lambda: late)
    assert isinstance(answers[0].error, Transient)
    assert desk.paid == []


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
    send = hot_path._call
    monkeypatch.setattr(hot_path, "_call", lambda *call: [send(*call), send(*call)][1])
    desk = Desk(category="internal")
    task = run(start(desk.pay))
    assert (task.state, desk.paid) == ("completed", ["acme"])
    assert actions(task)[2:-1] == ["attempt.started", "attempt.succeeded"]


def test_orphans_are_taken_over_on_threads_of_their_own():
    pause, looked = Pause(), []
    task = start(Desk(pause, category="internal").pay)
    frozen = pause.holding(task)
    takeovers = Takeovers(looked.append, threads=1)
    takeovers.start_due()
    assert not takeovers.running
    advance(PAST_THE_LEASE)
    takeovers.start_due()
    takeovers.pool.shutdown()
    pause.end()
    frozen.result()
    assert looked == [task.pk]


def test_no_lease_is_taken_just_after_an_outage_that_restarted_no_server(monkeypatch):
    """As after a failover, or the crash of one of PostgreSQL's processes."""
    # Less than the suite's own server has been running.
    monkeypatch.setattr(leases, "GRACE_AFTER_OUTAGE", timedelta(seconds=0.5))
    task = start(Desk(category="internal").pay)
    leases.claim(task.pk)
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
