"""Runs each background job in a thread of its own, and reports the job while it fails.

A second thread watches each job, because a job that is stuck cannot report itself. The watcher
sends no query while its job is healthy. `agentops.tasks.jobs` decides what counts as failing.
"""

import logging
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from time import monotonic

from django.db import Error

from agentops.db.connections import connection_scope
from agentops.tasks import heartbeats, jobs
from agentops.tasks.jobs import Job, Problem, Work
from agentops.tasks.models import JobFailure
from audit.now import Now, now

logger = logging.getLogger(__name__)

CHECK_SECONDS = 2
# A longer gap between two checks means that the database was away, or the process was frozen.
MAX_GAP_SECONDS = 10
# How long a stopping process waits for a job's last run.
STOP_SECONDS = 10
# The threads of one job, of which each stuck one may hold a connection from the pool.
MAX_RUNNERS = 3
# A job that nothing wakes still runs this often, in case its condition has missed something.
MAX_SLEEP_SECONDS = 300


def start(
    work: Work,
    every: float,
    until: threading.Event,
    name: str,
    woken: threading.Event | None = None,
) -> threading.Thread:
    """Repeat the work, with `every` seconds between runs, until the event is set.

    People see `name` when the job fails. With `woken`, the job also sleeps between runs until that
    is set. The returned thread ends once the job has stopped, or has been waited for long enough.
    """
    watcher = Watcher(Job(name, work), every, until, woken)
    thread = threading.Thread(target=watcher.watch, name=f"watch {name}", daemon=True)
    thread.start()
    return thread


class Watcher:
    """Runs one job, and keeps its `JobFailure` row up to date."""

    def __init__(
        self, job: Job, every: float, until: threading.Event, woken: threading.Event | None = None
    ) -> None:
        self.job, self.every, self.until, self.woken = job, every, until, woken
        self.runners: list[threading.Thread] = []
        self.is_reported = False
        self.checked_at = monotonic()

    def watch(self) -> None:
        """Start the job, and check on it until the process stops."""
        self.start_runner()
        # The checks are a job too, so that one which fails is logged once and ends nothing.
        checking = Job(f"watch {self.job.name}", self.check)
        while not self.until.wait(CHECK_SECONDS):
            checking.run()
        if self.woken:
            self.woken.set()
        for runner in self.runners:
            runner.join(STOP_SECONDS)
        if self.is_reported:
            with connection_scope(), suppress(Error):  # The row runs out by itself.
                self._withdraw()

    def check(self) -> None:
        """Store the job's problem, or withdraw the one that is over."""
        if not (self.is_reported or self.job.may_have_problem()):
            self.checked_at = monotonic()
            return
        # The probes report an outage once, as the database's, and not once for each job. So a job
        # is blamed only for the time during which the database has answered these checks.
        try:
            moment = now()
        except Error:
            self._excuse_outage()
            raise
        if monotonic() - self.checked_at > MAX_GAP_SECONDS:
            self._excuse_outage()
        self.checked_at = monotonic()

        # Python cannot interrupt a thread, so a further one does the items after a stuck one.
        self.runners = [runner for runner in self.runners if runner.is_alive()]
        if 0 < len(self.runners) <= self.job.stuck_items() < MAX_RUNNERS:
            self.start_runner()
        if problem := self.job.problem():
            self._report(problem, moment)
        elif self.is_reported:
            self._withdraw()
            logger.warning('The job "%s" is no longer reported as failing.', self.job.name)

    def start_runner(self) -> None:
        """Start a thread that repeats the job. Any but the first ends when no item is stuck."""
        is_first = not self.runners

        def repeat() -> None:
            while not self.until.is_set() and (is_first or self.job.stuck_items()):
                has_finished = self.job.run()
                self.until.wait(self.every if has_finished else jobs.MIN_PAUSE_SECONDS)
                if is_first:
                    self._sleep_until_woken()

        self.runners.append(threading.Thread(target=repeat, name=self.job.name, daemon=True))
        self.runners[-1].start()

    def _excuse_outage(self) -> None:
        # The failure is forgotten, but its work is still to do, and a condition may be met once.
        if self.woken:
            self.woken.set()
        self.job.excuse_outage()

    def _sleep_until_woken(self) -> None:
        # Only a run tries a failed item again, or finds that it needs no more work.
        if self.woken and self.job.is_settled() and not self.until.is_set():
            self.woken.wait(MAX_SLEEP_SECONDS)
            # Before the run, so that work which comes during the run wakes the job again.
            self.woken.clear()

    def _report(self, problem: Problem, moment: datetime) -> None:
        failure, _ = JobFailure.objects.update_or_create(
            process=heartbeats.process_name(),
            job=self.job.name,
            defaults={
                "item": problem.item,
                "error": problem.error,
                "count": problem.count,
                "since": moment - timedelta(seconds=problem.seconds),
                "expires_at": Now() + heartbeats.ALIVE_FOR,
            },
        )
        if not self.is_reported:
            stack = f"\n{problem.stack}" if problem.stack else ""
            logger.error("%s %s%s", failure, problem.error, stack)
        self.is_reported = True

    def _withdraw(self) -> None:
        JobFailure.objects.filter(process=heartbeats.process_name(), job=self.job.name).delete()
        self.is_reported = False
