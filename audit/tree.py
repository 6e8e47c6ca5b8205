"""Reads the stored Merkle tree and its events, and proves that an event is in it.

The arithmetic of the tree is in `format.merkle`.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from django.db import DataError
from django.db.models import Exists, Max, OuterRef, QuerySet, TextField
from django.db.models.functions import Cast

from audit import search_columns
from audit.bulk import IsAmong
from audit.fields import OctetLength, read_body
from audit.format import Invalid, merkle
from audit.format.jsonl import ProvenEvent
from audit.format.leaves import LeafData, Record
from audit.format.notes import SealedRoot
from audit.models import Event, Leaf, Node, Seal

# Nodes below this level are worked out from their leaves.
LOWEST_STORED_LEVEL = 5
EVENTS_AT_ONCE = 200
# An event may have megabytes, and takes several times its size in memory.
BYTES_AT_ONCE = 4 * 1024 * 1024
NODES_AT_ONCE = 16
LEAVES_AT_ONCE = 128
# The body is read as the text that is stored, because that text is what gets hashed.
RECORD_COLUMNS = [Cast(name, TextField()) if name == "body" else name for name in Record._fields]
# The condition for the events that are in the tree.
HAS_LEAF = Exists(Leaf.objects.filter(event_id=OuterRef("pk")))


def records(events: QuerySet[Event]) -> Iterator[Record]:
    """Return the events in the form that is hashed."""
    return map(Record._make, events.values_list(*RECORD_COLUMNS))


def as_event(record: Record) -> Event:
    """Return an unsaved event with this content, and with its search columns worked out afresh."""
    body = read_body(record.body)
    derived = search_columns.derive(record.action, record.actor, record.tool, body)
    return Event(**record._asdict() | {"body": body}, **derived._asdict())


def split_ids(ids: Sequence[int], most: int = EVENTS_AT_ONCE) -> Iterator[list[int]]:
    """Split the ids into batches whose events can be held in memory together."""
    for start in range(0, len(ids), most):
        some = ids[start : start + most]
        events = Event.objects.filter(IsAmong("pk", some))
        sizes = dict(events.values_list("pk", OctetLength("body")))
        batch: list[int] = []
        total = 0
        for id in some:
            if batch and total + sizes.get(id, 0) > BYTES_AT_ONCE:
                yield batch
                batch, total = [], 0
            batch.append(id)
            total += sizes.get(id, 0)
        yield batch


def in_batches(ids: Sequence[int], among: QuerySet[Event] | None = None) -> Iterator[list[Record]]:
    """Yield the events with these ids, a batch at a time. The ids have to be sorted."""
    events = (Event.objects.all() if among is None else among).order_by("pk")
    for batch in split_ids(ids):
        yield list(records(events.filter(IsAmong("pk", batch))))


def read_leaves(start: int, end: int) -> dict[int, LeafData]:
    """Return the leaves from `start` up to, but not including, `end`, by their index."""
    return leaves_by_index(Leaf.objects.filter(index__range=(start, end - 1)))


def leaves_by_index(leaves: QuerySet[Leaf]) -> dict[int, LeafData]:
    """Return these leaves in order, by their index."""
    rows = leaves.order_by("index").values_list("index", *LeafData._fields)
    return {row[0]: LeafData._make(row[1:]) for row in rows}


def latest_seal() -> Seal | None:
    return Seal.objects.order_by("-size").first()


def sealed_size() -> int:
    """Return how many leaves the latest seal covers."""
    return Seal.objects.order_by("-size").values_list("size", flat=True).first() or 0


def stored_size() -> int:
    """Return how many leaves there are, going by the last one and not by any seal."""
    return int(Leaf.objects.aggregate(last=Max("index", default=-1))["last"]) + 1


def read_frontier() -> merkle.Frontier:
    """Work out the frontier of all stored leaves."""
    size = stored_size()
    subtree = Tree(Seal(size=size)).subtree
    peaks = [
        subtree(index << level, (index + 1) << level)
        for level, index in merkle.whole_subtrees(0, size)
    ]
    return merkle.Frontier(size, b"".join(peaks))


class Tree:
    """The tree of one seal. It remembers enough to prove neighbouring leaves cheaply."""

    def __init__(self, seal: Seal) -> None:
        self.seal = seal
        self.subtree = lru_cache(maxsize=512)(self._subtree)
        self._cached_hashes = lru_cache(maxsize=256)(self._read_hashes)

    def prove(self, events: Collection[Record]) -> Iterator[ProvenEvent]:
        """Yield each of the events that the seal covers, with its proof."""
        leaves = Leaf.objects.filter(
            event_id__in=[record.id for record in events], index__lt=self.seal.size
        )
        indexes = dict(leaves.values_list("event_id", "index"))
        for record in events:
            if (index := indexes.get(record.id)) is not None:
                yield ProvenEvent(
                    record, index, merkle.inclusion_proof(self.subtree, index, self.seal.size)
                )

    def holds(self, event: ProvenEvent) -> bool:
        """Whether the seal covers the event as it is now. Raises Invalid."""
        return self.has_leaf(event.leaf, event.record.hash())

    def has_leaf(self, index: int, hashed: bytes) -> bool:
        """Whether the seal covers a leaf with this hash at this index. Raises Invalid."""
        sealed = SealedRoot.parse_unverified(self.seal.note)
        path = merkle.inclusion_proof(self.subtree, index, self.seal.size)
        return merkle.includes(sealed.root, sealed.size, index, hashed, path)

    def _subtree(self, start: int, end: int) -> bytes:
        return merkle.range_hash(self._node, start, end)

    def _node(self, level: int, index: int) -> bytes:
        if 0 < level < LOWEST_STORED_LEVEL:
            start, half = index << level, 1 << (level - 1)
            left = self.subtree(start, start + half)
            right = self.subtree(start + half, start + 2 * half)
            return merkle.node_hash(left, right)
        at_once = NODES_AT_ONCE if level else LEAVES_AT_ONCE
        try:
            return self._cached_hashes(level, index - index % at_once, at_once)[index]
        except (KeyError, DataError):
            raise Invalid("Part of the tree is missing. Run `agentops audit verify`.") from None

    def _read_hashes(self, level: int, start: int, count: int) -> dict[int, bytes]:
        if level == 0:
            return {index: leaf.hash() for index, leaf in read_leaves(start, start + count).items()}
        nodes = Node.objects.filter(level=level, index__range=(start, start + count - 1))
        return {index: bytes(hashed) for index, hashed in nodes.values_list("index", "hash")}
