"""Runs a workflow in a thread of its own, so that one which never returns can be left behind."""

import threading
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta

from django.db import OperationalError, connection

from agentops.engine import parking, threads
from agentops.engine.leases import Unwind
from agentops.engine.replay import Replay
from agentops.engine.turn import Turn
from agentops.sdk.workflows import DEFAULT_TIMEOUT_SECONDS
from agentops.tasks import wishes
from agentops.tasks.models import Attempt, Ending, Outcome

# A workflow that is stuck in its own code notices a cancel within this.
LONGEST_LOOK_SECONDS = 30
SHORTEST_LOOK_SECONDS = 0.5


def run_workflow(turn: Turn) -> None:
    """Returns once the task is parked or final, or the lease is lost."""
    over = threading.Event()

    def replay() -> None:
        try:
            with suppress(Unwind), turn.in_engine():
                Replay(turn, over).run_workflow()
        finally:
            connection.close()
            over.set()

    if turn.visit:
        # No code of an app runs in such a turn.
        copy_context().run(replay)
        return
    limit = turn.workflow.timeout if turn.workflow else DEFAULT_TIMEOUT_SECONDS

    def seconds_left() -> float:
        return limit - (turn.task.worked + turn.lease.age()).total_seconds()

    if seconds_left() <= 0:
        turn.end(Ending.ROLL_BACK, _timed_out(limit))
    threads.start(replay)
    while not over.wait(min(max(seconds_left(), SHORTEST_LOOK_SECONDS), LONGEST_LOOK_SECONDS)):
        with suppress(OperationalError):
            _look_in(turn, timedelta(seconds=limit))


def _look_in(turn: Turn, limit: timedelta) -> None:
    with turn.lease.holding() as task:
        if task.worked >= limit and not task.ending:
            wishes.end(task, Ending.ROLL_BACK, _timed_out(limit.total_seconds()))
        # Cutting an attempt short would turn its answer into an unknown outcome.
        own = Attempt.objects.filter(step__task=task, outcome=Outcome.RUNNING, worker=task.worker)
        if task.ending and not own.exists():
            parking.requeue(task)


def _timed_out(seconds: float) -> str:
    return f"Timeout: the task has worked for its limit of {seconds:g} s."
