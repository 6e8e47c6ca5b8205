"""Keeps each task's tally up to date as its events are sealed. `format.tallies` says why."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from audit import bulk, signing
from audit.fields import read_body
from audit.findings import Finding
from audit.format import Invalid
from audit.format.leaves import LeafData, Record
from audit.format.tallies import TaskTally
from audit.models import READABLE_TIMES, Leaf, Tally

FIRST_EVENT = "task.submitted"
# The first event of a task has this key. Without it, deleting a tally would make its task pass for
# one from before tallies.
PROMISE = "tallied"


class NewLeaf(NamedTuple):
    """A leaf that is being added to the tree, with what the tally needs of its event."""

    data: LeafData
    hash: bytes
    task: UUID | None
    action: str


def extend(leaves: Iterable[NewLeaf]) -> None:
    """Add the leaves to the tallies of their tasks, in the transaction that seals them."""
    by_task = defaultdict(list)
    for leaf in leaves:
        if leaf.task:
            by_task[leaf.task].append(leaf)
    stored = read(by_task)
    extended = []
    for task, new in by_task.items():
        # One that has been tampered with is left as it is, or the new signature would bless it.
        if tally := stored.get(task, TaskTally(task, is_whole=new[0].action == FIRST_EVENT)):
            note = tally.with_leaves(leaf.hash for leaf in new).sign(signing.signer())
            extended.append({"task": task, "note": note})
    bulk.upsert(Tally, extended)


def read(tasks: Collection[UUID]) -> dict[UUID, TaskTally | None]:
    """Return the tally of each task that has one. It is None if it has been tampered with."""
    notes = Tally.objects.filter(task__in=tasks).values_list("task", "note")
    return {task: _checked(task, note) for task, note in notes}


def read_leaves(tasks: Collection[UUID]) -> dict[UUID, dict[int, LeafData]]:
    """Return the leaves that are marked as each task's, in order and by their index."""
    leaves = Leaf.objects.filter(task__in=tasks, at__range=READABLE_TIMES).order_by("index")
    found: dict[UUID, dict[int, LeafData]] = {task: {} for task in tasks}
    for task, index, *data in leaves.values_list("task", "index", *LeafData._fields):
        found[task][index] = LeafData._make(data)
    return found


def is_promised(event: Record) -> bool:
    """Whether the event begins a task that has to have a whole tally once it is sealed."""
    return event.action == FIRST_EVENT and PROMISE in read_body(event.body)


def find_problems(first_events: Iterable[Record], sealed_size: int) -> dict[UUID, str]:
    """Check the tallies of the tasks that these sealed events begin. Returns what is wrong."""
    tasks = [event.task for event in first_events if event.task and is_promised(event)]
    # Sealing goes on. In this order, the leaves can only be ahead of the tallies.
    stored, leaves = read(tasks), read_leaves(tasks)
    whole = {task: tally for task, tally in stored.items() if tally and tally.is_whole}
    problems = {task: problem_of(whole.get(task), leaves[task], sealed_size) for task in tasks}
    return {task: problem for task, problem in problems.items() if problem}


def problem_of(tally: TaskTally | None, leaves: Mapping[int, LeafData], sealed_size: int) -> str:
    """Say what is wrong with a task's tally, given its leaves. It is empty if nothing is."""
    if tally is None:
        return Finding.TALLY_IS_GONE()
    counted, later = list(leaves)[: tally.events], list(leaves)[tally.events :]
    is_behind = any(index < sealed_size for index in later)
    if is_behind or not tally.matches(leaves[index].hash() for index in counted):
        return Finding.TALLY_DIFFERS(count=f"{tally.events:,}")
    return ""


def _checked(task: UUID, note: str) -> TaskTally | None:
    # The earlier keys are in a file, which sealing should need only just after a change of key.
    for keys in (lambda: [signing.signer().key], signing.trusted_keys):
        with suppress(Invalid):
            tally = TaskTally.signed(note, keys())
            return tally if tally.task == task else None
    return None
