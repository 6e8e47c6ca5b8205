"""Empty steps beside DBOS and LangGraph on the same PostgreSQL: python -m benchmarks.steps"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

from django.db import connection

from benchmarks import peers
from benchmarks.stack import attach, interleaved, machine, ratios, running, spread, step_rate

TASKS = 200


def peer_rate(threads, run_one):
    started = time.perf_counter()
    results = list(threads.map(lambda _: run_one(), range(TASKS)))
    elapsed = time.perf_counter() - started
    assert results == [sum(range(peers.STEPS))] * TASKS
    return TASKS * peers.STEPS / elapsed


def compare(url, at_a_time):
    with (
        peers.dbos(url) as dbos,
        peers.langgraph(url) as langgraph,
        ThreadPoolExecutor(at_a_time) as threads,
    ):
        ours, *theirs = interleaved(
            partial(step_rate, TASKS, peers.STEPS),
            partial(peer_rate, threads, dbos),
            partial(peer_rate, threads, langgraph),
        )
    ratio = spread(ratios(ours, map(max, *theirs)), ".2f")
    print(f"| {at_a_time} | {' | '.join(map(spread, (ours, *theirs)))} | {ratio} |", flush=True)


def main():
    names = f"DBOS {version('dbos')} | LangGraph {version('langgraph')}"
    print(f"{machine()}\n| At a time | AgentOps | {names} | Ratio to the faster |")
    with running("--threads=1") as site:
        attach(site.env)
        assert site.sql("SHOW fsync") == site.sql("SHOW synchronous_commit") == [("on",)]
        compare(site.home.embedded_database_url(), 1)
        connection.close()
        site.interrupt()
        compare(site.up("--threads=8").home.embedded_database_url(), 8)


if __name__ == "__main__":
    main()
