"""Deletes the content of files that nothing needs any longer. The clock runs `prune`.

It looks at a file a day after it was last supplied, and when events that name it are archived.

1. If an event in the database names it, it stays until that event is archived.
2. If a task may still read it, or a legal hold covers its supply, it stays for another day.
3. Otherwise it is deleted. An archive whose events name it has its own copy.
"""

from collections import defaultdict
from collections.abc import Collection
from time import monotonic
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from agentops.files.models import Supply
from agentops.tasks.models import Task
from audit.file_contents import GRACE
from audit.models import Event, FileContent, FileMention, LegalHold
from audit.now import now

MAX_BATCH = 100
MAX_SECONDS = 5


def prune() -> None:
    """Look at the files that are due, for a few seconds at most."""
    give_up_at = monotonic() + MAX_SECONDS
    while _prune_batch() == MAX_BATCH and monotonic() < give_up_at:
        pass


@transaction.atomic
def _prune_batch() -> int:
    """Keep or delete some of the files that are due. Returns how many it looked at."""
    moment = now()
    # A locked one is being saved again, or given to a task.
    rows = FileContent.objects.filter(check_at__lte=moment).select_for_update(skip_locked=True)
    due = set(rows.order_by("check_at").values_list("pk", flat=True)[:MAX_BATCH])
    if not due:
        return 0
    named = _named_by_events(due)
    needed = _needed_by_tasks(due - named) | _under_legal_hold(due - named)
    FileContent.objects.filter(pk__in=named).update(check_at=None)
    FileContent.objects.filter(pk__in=needed).update(check_at=moment + GRACE)
    unneeded = due - named - needed
    FileContent.objects.filter(pk__in=unneeded).delete()
    Supply.objects.filter(sha256__in=unneeded, task=None).delete()
    return len(due)


def _named_by_events(digests: Collection[str]) -> set[str]:
    is_in_database = Exists(Event.objects.filter(pk=OuterRef("event_id")))
    mentions = FileMention.objects.filter(is_in_database, sha256=OuterRef("pk"))
    named = FileContent.objects.filter(Exists(mentions), pk__in=digests)
    return set(named.values_list("pk", flat=True))


def _needed_by_tasks(digests: Collection[str]) -> set[str]:
    """Return the files of tasks that still have their checkpoints, and so may yet run."""
    files_of: dict[UUID, set[str]] = defaultdict(set)
    supplied = Supply.objects.filter(sha256__in=digests).values_list("task", "sha256")
    named = FileMention.objects.filter(sha256__in=digests).values_list("task", "sha256")
    for task_id, sha256 in supplied.union(named):
        if task_id:
            files_of[task_id].add(sha256)
    needed: set[str] = set()
    while files_of:
        for task in Task.objects.filter(pk__in=files_of, pruned_at=None).only("pk"):
            needed |= files_of[task.pk]
        # A rerun has taken over the checkpoints, and with them the files.
        reruns = Task.objects.filter(rerun_of__in=files_of).values_list("pk", "rerun_of")
        files_of = {rerun: files_of[original] for rerun, original in reruns}
    return needed


def _under_legal_hold(digests: Collection[str]) -> set[str]:
    # A supply has a task and a time, as an event has.
    holds = [hold.as_filter() for hold in LegalHold.objects.all()]
    if not holds:
        return set()
    held = Supply.objects.filter(Q(*holds, _connector=Q.OR), sha256__in=digests)
    return set(held.values_list("sha256", flat=True))
