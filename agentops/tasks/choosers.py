"""The people who have given a task a value of their own: an answer, an event or a result.

AgentOps cannot see which later calls use that value. So each of these people is a maker of every
later call, and cannot approve it. They may still decide the task's outcomes and escalations.
"""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.db.models import F

from agentops.sdk.tools import Tool
from agentops.tasks import conversations, family
from agentops.tasks.models import Task
from approvals.kinds import Choice
from approvals.models import Decision


def add(task: Task, user_ids: Iterable[int]) -> None:
    """Add these users to the choosers of a locked task."""
    choosers = sorted({*task.choosers, *user_ids})
    if choosers != task.choosers:
        task.choosers = choosers
        task.save(update_fields=["choosers"])


def makers_of_next_call(task: Task, tool: Tool[..., Any]) -> list[int]:
    """Return the ids of the users who count as makers of the task's next call."""
    if settings.AGENTOPS_SINGLE_PERSON:
        # The one owner has to check everything.
        return []
    if tool.amount is None and not tool.irreversible:
        return task.choosers
    # A harmless call may be edited and approved by one person, but its result may lead to this one.
    return [*task.choosers, *unchecked_editors(task)]


def unchecked_editors(task: Task) -> set[int]:
    """Return the users who have edited a call that the task knows of, and approved it alone."""
    informed_by = [task.pk, *family.earlier_runs(task), *conversations.ids_of_earlier_tasks(task)]
    unchecked_edits = Decision.objects.filter(
        choice=Choice.EDIT,
        approval__task__in=informed_by,
        approval__voters__len=1,
        approval__voters__0=F("checker"),
    )
    return {*task.inheritance.editors, *unchecked_edits.values_list("checker", flat=True)}
