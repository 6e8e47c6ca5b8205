"""Claiming and completing take no lock, so each has to notice that it has lost a race."""

import pytest
from django.db import connection

from agentops.accounts.callers import THE_SERVER
from agentops.engine import leases
from agentops.engine.worker import look
from agentops.tasks import rows, statements, wishes
from tests.driving import Shop, actions, begin, fresh, in_thread, run, start, until_blocked

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def before_writing(monkeypatch):
    """Lets a rival commit between the read and the first write of the named field."""

    def arrange(field, rival):
        def write(reading, fields, events, original=rows.write):
            if field in fields:
                monkeypatch.setattr(rows, "write", original)
                in_thread(rival).result(60)
            return original(reading, fields, events)

        monkeypatch.setattr(rows, "write", write)

    return arrange


def test_of_two_claims_one_wins_and_the_other_writes_nothing(before_writing):
    task = begin(lambda run: 1)
    before_writing("fence", lambda: leases.claim(task.pk))
    assert leases.claim(task.pk) is None
    assert (fresh(task).fence, actions(task).count("task.started")) == (1, 1)


def test_a_cancel_just_before_the_result_is_stored_wins(before_writing):
    shop = Shop()
    task = start(shop.shop, items="tea")
    before_writing("result", lambda: wishes.cancel(THE_SERVER, task.pk))
    assert (run(task).state, shop.log) == ("cancelled", ["tea", "-tea"])
    assert "task.completed" not in actions(task)


def test_a_pause_just_before_the_result_is_stored_holds(before_writing):
    task = begin(lambda run: 1)
    before_writing("result", lambda: wishes.pause(THE_SERVER, task.pk))
    assert run(task).waiting_for == "pause"
    wishes.resume(THE_SERVER, task.pk)
    assert (run(task).result, actions(task).count("task.completed")) == (1, 1)


def test_the_first_look_after_every_connection_has_died_succeeds():
    waiting = "SELECT pg_advisory_xact_lock_shared($1::json::text::int)"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(7)")
        filling = [in_thread(statements.run, waiting, 7) for _ in range(statements.MAX_CONNECTIONS)]
        until_blocked(statements.MAX_CONNECTIONS)
        cursor.execute("SELECT pg_advisory_unlock(7)")
        for each in filling:
            each.result(60)
        cursor.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND query = %s",
            [waiting],
        )
        assert cursor.fetchall() == [(True,)] * statements.MAX_CONNECTIONS
    task = begin(lambda run: 1)
    look(task.pk)
    assert fresh(task).state == "completed"
