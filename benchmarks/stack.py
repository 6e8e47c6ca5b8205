"""A whole installation, with this process attached to it as a submitter."""

import os
import platform
import tempfile
import time
from contextlib import contextmanager, suppress
from statistics import median

import django
import psutil
from django.db import connection

from tests.installation import Installation
from tests.waiting import until

ROUNDS = 7
HAVE_ENDED = """
    SELECT bool_and(finished_at IS NOT NULL) FROM tasks_task
    WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1)::uuid))
"""


@contextmanager
def running(*flags, apps="benchmarks.app"):
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, AGENTOPS_APPS=apps) as site,
    ):
        yield site.up(*flags)
        if os.environ.get("AGENTOPS_HOME") == site.env["AGENTOPS_HOME"]:
            _detach()


def attach(environment):
    os.environ.clear()
    os.environ.update(environment, DJANGO_SETTINGS_MODULE="agentops.site.settings")
    django.setup()

    from agentops.commands.app_loading import load_apps

    load_apps()


def _detach():
    """Or this process's pools would warn that their server has gone."""
    from agentops.db import statements

    statements.close()
    connection.close()
    connection.close_pool()


def time_tasks(count, workflow, expected, **input):
    """From the first submission to the last result. The trail then catches up, untimed."""
    from agentops.accounts.callers import THE_SERVER
    from agentops.db import statements
    from agentops.tasks.models import Task
    from agentops.tasks.submit import submit
    from audit.actions import index
    from audit.models import Pending

    started = time.perf_counter()
    ids = [submit(THE_SERVER, workflow, input).pk for _ in range(count)]
    # A prepared query, because the ORM's would take a twentieth of the machine from the steps.
    until(lambda: statements.run(HAVE_ENDED, ids[-1:]) == (True,), 120)
    until(lambda: statements.run(HAVE_ENDED, ids) == (True,), 120)
    elapsed = time.perf_counter() - started
    results = Task.objects.filter(pk__in=ids).values_list("result", flat=True)
    assert list(results) == [expected] * count
    until(lambda: not (Pending.objects.exists() or index.backlog()))
    return elapsed


def step_rate(tasks=200, steps=10):
    return tasks * steps / time_tasks(tasks, "empty", sum(range(steps)), steps=steps)


def copy(database, table, source, count, **changes):
    """Copies of one real row. In a change, n counts them."""
    described = database.execute(f"SELECT * FROM {table} LIMIT 0").description
    columns = [each.name for each in described if each.name != "id" or "id" in changes]
    values = (changes.get(name, f'"{name}"') for name in columns)
    database.execute(
        f"""INSERT INTO {table} ("{'", "'.join(columns)}") SELECT {", ".join(values)}
        FROM {table}, {count} WHERE {source}"""
    )


def interleaved(*sides, rounds=ROUNDS):
    """Each side's figures. They take turns, so that drift hits all alike, after one to warm up."""
    figures = [[side() for side in sides] for _ in range(rounds + 1)][1:]
    return list(zip(*figures, strict=True))


@contextmanager
def frozen_between_turns(supervisor_pid, measure):
    """Gives `measure` as a side whose installation takes no processor time from the others."""

    def signal_all(how):
        for process in psutil.Process(supervisor_pid).children():
            how(process)

    def take_turn():
        signal_all(psutil.Process.resume)
        figure = measure()
        signal_all(psutil.Process.suspend)
        return figure

    try:
        yield take_turn
    finally:
        signal_all(psutil.Process.resume)


def processor_seconds(process):
    """With its children, living or ended. Unlike wall time, this holds on a busy machine."""
    seconds = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = each.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def ratios(figures, others):
    return [figure / other for figure, other in zip(figures, others, strict=True)]


def spread(figures, style=",.0f"):
    return f"{median(figures):{style}} ({min(figures):{style}} to {max(figures):{style}})"


def machine():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
