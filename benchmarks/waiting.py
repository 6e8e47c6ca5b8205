"""The step rate beside 100,000 waiting tasks: python -m benchmarks.waiting"""

from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import psycopg

from benchmarks.stack import (
    attach,
    copy,
    frozen_between_turns,
    interleaved,
    ratios,
    running,
    spread,
    step_rate,
)
from tests.waiting import until

WAITING = 100_000


def fill(site, waiting=WAITING):
    """Half wait for an approval and half for a timer, as copies of one real task of each kind."""
    agent = site.add_user("agent", "agent")
    tasks = [agent.submit(workflow) for workflow in ("reviewed", "sleeping")]
    until(lambda: all(agent.get(f"/tasks/{task}")["waiting_for"] for task in tasks))
    series = f"generate_series(2, {waiting // 2}) n"
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        for task in tasks:
            id, request = f"md5('{task}' || n)::uuid", "md5('request' || n)::uuid"
            asked = {"approval_id": f"CASE WHEN approval_id IS NOT NULL THEN {request} END"}
            with database.transaction():
                copy(database, "tasks_task", f"id = '{task}'", series, id=id)
                copy(
                    database, "approvals_approval", f"task = '{task}'", series, id=request, task=id
                )
                copy(database, "tasks_step", f"task_id = '{task}'", series, task_id=id, **asked)
        # Otherwise the new rows are counted after the vacuum, and autovacuum soon does it again.
        database.execute("SELECT pg_stat_force_next_flush()")
        database.execute("VACUUM ANALYZE")
    assert site.sql("SELECT count(*) FROM tasks_task WHERE state = 'waiting'") == [(waiting,)]


@contextmanager
def side(site):
    """Gives a function that measures. Between its turns, the whole installation is frozen."""
    with (
        ProcessPoolExecutor(1, get_context("spawn"), attach, [site.env]) as submitter,
        frozen_between_turns(
            site.supervisor.pid, lambda: submitter.submit(step_rate).result()
        ) as take_turn,
    ):
        yield take_turn


def main():
    with running("--threads=8") as empty, running("--threads=8") as full:
        fill(full)
        with side(empty) as on_empty, side(full) as on_full:
            alone, beside = interleaved(on_empty, on_full)
    print(f"| None waiting | {WAITING:,} waiting | Ratio |")
    print(f"| {spread(alone)} | {spread(beside)} | {spread(ratios(beside, alone), '.2f')} |")


if __name__ == "__main__":
    main()
