"""Lets the clock's jobs sleep while they have nothing to do.

1. A job comes with a `Condition`, which says when it may have work.
2. The `Poller` evaluates the conditions of all jobs in one prepared statement, several times a
   second, and wakes each job whose condition is met.
3. The job does its usual run, and finds the work for itself. So a condition may be met too often,
   but never too seldom.

A condition that misses something delays a job, and cannot starve it. `job_runner` runs a job anyway
after a long sleep, and does not let one sleep that has failed. While the poller gets no answer,
every job runs at its full pace.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from time import monotonic

from agentops.db import statements

POLL_SECONDS = 0.15
MAX_SILENCE_SECONDS = 1
# The database's time, for a condition. Unlike the bare function, it lets a filter use an index.
NOW = "(SELECT agentops_now())"


@dataclass(frozen=True)
class Condition:
    """When a job may have work. Any one of the three parts is enough.

    The SQL runs all the time, so it has to find its answer in an index or in a small table.
    """

    # An SQL expression. The job is woken for as long as it is true.
    is_true: str = "false"
    # An SQL expression. The job is woken once whenever its value has changed.
    changes: str = "NULL"
    # For what only this process knows. It is given the database's time, and makes no query.
    is_due: Callable[[datetime], bool] = lambda moment: False


@dataclass
class _Sleeper:
    """A job as the poller knows it."""

    condition: Condition
    every: float
    woken: threading.Event = field(default_factory=threading.Event)
    polled_at: float = float("-inf")
    last_value: str | None = None


class Poller:
    """Wakes the jobs that may have work. Call `poll` every POLL_SECONDS."""

    def __init__(self) -> None:
        self._sleepers: dict[str, _Sleeper] = {}
        self._answered_at = monotonic()

    def add(self, job: str, condition: Condition, every: float) -> threading.Event:
        """Return an event that is set within `every` seconds whenever the condition is met."""
        self._sleepers[job] = _Sleeper(condition, every)
        return self._sleepers[job].woken

    def wake(self, job: str) -> None:
        """Wake a job that is known to have work, without waiting for the next poll."""
        self._sleepers[job].woken.set()

    def poll(self) -> None:
        """Evaluate the conditions whose turn it is, in one query, and wake their jobs."""
        started = monotonic()
        sleepers = self._whose_turn(started)
        statement = _statement([sleeper.condition for sleeper in sleepers])
        ((moment, truths, values),) = statements.query(statement)
        for sleeper, is_true, value in zip(sleepers, truths, values, strict=True):
            if sleeper.condition.is_due(moment) or is_true or value != sleeper.last_value:
                sleeper.woken.set()
            sleeper.polled_at, sleeper.last_value = started, value
        self._answered_at = monotonic()

    def wake_all_if_silent(self) -> None:
        """Wake every job if `poll` keeps failing or is stuck. Call this from another thread."""
        if monotonic() - self._answered_at > MAX_SILENCE_SECONDS:
            for job in self._sleepers:
                self.wake(job)

    def _whose_turn(self, at: float) -> list[_Sleeper]:
        """Return the jobs that cannot wait for the next poll, and all that run more often.

        With the latter there are only a few different statements to prepare.
        """
        sleepers, next_poll = self._sleepers.values(), at + POLL_SECONDS
        urgent = [each.every for each in sleepers if next_poll >= each.polled_at + each.every]
        slowest = max(urgent, default=0)
        return [each for each in sleepers if each.every <= slowest]


def _statement(conditions: list[Condition]) -> str:
    truths = ", ".join(f"({each.is_true})" for each in conditions)
    values = ", ".join(f"({each.changes})::text" for each in conditions)
    return f"SELECT agentops_now(), ARRAY[{truths}]::boolean[], ARRAY[{values}]::text[]"
