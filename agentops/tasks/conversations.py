"""The turns of a conversation: the tasks that one submitter has sent under one name.

An outside agent's calls have a conversation's name too, but they are no turns. `earlier_calls`
finds those.
"""

from datetime import datetime
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Max, QuerySet
from django.utils.translation import gettext

from agentops.db import advisory_locks
from agentops.sdk.values import digest
from agentops.tasks.models import LARGE_FIELDS, Task, WaitingFor, lock_task
from agentops.tasks.queue import wake
from audit.visibility import Visibility

MAX_NAME_CHARS = 200


def check_name(name: str) -> None:
    """Raise ValidationError if a conversation cannot have this name."""
    if len(name) > MAX_NAME_CHARS:
        refusal = gettext("A conversation's name has up to {count} characters.")
        raise ValidationError(refusal.format(count=MAX_NAME_CHARS))


def add_turn(task: Task, name: str) -> None:
    """Make an unsaved task the next turn. Save it in the same transaction."""
    # Without the lock, two turns that are sent at once could have one number, and run together.
    advisory_locks.acquire("turn", digest([task.submitted_by_id, name]))
    task.conversation = name
    task.turn_number = _all_turns(task).aggregate(last=Max("turn_number", default=0))["last"] + 1
    # Its first event has its prompt, which may quote one of them.
    task.known_secrets = earlier_turns(task).values_list("known_secrets", flat=True).first() or []


def earlier_turns(task: Task) -> QuerySet[Task]:
    """Return the turns before this one that its team may see, with the latest first.

    A turn that was run again is left out, because its rerun has its number.
    """
    earlier = _all_turns(task).filter(turn_number__lt=task.turn_number or 0, rerun=None)
    return earlier.filter(Visibility.of(task.team).condition()).order_by("-turn_number")


def neighbours(task: Task, teams: Visibility) -> tuple[Task | None, Task | None]:
    """Return the turns just before and just after this one, among those of these teams."""
    if task.turn_number is None:
        return None, None
    turns = _all_turns(task).filter(teams.condition(), rerun=None).order_by("turn_number")
    earlier = turns.filter(turn_number__lt=task.turn_number).last()
    return earlier, turns.filter(turn_number__gt=task.turn_number).first()


def has_later_turns(task: Task) -> bool:
    """Whether the task is a turn, and not the last of its conversation."""
    later = _all_turns(task).filter(turn_number__gt=task.turn_number or 0)
    return task.turn_number is not None and later.exists()


def ids_of_earlier_tasks(task: Task) -> list[UUID]:
    """Return the id of every run of every turn before this one."""
    if task.turn_number is None:
        return []
    earlier = _all_turns(task).filter(turn_number__lt=task.turn_number)
    return list(earlier.values_list("pk", flat=True))


def wake_next_turns(task: Task) -> None:
    """Wake the turns that may have been waiting for this one, which has just ended."""
    later = _all_turns(task).filter(turn_number__gt=task.turn_number, finished_at=None, rerun=None)
    # Each team has its own next turn, since it waits only for the turns that it may see.
    first_of_each_team = later.order_by("team", "turn_number").distinct("team")
    for turn in sorted(first_of_each_team.defer(*LARGE_FIELDS), key=lambda t: t.turn_number or 0):
        if (turn := lock_task(turn.pk, is_brief=True)).waiting_for in ("", WaitingFor.TURN):
            wake(turn)


def earlier_calls(task: Task) -> QuerySet[Task]:
    """Return the outside calls before this one in its conversation.

    Each user has their own conversations, even if the names are the same. One conversation may
    have the calls of several teams, and those of other teams are left out.
    """
    if not task.conversation:
        return Task.objects.none()
    return calls_before(task.created_at, task.conversation, task.submitted_by_id, task.team)


def calls_before(
    moment: datetime, conversation: str, submitter_id: int | None, team: str
) -> QuerySet[Task]:
    """Return what `earlier_calls` does for a task with these fields."""
    same = Task.objects.filter(conversation=conversation, submitted_by=submitter_id)
    return same.filter(Visibility.of(team).condition(), turn_number=None, created_at__lt=moment)


def _all_turns(task: Task) -> QuerySet[Task]:
    same = Task.objects.filter(conversation=task.conversation, submitted_by=task.submitted_by_id)
    return same.exclude(turn_number=None)
