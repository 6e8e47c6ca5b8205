import json
import sys
import tempfile
import time
from collections import Counter

from tests.installation import Installation
from tests.waiting import until

TARGET = 0.995
STEPS = ["find", "reserve", "charge", "quote", "ship", "record"]
READS = {"find", "quote"}


def log(site, name):
    return [tuple(json.loads(line)) for line in (site.home.path / f"{name}.jsonl").open()]


def main(count=1000):
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(
            directory, AGENTOPS_APPS="tests.flaky.app", AGENTOPS_LOG_LEVEL="ERROR"
        ) as site,
    ):
        agent = site.up("--workers", "2").add_user("agent", "agent")
        started = time.monotonic()
        for order in range(count):
            agent.submit("fulfil", order=order)
        until(lambda: not site.sql("SELECT FROM tasks_task WHERE finished_at IS NULL"), 900)
        seconds = time.monotonic() - started
        completed = agent.every("/tasks", state="completed")
        requests, served = log(site, "requests"), log(site, "served")

    effects = Counter((order, step) for order, step in served if step not in READS)
    failures = [order for order, _, fault in requests if fault]
    doubled = [effect for effect, times in effects.items() if times > 1]
    print(f"requests that failed: {len(failures)} of {len(requests)}")
    print(f"tasks that met no failure: {count - len(set(failures))} of {count}")
    print(f"tasks completed: {len(completed)} of {count}")
    print(f"effects: {effects.total()}, of them doubled: {len(doubled)}")
    print(f"time: {seconds:.0f} s")
    assert len(completed) >= TARGET * count
    assert not doubled
    for task in completed:
        order = task["input"]["order"]
        assert task["result"] == [f"{step} {order}" for step in STEPS]
        assert all(effects[order, step] for step in set(STEPS) - READS)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
