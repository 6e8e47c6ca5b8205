"""Empty steps per second, beside DBOS on the same PostgreSQL: python -m benchmarks.steps"""

import os
import platform
import tempfile
import time
from importlib.metadata import version
from statistics import median

import django
from dbos import DBOS

from benchmarks.empty_app import our_workflow
from tests.installation import Installation

ROUNDS = 5
# Tasks, and steps in each.
SHAPES = [(100, 10), (1, 1000)]
POLL_SECONDS = 0.02


def attach(site: Installation) -> None:
    os.environ.clear()
    os.environ.update(site.env, DJANGO_SETTINGS_MODULE="agentops.site.settings")
    django.setup()


def time_ours(tasks: int, steps: int) -> float:
    """From the first submission to the last result, through Valkey and one worker process."""
    from agentops.accounts.callers import THE_SERVER
    from agentops.tasks.models import Task
    from agentops.tasks.submit import submit

    started = time.perf_counter()
    ids = [submit(THE_SERVER, our_workflow.name, {"steps": steps}).pk for _ in range(tasks)]
    submitted = Task.objects.filter(pk__in=ids)
    for id in ids:
        while Task.objects.filter(pk=id, finished_at=None).exists():
            time.sleep(POLL_SECONDS)
    elapsed = time.perf_counter() - started
    assert [task.result for task in submitted] == [sum(range(steps))] * tasks
    return elapsed


def time_theirs(tasks: int, steps: int) -> float:
    """Started straight in this process with no queue, which is DBOS's quickest way."""
    started = time.perf_counter()
    handles = [DBOS.start_workflow(their_workflow, steps) for _ in range(tasks)]
    results = [handle.get_result() for handle in handles]
    elapsed = time.perf_counter() - started
    assert results == [sum(range(steps))] * tasks
    return elapsed


@DBOS.step()
def their_step(number: int) -> int:
    return number


@DBOS.workflow()
def their_workflow(steps: int) -> int:
    return sum(their_step(number) for number in range(steps))


def report(tasks: int, steps: int) -> None:
    # The first round warms both up. They then take turns, so that drift hits both alike.
    rounds = [(time_ours(tasks, steps), time_theirs(tasks, steps)) for _ in range(ROUNDS + 1)][1:]
    ours, theirs = (
        [tasks * steps / seconds for seconds in side] for side in zip(*rounds, strict=True)
    )
    spread = [f"{median(side):.0f} ({min(side):.0f} to {max(side):.0f})" for side in (ours, theirs)]
    print(
        f"| {tasks} | {steps} | {spread[0]} | {spread[1]} | {median(ours) / median(theirs):.2f} |"
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, AGENTOPS_APPS="benchmarks.empty_app") as site,
    ):
        attach(site.up())
        url = site.home.embedded_database_url()
        DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
        print(f"| Tasks | Steps in each | AgentOps | DBOS {version('dbos')} | Ratio |")
        for shape in SHAPES:
            report(*shape)
        DBOS.destroy()


if __name__ == "__main__":
    main()
