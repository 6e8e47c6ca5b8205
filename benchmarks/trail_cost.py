"""What the search index and sealing cost the step loop: python -m benchmarks.trail_cost"""

import threading
import time
from functools import partial

import psycopg

from benchmarks.stack import attach, interleaved, running, spread, step_rate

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
    ages, load = [], threading.Thread(target=step_rate)
    load.start()
    while load.is_alive():
        ages.append(database.execute(OLDEST).fetchone()[0] or 0)
        time.sleep(0.01)
    return max(ages)


def rate_without(database, take_away, put_back):
    ((index,),) = database.execute("SELECT pg_get_indexdef('event_by_text'::regclass)")
    database.execute(take_away)
    rate = step_rate()
    database.execute(put_back.format(index=index))
    return rate


def main():
    with (
        running("--threads=8") as site,
        psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database,
    ):
        attach(site.env)
        sides = [partial(rate_without, database, *statements) for statements in WITHOUT.values()]
        for name, rates in zip(WITHOUT, interleaved(*sides), strict=True):
            print(f"| No {name} | {spread(rates)} |")
        print(f"Longest seen unsealed: {longest_unsealed(database) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
