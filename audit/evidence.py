"""Gathers the events of a task and its relatives, and says whether any is missing.

It relies on nothing but the trail, and reads all of that as of one moment:

1. Find the relatives that the events name: children and reruns, and the ancestors that may have
   undone the task's effects.
2. Compare each task's leaves with its signed tally, and each leaf with its event.
3. Prove against the latest seal each event that no tally covers.
4. Where no tally shows that a task is whole, look for removed events from its time.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q

from audit import leaf_checks, signing, tallies, tree
from audit.fields import read_body
from audit.findings import Finding, Omission
from audit.format import Invalid
from audit.format.evidence import (
    LINES_STARTED,
    SPAWN,
    AbsentEvent,
    EvidenceHeader,
    as_task,
    named_children,
)
from audit.format.leaves import LeafData, Record, timestamp
from audit.format.notes import is_trusted_seal
from audit.format.tallies import TaskTally
from audit.leaf_checks import CheckedLeaf, LeafState
from audit.models import READABLE_TIMES, Archive, Event, Leaf, Pending, Seal

ENDINGS = ("task.completed", "task.failed", "task.rolled_back", "task.cancelled")
CONTINUED = "task.continued"
MAX_PROBLEMS = 20
# How far the trail is searched for removed events that may have been a task's.
MAX_EVENTS_SEARCHED = 200_000
READABLE_EVENTS = Event.objects.filter(at__range=READABLE_TIMES)


class Verdict(StrEnum):
    """Whether a task's evidence is complete."""

    COMPLETE = "complete"
    # The events that are not here were archived, or destroyed after their time.
    PARTLY_ARCHIVED = "partly_archived"
    # Nothing was found wrong, but no tally covers all of it.
    UNPROVEN = "unproven"
    BROKEN = "broken"


@dataclass
class TaskRecord:
    """What the trail has of one task."""

    id: UUID
    tally: TaskTally | None = None
    # The ids of its events that are as they were sealed, and of those that wait to be sealed.
    intact: list[int] = field(default_factory=list)
    unsealed: list[int] = field(default_factory=list)
    # Its leaves whose events are changed, removed, archived or destroyed.
    gaps: list[CheckedLeaf] = field(default_factory=list)
    first: Record | None = None
    has_ended: bool = False
    # The tasks before and after it in its chain.
    neighbours: list[UUID] = field(default_factory=list)
    # Its events match their leaves, but the leaves themselves may have been changed.
    is_in_doubt: bool = False

    @property
    def is_counted(self) -> bool:
        """Whether a tally covers all of its events, or will once its first one is sealed."""
        is_new = bool(self.first and self.first.id in self.unsealed)
        return self.tally.is_whole if self.tally else is_new


@dataclass
class Evidence:
    task: UUID
    seal: Seal | None
    # The task itself comes first, and its ancestors last.
    records: dict[UUID, TaskRecord]
    ancestors: set[UUID]
    problems: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if self.problems:
            return Verdict.BROKEN
        if not all(record.is_counted for record in self.records.values()):
            return Verdict.UNPROVEN
        return Verdict.PARTLY_ARCHIVED if self.gaps else Verdict.COMPLETE

    @property
    def gaps(self) -> list[CheckedLeaf]:
        return [gap for record in self.records.values() for gap in record.gaps]

    @property
    def task_ids(self) -> list[UUID]:
        return list(self.records)

    @property
    def sealed_count(self) -> int:
        return sum(len(record.intact) for record in self.records.values())

    @property
    def is_empty(self) -> bool:
        """Whether the trail knows nothing of such a task."""
        own = self.records[self.task]
        return not (own.tally or own.intact or own.unsealed or own.gaps)

    @property
    def limits(self) -> list[str]:
        """Sentences on what the evidence does not show, although nothing is wrong with it."""
        records, states = self.records.values(), [gap.state for gap in self.gaps]
        limits: list[str] = []
        if self.verdict == Verdict.UNPROVEN:
            limits.append(Omission.FROM_BEFORE_TALLIES())
        if count := states.count(LeafState.ARCHIVED):
            limits.append(Omission.EVENTS_ARCHIVED(count=f"{count:,}"))
        if count := states.count(LeafState.DESTROYED):
            limits.append(Omission.EVENTS_DESTROYED(count=f"{count:,}"))
        if count := sum(len(record.unsealed) for record in records):
            limits.append(Omission.EVENTS_UNSEALED(count=f"{count:,}"))
        in_chains = (id for record in records for id in record.neighbours)
        if others := [str(id) for id in in_chains if id not in self.records]:
            limits.append(Omission.REST_OF_THE_CHAIN(tasks=", ".join(others)))
        if not (states or self.problems or all(record.has_ended for record in records)):
            limits.append(Omission.EVENTS_TO_COME())
        return limits

    def header(self, with_relatives: bool) -> EvidenceHeader:
        """Return what an export says about its completeness."""
        records = self._exported(with_relatives)
        return {
            "task": str(self.task),
            "with_relatives": with_relatives,
            # They are signed again, so that the file needs only the key of today.
            "tallies": [each.tally.sign(signing.signer()) for each in records if each.tally],
            "is_counted": all(each.tally and each.tally.is_whole for each in records),
            "untallied": [str(each.id) for each in records if not each.tally],
            "absent": [_absent(each.id, gap) for each in records for gap in each.gaps],
            "problems": self.problems,
            "limits": self.limits,
        }

    def intact_ids(self, with_relatives: bool) -> list[int]:
        """Return the ids of the events for an export, in order."""
        return sorted(id for record in self._exported(with_relatives) for id in record.intact)

    def _exported(self, with_relatives: bool) -> list[TaskRecord]:
        return list(self.records.values()) if with_relatives else [self.records[self.task]]


