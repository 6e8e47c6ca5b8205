"""Workflows that continue as new, and ways to reach their tasks."""

from agentops import Run, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.tasks import family, sent_events
from agentops.tasks.models import Task
from tests.driving import (
    fresh,
)


def in_two_tasks(first=lambda run: None, second=lambda run: run.wait_for("go"), **options):
    """A workflow that does one thing, continues as new with its result, and does the other."""

    @workflow(**{"name": "flow"} | options)
    def flow(run: Run, is_second: bool = False, kept=None):
        if not is_second:
            run.continue_as_new(is_second=True, kept=first(run))
        return second(run)

    return flow


def mailbox():
    """It continues after each letter, and returns them all at an empty one."""

    @workflow
    def collect(run: Run, letters: tuple[str, ...] = ()) -> tuple[str, ...]:
        if letter := run.wait_for("letter"):
            run.continue_as_new(letters=(*letters, letter))
        return letters

    return collect


def latest(task):
    return Task.objects.get(pk=family.current_id(fresh(task)))


def send(task, *letters, **options):
    for letter in letters:
        sent_events.send(THE_SERVER, task.pk, "letter", letter, **options)
