"""Costs that must not grow with what is stored: python -m benchmarks.growth [NAME ...]"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from multiprocessing import get_context

import psycopg

from benchmarks.slow_tools import resident_megabytes
from benchmarks.stack import attach, copy, running, spread, time_tasks
from tests.waiting import until

ROUNDS = 5
WAKES = 30
POLICY = """
always_review_over: [10000 USD]
limits:
  - {name: daily, tool: charge, amount: 9000000 USD, per: day}
  - {name: each, tool: look_up, calls: 1, per: day, by: args.key, over: wait}
  - {name: pace, tool: ping, calls: 1, per: 2s, over: wait}
"""
EARLIER_CHARGES = """
    INSERT INTO guards_use (key, task, tool, amount, currency, marks, fate, at)
    SELECT gen_random_uuid(), gen_random_uuid(), 'charge', 1, 'USD', '{}', 'happened',
        now() - random() * interval '23 hours'
    FROM generate_series(1, %s - (SELECT count(*) FROM guards_use))
"""
TOTAL_IS_UP_TO_DATE = "SELECT FROM guards_runningtotal WHERE total > %s - 100"
WAITS_AT_STEP = """
    SELECT FROM tasks_step step JOIN tasks_task task ON task.id = task_id
    WHERE task.id = %s AND position = %s AND lease_expires_at IS NULL
"""


@contextmanager
def installation():
    """Gives the installation, a connection to its database, and an agent."""
    with (
        running("--threads=8") as site,
        psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database,
    ):
        apply_policy(site, POLICY)
        yield site, database, site.add_user("agent", "agent")


def apply_policy(site, source):
    file = site.home.path / "policy.yaml"
    file.write_text(source)
    site.command("policy", "apply", str(file))


def parked(agent, task, waiting_for, seconds=60):
    until(lambda: agent.get(f"/tasks/{task}")["waiting_for"] == waiting_for, seconds)
    return task


def result_of(agent, task):
    return until(lambda: agent.get(f"/tasks/{task}", wait=30)["result"], 300)


def rolling_limit():
    for uses in (2_000, 200_000):
        with (
            installation() as (site, database, _),
            ProcessPoolExecutor(1, get_context("spawn"), attach, [site.env]) as submitter,
        ):

            def step_ms(steps):
                timed = submitter.submit(time_tasks, 1, "charges", sum(range(steps)), steps=steps)
                return 1000 * timed.result() / steps

            database.execute(EARLIER_CHARGES, [uses])
            database.execute("VACUUM ANALYZE")
            step_ms(3)
            until(lambda uses=uses: site.sql(TOTAL_IS_UP_TO_DATE, uses))
            figures = [step_ms(100) for _ in range(ROUNDS)]
        print(f"A step under a limit with {uses:,} uses, in ms: {spread(figures, '.1f')}")


def held_keys():
    with installation() as (site, database, agent):
        result_of(agent, agent.submit("looking_up", key="first"))
        task = parked(agent, agent.submit("looking_up", key="first"), "limit")
        for keys in (1, 2_000):
            series, id = f"generate_series(2, {keys}) n", "md5('task' || n)::uuid"
            marks = "jsonb_build_object('~args.key', md5(n::text))"
            with database.transaction():
                copy(database, "tasks_task", f"id = '{task}'", series, id=id)
                copy(database, "guards_use", "tool = 'look_up'", series, key="n", marks=marks)
                copy(
                    database, "guards_hold", f"task_id = '{task}'", series, task_id=id, marks=marks
                )
            database.execute("VACUUM ANALYZE")
            times = result_of(agent, agent.submit("pings", count=ROUNDS + 1))
            assert site.sql("SELECT count(*) FROM tasks_task WHERE state = 'waiting'") == [(keys,)]
            gaps = [later - earlier for earlier, later in pairwise(times)]
            print(f"A 2 s limit beside {keys:,} held keys releases every: {spread(gaps, '.2f')} s")


def policy_change():
    for count in (50, 5_000):
        with installation() as (site, database, agent):
            task = parked(agent, agent.submit("reviewed"), "approval")
            series = f"generate_series(2, {count}) n"
            id, request = "md5('task' || n)::uuid", "md5('request' || n)::uuid"
            with database.transaction():
                copy(database, "tasks_task", f"id = '{task}'", series, id=id)
                copy(database, "approvals_approval", "true", series, id=request, task=id)
                copy(database, "tasks_step", "true", series, task_id=id, approval_id=request)
            database.execute("VACUUM ANALYZE")
            apply_policy(site, POLICY + "min_confidence: 0.8\n")
            changed_at, delays = time.time(), []
            for number in range(20):
                submitted_at = time.time()
                started_at = result_of(agent, agent.submit("looking_up", key=str(number)))
                delays.append(1000 * (started_at - submitted_at))
            until(lambda: not site.sql("SELECT FROM guards_recheck LIMIT 1"), 600)
            seconds = time.time() - changed_at
        print(f"A new task beside {count:,} requests starts after, in ms: {spread(delays)}")
        print(f"  All the requests were woken within {seconds:.0f} s")


def large_results():
    for count in (34, 334):
        with installation() as (site, _, agent):
            worker, megabytes = site.process("worker-1"), []

            def is_now(task, state, worker=worker, megabytes=megabytes):
                megabytes.append(resident_megabytes(worker))
                return site.sql("SELECT FROM tasks_task WHERE id = %s AND state = %s", task, state)

            task = agent.submit("exports", count=count)
            until(lambda task=task: is_now(task, "waiting"), 900)
            page = agent.http.get(f"/tasks/{task}/steps", params={"limit": 200}).raise_for_status()
            asked_at = time.time()
            agent.post(f"/tasks/{task}/cancel")
            until(lambda task=task: is_now(task, "cancelled"), 300)
            seconds = time.time() - asked_at
        print(f"{count} results of 500 KB: the worker has at most {max(megabytes):.0f} MB,")
        print(f"  a page of steps is {len(page.content) / 1e6:.1f} MB, a cancel {seconds:.1f} s")


def wakes():
    with running("--threads=8") as site:
        agent = site.add_user("agent", "agent")
        for steps in (200, 2_000):
            task, sent_at = agent.submit("watching", steps=steps, wakes=WAKES + 1), []
            for number in range(WAKES + 1):
                until(partial(site.sql, WAITS_AT_STEP, task, steps + 2 * number + 1), 120)
                if number == WAKES:
                    # Its successor has nothing in memory.
                    (worker := site.process("worker-1")).kill()
                    until(lambda worker=worker: site.process("worker-1") != worker)
                    result_of(agent, agent.submit("looking_up", key="warm"))
                sent_at.append(time.time())
                agent.post(f"/tasks/{task}/events/wake")
            times = zip(sent_at, result_of(agent, task), strict=True)
            *kept, replayed = (1000 * (started - sent) for sent, started in times)
            print(f"A wake after {steps:,} steps, in ms: {spread(kept)}")
            print(f"  On a worker that has to replay it: {replayed:.0f}")


CASES = {
    each.__name__: each for each in (rolling_limit, held_keys, policy_change, large_results, wakes)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
