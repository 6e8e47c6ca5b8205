"""500 tasks inside a slow tool on one worker process: python -m benchmarks.slow_tools"""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from benchmarks.app import SLOW_SECONDS
from benchmarks.stack import attach, running, spread, time_tasks

TASKS, ROUNDS = 500, 3
SAMPLE_SECONDS = 0.1
# The submitter's own connections are among them, but not the one that counts.
IN_USE = """
    SELECT (SELECT count(*) FROM tasks_attempt WHERE outcome = 'running'), count(*) - 1
    FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user
"""


def resident_megabytes(worker):
    """Of the worker and the process that renews its leases."""
    return sum(process.memory_info().rss for process in [worker, *worker.children()]) / 1e6


def measure(site, database):
    worker, samples = site.process("worker-1"), []
    with ThreadPoolExecutor(1) as submitter:
        timed = submitter.submit(time_tasks, TASKS, "slow", SLOW_SECONDS)
        while not timed.done():
            samples.append((*database.execute(IN_USE).fetchone(), resident_megabytes(worker)))
            time.sleep(SAMPLE_SECONDS)
    return timed.result(), *map(max, zip(*samples, strict=True))


def main():
    with (
        running(f"--threads={TASKS}") as site,
        psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database,
    ):
        attach(site.env)
        seconds, inside, connections, megabytes = zip(
            *(measure(site, database) for _ in range(ROUNDS)), strict=True
        )
    print(f"Seconds until all are done: {spread(seconds, '.1f')}")
    print(f"Most inside the tool at once: {spread(inside)}")
    print(f"Most database connections, of all processes: {spread(connections)}")
    print(f"Most resident megabytes, of the worker and its lease renewer: {spread(megabytes)}")


if __name__ == "__main__":
    main()
