"""One worker process against two, and where the time goes: python -m benchmarks.workers"""

import subprocess
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.stack import (
    attach,
    interleaved,
    processor_seconds,
    ratios,
    running,
    spread,
    step_rate,
)
from tests.installation import AGENTOPS
from tests.waiting import until

THREADS = "--threads=8"
TASKS, STEPS = 300, 10


def measure(site, workers):
    """The step rate, the share of the cores in use, and each part's milliseconds for a step."""
    parts = {
        "Workers": [site.process("worker-1")],
        "PostgreSQL": [site.process("postgres")],
        "Clock": [site.process("clock")],
    }
    with ExitStack() as started:
        for _ in range(workers - 1):
            argv = [AGENTOPS, "worker", THREADS]
            parts["Workers"].append(
                more := psutil.Popen(argv, env=site.env, stdin=subprocess.DEVNULL)
            )
            started.callback(more.wait)
            started.callback(more.terminate)
        until(lambda: len(site.sql("SELECT FROM tasks_heartbeat WHERE part = 'worker'")) == workers)
        step_rate(TASKS // 10, STEPS)

        def spent():
            seconds = {name: sum(map(processor_seconds, each)) for name, each in parts.items()}
            return seconds | {"Submitter": time.process_time()}

        before, _ = spent(), psutil.cpu_percent()
        figures = {"Steps per second": step_rate(TASKS, STEPS), "Busy, %": psutil.cpu_percent()}
        return figures | {
            f"{name}, µs": 1e6 * (seconds - before[name]) / (TASKS * STEPS)
            for name, seconds in spent().items()
        }


def main():
    with running(THREADS) as site:
        attach(site.env)
        sides = interleaved(partial(measure, site, 1), partial(measure, site, 2), rounds=5)
    print("| | One worker | Two |")
    for name in sides[0][0]:
        medians = [f"{median(figures[name] for figures in side):,.0f}" for side in sides]
        print(f"| {name} | {' | '.join(medians)} |")
    one, two = ([figures["Steps per second"] for figures in side] for side in sides)
    print(f"Gain: {spread(ratios(two, one), '.2f')}")


if __name__ == "__main__":
    main()
