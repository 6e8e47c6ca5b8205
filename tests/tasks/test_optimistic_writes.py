"""Claiming and completing take no lock, so each has to notice that it has lost a race."""

import pytest

from agentops.accounts.callers import THE_SERVER
from agentops.engine import leases
from agentops.tasks import actions, optimistic_writes
from tests.driving import Shop, begin, event_names, fresh, in_thread, run, start

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def before_writing(monkeypatch):
    """Lets a rival commit between the read and the first write of the named field."""

    def arrange(field, rival):
        def write(reading, fields, events, original=optimistic_writes.write):
            if field in fields:
                monkeypatch.setattr(optimistic_writes, "write", original)
                in_thread(rival).result(60)
            return original(reading, fields, events)

        monkeypatch.setattr(optimistic_writes, "write", write)

    return arrange


def test_of_two_claims_one_wins_and_the_other_writes_nothing(before_writing):
    task = begin(lambda run: 1)
    before_writing("fence", lambda: leases.acquire(task.pk))
    assert leases.acquire(task.pk) is None
    assert (fresh(task).fence, event_names(task).count("task.started")) == (1, 1)


def test_a_cancel_just_before_the_result_is_stored_wins(before_writing):
    shop = Shop()
    task = start(shop.shop, items="tea")
    before_writing("result", lambda: actions.cancel(THE_SERVER, task.pk))
    assert (run(task).state, shop.log) == ("cancelled", ["tea", "-tea"])
    assert "task.completed" not in event_names(task)


def test_a_pause_just_before_the_result_is_stored_holds(before_writing):
    task = begin(lambda run: 1)
    before_writing("result", lambda: actions.pause(THE_SERVER, task.pk))
    assert run(task).waiting_for == "pause"
    actions.resume(THE_SERVER, task.pk)
    assert (run(task).result, event_names(task).count("task.completed")) == (1, 1)
