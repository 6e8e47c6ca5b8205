"""What the search index and sealing cost the step loop: python -m benchmarks.trail_cost"""

import tempfile
import threading
import time
from statistics import median

import psycopg

from benchmarks.steps import ROUNDS, attach, time_ours
from tests.installation import Installation
from tests.waiting import until

TASKS, STEPS = 100, 10
# How to take each away, and how to put it back.
WITHOUT = {
    "change": ("", ""),
    "search index": ("DROP INDEX event_by_text", "{index}"),
    "sealing": (
        "ALTER TABLE audit_event DISABLE TRIGGER USER",
        "ALTER TABLE audit_event ENABLE TRIGGER USER",
    ),
}
OLDEST = """
    SELECT extract(epoch FROM clock_timestamp() - min(at)) FROM audit_event
    WHERE id IN (SELECT event_id FROM audit_pending)
"""


def longest_unsealed(database):
    """Sampled while steps run, in a round of its own."""
    ages, running = [], threading.Thread(target=time_ours, args=[3 * TASKS, STEPS])
    running.start()
    while running.is_alive():
        ages.append(database.execute(OLDEST).fetchone()[0] or 0)
        time.sleep(0.01)
    return max(ages)


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, AGENTOPS_APPS="benchmarks.empty_app") as site,
        psycopg.connect(site.up().home.embedded_database_url(), autocommit=True) as database,
    ):
        attach(site)
        ((index,),) = site.sql("SELECT pg_get_indexdef('event_by_text'::regclass)")
        rates = {name: [] for name in WITHOUT}
        for _ in range(2 * ROUNDS):
            for name, (take_away, put_back) in WITHOUT.items():
                until(lambda: not site.sql("SELECT FROM audit_pending"))
                database.execute(take_away)
                rates[name].append(TASKS * STEPS / time_ours(TASKS, STEPS))
                database.execute(put_back.format(index=index))
        for name, (_, *rounds) in rates.items():
            print(f"| No {name} | {median(rounds):.0f} ({min(rounds):.0f} to {max(rounds):.0f}) |")
        print(f"Longest seen unsealed: {longest_unsealed(database) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
