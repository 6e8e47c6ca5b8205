"""Empty steps beside the release, DBOS and LangGraph: python -m benchmarks.steps"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

from django.db import connection

from benchmarks import peers, release
from benchmarks.stack import attach, interleaved, machine, ratios, running, spread, step_rate

TASKS = 200


def peer_rate(run_all):
    started = time.perf_counter()
    results = run_all()
    elapsed = time.perf_counter() - started
    assert results == [sum(range(peers.STEPS))] * TASKS
    return TASKS * peers.STEPS / elapsed


def queued_dbos_rate(at_a_time):
    with peers.dbos_queue(at_a_time) as run_all:
        return peer_rate(partial(run_all, TASKS))


def compare(url, at_a_time):
    with (
        release.running(f"--threads={at_a_time}") as released_rate,
        peers.dbos(url) as dbos,
        peers.langgraph(url) as langgraph,
        ThreadPoolExecutor(at_a_time) as threads,
    ):

        def in_threads(run_one):
            return list(threads.map(lambda _: run_one(), range(TASKS)))

        sides = {
            "AgentOps": partial(step_rate, TASKS, peers.STEPS),
            "The release": released_rate,
            f"DBOS {version('dbos')}": partial(peer_rate, partial(in_threads, dbos)),
            "DBOS, queued": partial(queued_dbos_rate, at_a_time),
            f"LangGraph {version('langgraph')}": partial(peer_rate, partial(in_threads, langgraph)),
        }
        figures = interleaved(*sides.values())
    print(f"| {at_a_time} at a time | Steps per second | AgentOps over that |")
    for name, rates in zip(sides, figures, strict=True):
        ratio = spread(ratios(figures[0], rates), ".2f")
        print(f"| {name} | {spread(rates)} | {ratio} |", flush=True)


def main():
    print(machine())
    with running("--threads=1") as site:
        attach(site.env)
        assert site.sql("SHOW fsync") == site.sql("SHOW synchronous_commit") == [("on",)]
        compare(site.home.embedded_database_url(), 1)
        connection.close()
        site.interrupt()
        compare(site.up("--threads=8").home.embedded_database_url(), 8)


if __name__ == "__main__":
    main()
