from concurrent.futures import wait
from unittest.mock import Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentops.db import statements
from agentops.engine import leases
from agentops.engine.worker import Takeovers
from tests.driving import PAST_THE_LEASE, Desk, Pause, advance, start
from tests.watched_jobs import WatchedJobs, failing

pytestmark = pytest.mark.usefixtures("db")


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


def test_a_worker_looks_for_orphans_half_as_often_while_no_task_has_a_lease(monkeypatch):
    monkeypatch.setattr(statements, "query", prepared := Mock(wraps=statements.query))
    takeovers = Takeovers(lambda id: None, threads=1)
    with CaptureQueriesContext(connection) as queries:
        for _ in range(10):
            takeovers.check()
    assert len(queries) == 0
    assert prepared.call_count == 5


def test_a_lease_is_taken_over_at_the_first_check_after_it_has_expired():
    task, looked = leases.acquire(start(Desk().pay).pk), []
    takeovers = Takeovers(looked.append, threads=1)
    takeovers.check()
    advance(PAST_THE_LEASE)
    takeovers.check()
    takeovers.pool.shutdown()
    assert looked == [task.pk]


def test_a_takeover_that_raises_is_reported_and_blocks_no_other(monkeypatch):
    desk, watched, looked = Desk(), WatchedJobs(monkeypatch), []
    bad, good = [leases.acquire(start(desk.pay).pk) for _ in range(2)]
    takeovers = Takeovers(lambda id: 1 / 0 if id == bad.pk else looked.append(id), threads=1)

    def take_over():
        takeovers.start_due()
        # Otherwise the test could move the clock, and check, before a takeover has failed.
        wait(takeovers.running.values())

    advance(PAST_THE_LEASE)
    watched.run(watched.add("take over tasks", take_over), seconds=5)
    assert good.pk in looked
    assert failing() == [("take over tasks", f"the task {bad.pk}")]
