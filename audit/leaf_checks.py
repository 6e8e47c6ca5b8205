"""Compares leaves with the events that they stand for, for `verification` and `evidence`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from audit import archives, search_columns, tree
from audit.fields import read_body
from audit.findings import Finding
from audit.format.leaves import LeafData, Record, timestamp
from audit.format.notes import PublicKey
from audit.models import READABLE_TIMES, Archive, Event
from audit.search_columns import SearchColumns


class LeafState(StrEnum):
    """What has become of a leaf's event. The values are part of the format of an export."""

    INTACT = "intact"
    ARCHIVED = "archived"
    DESTROYED = "destroyed"
    CHANGED = "changed"
    SEARCH_CHANGED = "search_changed"
    REMOVED = "removed"


PROBLEMS = {
    LeafState.CHANGED: Finding.EVENT_CHANGED,
    LeafState.SEARCH_CHANGED: Finding.EVENT_SEARCH_CHANGED,
    LeafState.REMOVED: Finding.EVENT_REMOVED,
}


class CheckedLeaf(NamedTuple):
    number: int
    data: LeafData
    state: LeafState
    # Its event, if that is intact.
    record: Record | None = None
    # The archive that claims to have its event, but whose row is not genuine.
    forged_archive: Archive | None = None

    @property
    def problem(self) -> str | None:
        """A sentence that says what is wrong with its event, if anything is."""
        if self.state not in PROBLEMS:
            return None
        return PROBLEMS[self.state](id=self.data.event_id, at=timestamp(self.data.at))


def check(leaves: Mapping[int, LeafData], keys: Collection[PublicKey]) -> Iterator[CheckedLeaf]:
    """Yield each of the leaves with its state, in the order in which they are given."""
    items, in_archives = iter(leaves.items()), _ArchivedLeaves(keys)
    for ids in tree.split_ids([leaf.event_id for leaf in leaves.values()]):
        batch, rows = list(islice(items, len(ids))), _stored_rows(ids)
        absent = {number: leaf for number, leaf in batch if not rows[leaf.event_id]}
        unreadable = Event.objects.filter(pk__in=[leaf.event_id for leaf in absent.values()])
        unreadable_ids = set(unreadable.values_list("pk", flat=True))
        in_archives.look_up(absent.values())
        for number, leaf in batch:
            if number in absent and leaf.event_id not in unreadable_ids:
                yield in_archives.explain(number, leaf)
            else:
                yield _compare(number, leaf, rows[leaf.event_id])


def _stored_rows(ids: list[int]) -> dict[int, list[tuple[Record, SearchColumns]]]:
    # A list for each id, because whoever drops the primary key can store an id twice.
    rows_by_id, width = defaultdict(list), len(Record._fields)
    events = Event.objects.filter(pk__in=ids, at__range=READABLE_TIMES)
    for row in events.values_list(*tree.RECORD_COLUMNS, *SearchColumns._fields):
        rows_by_id[row[0]].append((Record._make(row[:width]), SearchColumns._make(row[width:])))
    return rows_by_id


def _compare(number: int, leaf: LeafData, rows: list[tuple[Record, SearchColumns]]) -> CheckedLeaf:
    if len(rows) != 1 or rows[0][0].digest() != leaf.digest:
        return CheckedLeaf(number, leaf, LeafState.CHANGED)
    ((record, columns),) = rows
    body = read_body(record.body)
    if columns != search_columns.derive(record.action, record.actor, record.tool, body):
        return CheckedLeaf(number, leaf, LeafState.SEARCH_CHANGED)
    return CheckedLeaf(number, leaf, LeafState.INTACT, record)


class _ArchivedLeaves:
    """Reads the archives that may explain absent events, each only once."""

    def __init__(self, keys: Collection[PublicKey]) -> None:
        self.keys = keys
        self.by_leaf: dict[int, Archive] = {}
        self.is_genuine: dict[str, bool] = {}

    def look_up(self, absent: Collection[LeafData]) -> None:
        if not (times := [leaf.at for leaf in absent]):
            return
        overlapping = Archive.objects.filter(oldest__lte=max(times), newest__gte=min(times))
        for archive in overlapping.exclude(name__in=self.is_genuine):
            self.is_genuine[archive.name] = archives.is_genuine(archive, self.keys)
            self.by_leaf |= dict.fromkeys(archive.leaves, archive)

    def explain(self, number: int, leaf: LeafData) -> CheckedLeaf:
        archive = self.by_leaf.get(number)
        if archive is None or not self.is_genuine[archive.name]:
            return CheckedLeaf(number, leaf, LeafState.REMOVED, forged_archive=archive)
        state = LeafState.DESTROYED if archive.is_destroyed else LeafState.ARCHIVED
        return CheckedLeaf(number, leaf, state)