def gather(task: UUID, read: Callable[[Record], object] = lambda record: None) -> Evidence:
    """Return the evidence of a task. `read` is given each event that is not known to be changed.

    It cannot be called inside a transaction.
    """
    with transaction.atomic(durable=True), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        family = _reachable([task], _children_and_reruns)
        ancestors = _reachable(family, _parents_and_reruns)[len(family) :]
        records = {id: TaskRecord(id) for id in (*family, *ancestors)}
        evidence = Evidence(task, tree.latest_seal(), records, set(ancestors))
        problems = dict.fromkeys(_Checks(evidence, read).problems())
    evidence.problems = list(problems)[:MAX_PROBLEMS]
    return evidence


def _reachable(start: list[UUID], relatives: Callable[[Event], list[UUID | None]]) -> list[UUID]:
    """Return these tasks, and then those that their events lead to."""
    found, generation = dict.fromkeys(start), start
    while generation:
        links = [tallies.FIRST_EVENT, "task.run_again", CONTINUED, LINES_STARTED]
        is_link = Q(action__in=links) | Q(tool=SPAWN)
        events = READABLE_EVENTS.filter(is_link, task__in=generation).only("action", "tool", "body")
        named = dict.fromkeys(id for event in events.order_by("pk") for id in relatives(event))
        generation = [id for id in named if id and id not in found]
        found |= dict.fromkeys(generation)
    return list(found)


def _reruns(event: Event) -> list[UUID | None]:
    return [as_task(event.body.get(name)) for name in ("rerun_of", "as")]


def _children_and_reruns(event: Event) -> list[UUID | None]:
    # A child that continues is still its parent's work. Any other chain may go on without end, so
    # each of its tasks has evidence of its own.
    is_still_a_child = event.action == CONTINUED and event.body.get("is_child")
    later = [as_task(event.body.get("continued_as"))] if is_still_a_child else []
    return [*named_children(event.action, event.tool, event.body), *later, *_reruns(event)]


def _parents_and_reruns(event: Event) -> list[UUID | None]:
    return [as_task(event.body.get("parent")), *_reruns(event)]


def _neighbours(event: Record) -> list[UUID]:
    body = read_body(event.body)
    return list(filter(None, map(as_task, [body.get("continues"), body.get("continued_as")])))


