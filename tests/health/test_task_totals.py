"""The figures are read from hourly totals, and are the same as if every task had been read."""

import random
from datetime import timedelta
from importlib import import_module

import pytest
from django.db import connection, transaction
from django.db.models import F, Q

from agentops.accounts.callers import THE_SERVER
from agentops.health import figures, task_totals
from agentops.health.models import TaskTotal, TaskTotalChange
from agentops.tasks import pruning, rerun
from agentops.tasks.models import FINAL, SUMMED, Task
from audit.now import now
from audit.visibility import EVERYTHING, Visibility
from tests.driving import advance, in_thread, run

pytestmark = pytest.mark.usefixtures("db")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def ended(ago=timedelta(), **fields):
    fields = {"workflow": "a", "state": "completed", "finished_at": now() - ago} | fields
    return Task.objects.create(input={}, **fields)


def from_totals(since, period=HOUR, selected=None):
    groups = figures.finished_task_groups(since, period, selected or Q())
    return {
        (group.period, group.state, tuple(group.traits)): [
            getattr(group, name) for name in ("tasks", *SUMMED)
        ]
        for group in groups
    }


def from_tasks(since, period=HOUR, selected=None):
    sums = {}
    for task in Task.objects.filter(selected or Q(), finished_at__gte=since):
        if "dry_run" not in task.traits:
            start = task.finished_at - (task.finished_at - figures.ORIGIN) % period
            key, own = (start, task.state, tuple(task.traits)), [getattr(task, n) for n in SUMMED]
            before = sums.get(key, [0, *(value * 0 for value in own)])
            sums[key] = [a + b for a, b in zip(before, [1, *own], strict=True)]
    return sums


def counted():
    return sum(tasks for tasks, *_ in from_totals(now() - DAY).values())


def test_real_tasks_count_once_before_and_after_the_clock_adds_them(history):
    history.of_every_kind()
    since = now() - DAY
    assert counted() == 11
    assert from_totals(since) == from_tasks(since)
    task_totals.add_changes()
    assert not TaskTotalChange.objects.exists()
    assert from_totals(since) == from_tasks(since)


def test_a_task_writes_one_change_in_its_life_and_still_counts_after_pruning(history):
    failed = history.badly()
    run(rerun.rerun(THE_SERVER, failed.pk))
    advance(8 * 86400)
    pruning.prune()
    assert not Task.objects.filter(pruned_at=None).exists()
    assert list(TaskTotalChange.objects.values_list("tasks", flat=True)) == [1, 1]
    since = now() - 9 * DAY
    assert from_totals(since) == from_tasks(since)


def test_the_totals_are_read_in_place_of_the_tasks():
    ended()
    task_totals.add_changes()
    TaskTotal.objects.update(tasks=7)
    assert counted() == 7


def test_a_range_that_begins_within_an_hour_counts_only_its_part_of_it():
    hour = task_totals.next_hour(now() - DAY)
    for minutes in (0, 10, 20, 59, 60):
        ended(finished_at=hour + timedelta(minutes=minutes))
    task_totals.add_changes()
    for minutes, expected in ((0, 5), (10, 4), (11, 3), (60, 1)):
        groups = from_totals(hour + timedelta(minutes=minutes))
        assert sum(tasks for tasks, *_ in groups.values()) == expected


def test_a_task_that_commits_after_its_hour_was_added_up_counts():
    ended(3 * HOUR)
    with transaction.atomic():
        ended(3 * HOUR)
        in_thread(task_totals.add_changes).result()
    assert counted() == 2


def test_two_clocks_add_a_change_once():
    ended()
    with transaction.atomic():
        task_totals.add_changes()
        in_thread(task_totals.add_changes).result()
        assert in_thread(counted).result() == 1
    assert TaskTotal.objects.get().tasks == 1


def test_a_change_counts_once_if_the_clock_moves_it_while_the_figures_are_read():
    def with_the_clock_running(execute, query, *more):
        result = execute(query, *more)
        if "health_tasktotal" in query:
            in_thread(task_totals.add_changes).result()
        return result

    ended()
    with connection.execute_wrapper(with_the_clock_running):
        assert counted() == 1
    assert not TaskTotalChange.objects.exists()


def test_the_totals_agree_with_the_tasks_whatever_happens_to_those(monkeypatch):
    monkeypatch.setattr(task_totals, "MAX_CHANGES_PER_RUN", 3)
    chance = random.Random(1)

    def any_fields():
        return {
            "finished_at": now() - chance.random() * 8 * HOUR,
            "workflow": chance.choice("ab"),
            "team": chance.choice(["", "x", "y"]),
            "state": chance.choice(FINAL),
            "traits": chance.choice([[], [], ["retried"], ["declined", "rescued"], ["dry_run"]]),
            "queue_delay": chance.random() * HOUR,
            "recovery_time": chance.random() * HOUR,
            "recoveries": chance.randrange(9),
            "compensations": chance.randrange(9),
            "failed_compensations": chance.randrange(9),
        }

    for _ in range(150):
        ids = list(Task.objects.order_by("created_at").values_list("pk", flat=True))
        one = Task.objects.filter(pk=chance.choice(ids) if ids else None)
        match chance.choice(["end", "end", "change", "change", "delete", "add up"]):
            case "end":
                ended(**any_fields())
            case "change":
                one.update(**dict([chance.choice(list(any_fields().items()))]))
            case "delete":
                one.delete()
            case "add up":
                task_totals.add_changes()
        since = now() - chance.random() * 9 * HOUR
        period = chance.choice([HOUR / 4, HOUR, 3 * HOUR, DAY])
        teams = chance.choice([EVERYTHING, Visibility.of("x")])
        selected = figures.selection(teams, chance.choice(["", "a"]))
        assert from_totals(since, period, selected) == from_tasks(since, period, selected)


def test_the_migration_adds_up_the_tasks_that_had_ended_before_it(history):
    history.of_every_kind()
    history.stranded()
    Task.objects.filter(state="failed").update(finished_at=F("finished_at") - 40 * DAY)
    fill = import_module("agentops.health.migrations.0004_task_totals").Migration.operations[-1]
    with connection.cursor() as cursor:
        cursor.execute("DROP FUNCTION agentops_change_task_totals CASCADE")
        cursor.execute("DELETE FROM health_tasktotalchange")
        cursor.execute(*fill.sql)
    since = now() - 50 * DAY
    assert len(from_totals(since)) > 5
    assert from_totals(since) == from_tasks(since)
