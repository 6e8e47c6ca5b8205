"""A workflow goes on while its checkpoint is being stored, but nothing else does."""

import sys
from contextlib import contextmanager
from traceback import walk_stack

import pytest
from django.db import connection, transaction
from django.db.models import F

from agentops import Run, workflow
from agentops.db import statements
from agentops.tasks.models import Attempt, Step, Task, lock_task
from tests.driving import Pause, Shop, begin, fresh, start, until_blocked
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def is_waiting_for_a_checkpoint():
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    return any(frame.f_code is statements.Connection.receive.__code__ for frame in frames)


class TwoPurchases:
    """A task that stops inside its first tool, and again in its own code after that."""

    def __init__(self, then=lambda: None):
        self.in_tool, self.between = Pause(), Pause()
        self.shop = Shop(lambda item: self.in_tool())

        def body(run: Run):
            self.shop.buy("a")
            self.between()
            seen = then()
            self.shop.buy("b")
            return seen

        self.task = begin(body)
        self.worker = self.in_tool.holding(self.task)

    @contextmanager
    def checkpoint_held_up(self):
        with transaction.atomic():
            lock_task(self.task.pk)
            self.in_tool.end()
            assert self.between.reached.wait(60)
            until_blocked()
            yield

    def first_status(self):
        return self.task.steps.get(position=1).status

    def finish(self):
        self.between.end()
        self.worker.result(60)
        return fresh(self.task)


def test_it_is_stored_while_the_workflow_stays_in_its_own_code():
    two = TwoPurchases()
    two.in_tool.end()
    until(lambda: two.first_status() == "succeeded")
    assert two.finish().state == "completed"


def test_the_next_tool_waits_for_it():
    two = TwoPurchases()
    with two.checkpoint_held_up():
        two.between.end()
        until(is_waiting_for_a_checkpoint)
        assert two.first_status() == "running"
        assert two.shop.log == ["a"]
    assert two.finish().state == "completed"
    assert two.shop.log == ["a", "b"]


@pytest.mark.parametrize(
    "read_status",
    [
        lambda: Step.objects.get().status,
        lambda: statements.query("SELECT status FROM tasks_step")[0][0],
    ],
    ids=["by the ORM", "by a statement"],
)
def test_a_query_of_the_workflows_thread_waits_for_it(read_status):
    two = TwoPurchases(then=read_status)
    with two.checkpoint_held_up():
        two.between.end()
        until(is_waiting_for_a_checkpoint)
    assert two.finish().result == "succeeded"


def test_it_becomes_a_late_answer_if_the_lease_was_lost():
    two = TwoPurchases()
    with two.checkpoint_held_up():
        Task.objects.update(fence=F("fence") + 1)
    two.finish()
    assert two.shop.log == ["a"]
    assert Attempt.objects.get().late_output == "receipt for a"


def test_it_is_sent_again_if_its_connection_is_lost():
    two = TwoPurchases()
    with two.checkpoint_held_up(), connection.cursor() as cursor:
        cursor.execute("""
            SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
            WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))
        """)
        assert cursor.fetchall() == [(True,)]
    assert two.first_status() == "running"
    assert two.finish().state == "completed"
    assert two.shop.log == ["a", "b"]
    assert two.first_status() == "succeeded"


def test_workflows_that_stay_in_their_own_code_do_not_use_up_the_connections():
    shop, pauses = Shop(), [Pause() for _ in range(statements.MAX_CONNECTIONS + 1)]

    @workflow
    def linger(run: Run, number: int):
        shop.buy("a")
        pauses[number]()

    workers = [pause.holding(start(linger, number=n)) for n, pause in enumerate(pauses)]
    until(lambda: Step.objects.filter(status="succeeded").count() == len(pauses))
    for pause, worker in zip(pauses, workers, strict=True):
        pause.end()
        worker.result(60)
    assert Task.objects.filter(state="completed").count() == len(pauses)