class _Checks:
    """Fills in the records of one `Evidence`, and yields what is wrong with them."""

    def __init__(self, evidence: Evidence, read: Callable[[Record], object]) -> None:
        self.records, self.read, self.keys = evidence.records, read, signing.trusted_keys()
        self.tree = tree.Tree(evidence.seal) if evidence.seal else None
        self.size = evidence.seal.size if evidence.seal else 0
        self.stored_tallies = tallies.read(self.records)
        self.tallied = tallies.read_leaves(self.records)

    def problems(self) -> Iterator[str]:
        if self.tree and not is_trusted_seal(self.tree.seal.note, self.keys):
            for record in self.records.values():
                record.is_in_doubt = True
            yield Finding.SEAL_UNTRUSTED_HERE()
        events = Event.objects.filter(task__in=self.records)
        yield from self._check_sealed(dict(events.values_list("pk", "task")))
        unsealed = events.exclude(tree.HAS_LEAF)
        yield from self._check_unsealed(set(unsealed.values_list("pk", flat=True)))
        for record in self.records.values():
            record.tally = self.stored_tallies.get(record.id)
            if problem := self._tally_problem(record):
                record.is_in_doubt = True
            if problem := problem or _first_event_problem(record):
                yield Finding.ABOUT_A_TASK(id=str(record.id)[:8], finding=problem)
        yield from self._removed_nearby()

    def _check_sealed(self, task_of_event: dict[int, UUID | None]) -> Iterator[str]:
        task_of_leaf = {index: task for task, own in self.tallied.items() for index in own}
        leaves = {index: leaf for own in self.tallied.values() for index, leaf in own.items()}
        untallied_ids = task_of_event.keys() - {leaf.event_id for leaf in leaves.values()}
        leaves |= _read_leaves(Q(event_id__in=untallied_ids))
        in_order = dict(sorted(leaves.items(), key=lambda item: item[1].event_id))
        for leaf in leaf_checks.check(in_order, self.keys):
            task = task_of_leaf.get(leaf.number) or task_of_event[leaf.data.event_id]
            assert task is not None
            if leaf.record and leaf.number not in task_of_leaf and not self._is_proven(leaf):
                self.records[task].is_in_doubt = True
                yield Finding.EVENT_CHANGED_WITH_LEAF(id=leaf.record.id)
            if leaf.record:
                self.records[task].intact.append(leaf.record.id)
                self._take(self.records[task], leaf.record)
            else:
                self.records[task].gaps.append(leaf)
            if leaf.problem:
                yield leaf.problem

    def _is_proven(self, leaf: CheckedLeaf) -> bool:
        with suppress(Invalid):
            return bool(self.tree and self.tree.has_leaf(leaf.number, leaf.data.hash()))
        return False

    def _check_unsealed(self, ids: set[int]) -> Iterator[str]:
        waiting = sorted(Pending.objects.filter(pk__in=ids).values_list("pk", flat=True))
        for batch in tree.in_batches(waiting, READABLE_EVENTS):
            for event in batch:
                assert event.task is not None
                ids.remove(event.id)
                self.records[event.task].unsealed.append(event.id)
                self._take(self.records[event.task], event)
        for id in sorted(ids):
            yield Finding.EVENT_INSERTED(id=id)

    def _take(self, record: TaskRecord, event: Record) -> None:
        record.first = event if event.action == tallies.FIRST_EVENT else record.first
        if event.action in (tallies.FIRST_EVENT, CONTINUED):
            record.neighbours += _neighbours(event)
        record.has_ended |= event.action in ENDINGS
        self.read(event)

    def _tally_problem(self, record: TaskRecord) -> str:
        leaves, first = self.tallied[record.id], record.first
        is_promised = first and first.id in record.intact and tallies.is_promised(first)
        if is_promised and not record.is_counted:
            return Finding.TALLY_IS_GONE()
        has_one = leaves or record.id in self.stored_tallies
        return tallies.problem_of(record.tally, leaves, self.size) if has_one else ""

    def _removed_nearby(self) -> Iterator[str]:
        """Yield the removed events whose leaves name no task, where one may have been a task's."""
        spans = [span for span in map(_span_without_proof, self.records.values()) if span]
        if not spans:
            return
        start = min(first for first, _ in spans)
        end = min(max(last for _, last in spans), start + MAX_EVENTS_SEARCHED)
        is_absent = ~Exists(Event.objects.filter(pk=OuterRef("event_id")))
        absent = _read_leaves(Q(is_absent, task=None, event_id__range=(start, end)))
        for leaf in leaf_checks.check(absent, self.keys):
            if leaf.problem:
                yield Finding.EVENT_REMOVED_NEARBY(finding=leaf.problem)


def _first_event_problem(record: TaskRecord) -> str:
    if record.first or record.is_counted or record.gaps:
        return ""
    earliest = READABLE_EVENTS.filter(pk__in=record.intact[:1]).values_list("at", flat=True).first()
    archives = Archive.objects.filter(oldest__lte=earliest) if earliest else Archive.objects.all()
    return "" if archives.exists() else Finding.FIRST_EVENT_MISSING()


def _span_without_proof(record: TaskRecord) -> tuple[int, int] | None:
    """Return the range of ids in which a removed event of the task would not show in its tally.

    That includes the end of a task that has not ended, since an earlier tally could be put back.
    """
    if not record.intact or (record.is_counted and record.has_ended):
        return None
    first, last = min(record.intact), max(record.intact)
    start = last if record.is_counted else first
    end = last if record.has_ended else last + MAX_EVENTS_SEARCHED
    return start, end


def _read_leaves(condition: Q) -> dict[int, LeafData]:
    return tree.leaves_by_index(Leaf.objects.filter(condition, at__range=READABLE_TIMES))


def _absent(task: UUID, gap: CheckedLeaf) -> AbsentEvent:
    leaf = gap.data
    return {
        "task": str(task),
        "leaf": gap.number,
        "id": leaf.event_id,
        "at": timestamp(leaf.at),
        "retention": leaf.retention,
        "digest": leaf.digest.hex(),
        "why": gap.state.value,
    }
