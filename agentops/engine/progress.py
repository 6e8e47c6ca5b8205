"""Stores a task's progress and its model's unfinished text, and tells its pages and streams.

Both are only for show. They are not in the trail, and what cannot be stored is dropped.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from uuid import UUID

from django.db import Error

from agentops.db.connections import connection_scope
from agentops.engine import live_updates
from agentops.sdk.context import CurrentStep
from agentops.sdk.event_loop import is_in_event_loop
from agentops.sdk.progress import Progress
from agentops.tasks.models import Attempt, Outcome, ProgressReport, Task

logger = logging.getLogger(__name__)

MAX_KEPT = 100

# One thread, so that the reports stay in order.
_for_async_tools = ThreadPoolExecutor(1, "progress")


def report(task: Task, position: int, progress: Progress) -> None:
    """Store the report, unless it is the same as the task's last one."""
    if is_in_event_loop():
        # Django refuses a query here, and an async tool must not be held up either.
        _for_async_tools.submit(report, task, position, progress)
        return
    reports = ProgressReport.objects.filter(task=task.pk).order_by("-pk")
    try:
        with connection_scope():
            if reports.values("text", "done", "total").first() == asdict(progress):
                return
            ProgressReport.objects.create(task_id=task.pk, position=position, **asdict(progress))
            reports.filter(pk__lte=reports.values("pk")[MAX_KEPT : MAX_KEPT + 1]).delete()
    except Error as error:
        logger.warning("The progress of %s was not stored: %r", task, error)
    else:
        live_updates.announce_progress(task.pk, task.team)


def store_draft(step: CurrentStep, text: str) -> None:
    """Store what a model has written so far, unless its attempt has ended."""
    attempt = Attempt.objects.filter(
        step__task=UUID(step.task_id),
        step__position=step.position,
        number=step.attempt,
        outcome=Outcome.RUNNING,
    )
    try:
        with connection_scope():
            if (found := attempt.only("team").first()) is None:
                return
            # Joined to its step, the update would not look at the outcome again after a wait.
            Attempt.objects.filter(pk=found.pk, outcome=Outcome.RUNNING).update(draft=text)
    except Error as error:
        logger.warning("A model's text in the task %s was not stored: %r", step.task_id, error)
    else:
        live_updates.announce_progress(step.task_id, found.team)
