"""A task's large inputs and results stay in the database while it runs."""

import tracemalloc

import pytest
from django.db import OperationalError

from agentops import tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.sdk.tools import active_run
from agentops.tasks import actions
from agentops.tasks.models import load_steps
from agentops.tasks.models.large_values import ReadOnEachUse
from audit.models import Event
from tests.driving import advance, run, start

pytestmark = pytest.mark.usefixtures("db")
SIZE, COUNT = 200_000, 40


@pytest.fixture
def pages():
    @tool(effect="read")
    def fetch(number: int) -> dict:
        return {"token": f"secret-number-{number}", "text": "x" * SIZE}

    @tool(effect="read")
    def say(text: str) -> None: ...

    @workflow
    def pages(run, count: int) -> int:
        size = 0
        for number in range(count):
            page = fetch(number)
            size += len(page["text"])
        run.sleep(60)
        say(f"It was {page['token']}.")
        return size

    return pages


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_neither_running_nor_replaying_nor_cancelling_holds_every_result(pages):
    run(start(pages, count=1))
    task = start(pages, count=COUNT)

    def replay():
        actions.pause(THE_SERVER, task.pk)
        actions.resume(THE_SERVER, task.pk)
        assert run(task).waiting_for == "timer"

    def cancel():
        actions.cancel(THE_SERVER, task.pk)
        assert run(task).state == "cancelled"

    for work in (lambda: run(task), replay, cancel):
        assert peak_bytes(work) < SIZE * COUNT / 2


def test_a_replay_gets_each_result_whole_and_masks_its_secrets(pages):
    task = run(start(pages, count=3))
    advance(61)
    assert run(task).result == 3 * SIZE
    assert "secret-number" not in str(list(Event.objects.values_list("body")))


def test_saving_a_step_keeps_the_value_that_was_not_loaded(pages):
    task = run(start(pages, count=1))
    step = load_steps(task.steps.all())[0]
    assert step.unloaded == ("output",)
    step.save()
    assert len(task.steps.get(position=1).output["text"]) == SIZE


def test_a_lost_connection_while_a_result_is_read_is_no_change_of_code(pages, monkeypatch):
    task = run(start(pages, count=1))
    advance(61)

    def read(self, step, cls=None, original=ReadOnEachUse.__get__):
        if active_run.get(None) and "output" in step.unloaded:
            raise OperationalError("the connection is closed")
        return original(self, step, cls)

    with monkeypatch.context() as patch:
        patch.setattr(ReadOnEachUse, "__get__", read)
        assert run(task).waiting_for != "code"
    advance(3600)
    assert run(task).result == SIZE
