"""The people who have given a task a value of their own: an answer, an event or a result.

AgentOps cannot see which later calls use that value. So each of these people is a maker of every
later call, and cannot approve it. They may still settle the task's outcomes and escalations.
"""

from collections.abc import Iterable

from django.conf import settings

from agentops.tasks.models import Task


def add(task: Task, user_ids: Iterable[int]) -> None:
    """Note these users on a locked task."""
    choosers = sorted({*task.choosers, *user_ids})
    if choosers != task.choosers:
        task.choosers = choosers
        task.save(update_fields=["choosers"])


def of_later_calls(task: Task) -> list[int]:
    """Those who count as makers. In single-person mode the one owner has to check everything."""
    return [] if settings.AGENTOPS_SINGLE_PERSON else task.choosers
