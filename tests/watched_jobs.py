"""Runs a background job as the clock does, one round at a time, under a clock that a test moves."""

import threading

from agentops.tasks import job_runner, jobs
from tests.driving import in_thread


class WatchedJobs:
    """Replaces the monotonic clock by which jobs pause and count as stuck."""

    def __init__(self, monkeypatch):
        self.seconds = 1000.0
        self.stopped = threading.Event()
        for module in (jobs, job_runner):
            monkeypatch.setattr(module, "monotonic", lambda: self.seconds)
        monkeypatch.setattr(jobs, "_outage_logged_at", None)

    def add(self, name, work):
        return job_runner.Watcher(jobs.Job(name, work), 0.01, self.stopped)

    def run(self, *watchers, seconds=jobs.REPORT_AFTER_SECONDS + 1):
        """Run and check each job once a second."""
        for _ in range(seconds):
            for watcher in watchers:
                in_thread(watcher.job.run).result(60)
                watcher.check()
            self.seconds += 1

    def wait(self, watcher, seconds):
        """Only check on the job, which another thread is running."""
        for _ in range(0, seconds, 5):
            self.seconds += 5
            watcher.check()


def failing():
    return [(failure.job, failure.item) for failure in jobs.current_failures()]
