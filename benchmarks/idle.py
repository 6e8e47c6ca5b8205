"""What an idle installation uses, and how soon it reacts: python -m benchmarks.idle"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import psycopg

from benchmarks.stack import processor_seconds, running, spread
from benchmarks.waiting import fill
from tests.waiting import until

WAITING = 10_000
# PostgreSQL may count a transaction this much later, and those of the start must be left out.
SETTLE_SECONDS = 11
# Long enough for its share of the work that comes every 30 or 60 s, such as pruning and autovacuum.
IDLE_SECONDS = 60
REACTIONS = 20
NAP_SECONDS = 1
PARTS = {
    "PostgreSQL": "postgres",
    "Clock": "clock",
    "Worker": "worker-1",
    "Web": "web",
    "Valkey": "valkey",
}
TRANSACTIONS = """
    SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()
"""
# Each gives the age of a task's first event, once that has got so far.
SEALED = """
    SELECT clock_timestamp() - at FROM audit_leaf
    WHERE event_id = (SELECT min(id) FROM audit_event WHERE task = %s)
"""
ANNOUNCED = f"{SEALED} AND index < (SELECT taken FROM audit_follower WHERE name = 'clock')"


def used_so_far(site):
    used = Counter({part: processor_seconds(site.process(name)) for part, name in PARTS.items()})
    used["Supervisor"] = sum(psutil.Process(site.supervisor.pid).cpu_times()[:2])
    used["All"] = used.total()
    [(used["Transactions"],)] = site.sql(TRANSACTIONS)
    return used


def print_use(sites):
    time.sleep(SETTLE_SECONDS)
    before = [used_so_far(site) for site in sites]
    time.sleep(IDLE_SECONDS)
    used = [used_so_far(site) - earlier for site, earlier in zip(sites, before, strict=True)]
    print(f"| Idle | None waiting | {WAITING:,} waiting |")
    for row in before[0]:
        unit, style = ("a second", ".1f") if row == "Transactions" else ("(cores)", ".4f")
        figures = " | ".join(f"{each[row] / IDLE_SECONDS:{style}}" for each in used)
        print(f"| {row} {unit} | {figures} |")


def milliseconds(database, query, task):
    """Ask far more often than `until` does, because the moment of the answer is the figure."""
    give_up_at = time.monotonic() + 60
    while not (row := database.execute(query, [task]).fetchone()):
        assert time.monotonic() < give_up_at, query
        time.sleep(0.003)
    return row[0].total_seconds() * 1000


def print_reactions(site):
    agent, sealed, announced, timers = site.add_user("submitter", "agent"), [], [], {}
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        for _ in range(REACTIONS):
            # By chance, so that neither the events nor the timers keep in step with the clock.
            time.sleep(random.uniform(0.05, 0.35))
            task = agent.submit("napping", seconds=NAP_SECONDS + random.random() / 2)
            sealed.append(milliseconds(database, SEALED, task))
            announced.append(milliseconds(database, ANNOUNCED, task))
            timers[task] = timer_of(site, task)
        ended = (
            "SELECT finished_at - '{}' FROM tasks_task WHERE id = %s AND finished_at IS NOT NULL"
        )
        late = [milliseconds(database, ended.format(at), task) for task, at in timers.items()]
    print("| Reaction | Milliseconds |")
    print(f"| From an event to its seal | {spread(sealed)} |")
    print(f"| From an event to its announcement | {spread(announced)} |")
    print(f"| From a timer's moment to the end of its task | {spread(late)} |")


def timer_of(site, task):
    query = "SELECT wake_at FROM tasks_task WHERE id = %s AND state = 'waiting'"
    return until(lambda: site.sql(query, task))[0][0]


def main():
    with ExitStack() as stack:
        both = [running(), running(apps="benchmarks.app,benchmarks.scheduled_app")]
        with ThreadPoolExecutor() as starting:
            empty, full = starting.map(stack.enter_context, both)
        fill(full, WAITING)
        print_use([empty, full])
        print_reactions(full)


if __name__ == "__main__":
    main()
