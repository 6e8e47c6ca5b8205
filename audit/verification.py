"""Recomputes the whole trail, and names whatever is not as it was sealed.

1. Go through the leaves in order, a range at a time. In each range:
   - check the signature and the file of each archive that starts there;
   - check that each leaf's event is unchanged, or that an archive explains its absence;
   - check that no event has a time far before those of earlier ones;
   - rebuild the tree, and compare it with the stored seals and nodes.
2. Check the signature of the latest seal, and that no leaf lies beyond it.
3. Compare the seals with their copies outside the database.
4. Look for events that were inserted past the trail's own triggers.

Each problem is a finding. The findings nearest to the start of the trail are reported.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from django.db import DataError, transaction
from django.db.models import Exists, OuterRef

from audit import archives, seal_files, sealing, search_columns, trail, tree
from audit.actors import Actor
from audit.format import Invalid
from audit.format.leaves import LeafData, Record, timestamp
from audit.format.merkle import Frontier
from audit.format.notes import PublicKey, SealedRoot
from audit.models import Archive, Event, Head, Leaf, Node, Pending, Seal
from audit.search_columns import SearchColumns

MAX_FINDINGS = 20
LEAVES_AT_ONCE = 2000
# Events are sealed in about the order of their times. No transaction is open for nearly this long.
MAX_DISORDER = timedelta(minutes=15)
# PostgreSQL has times that Python has not.
READABLE_TIMES = (datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))


@dataclass
class VerificationResult:
    """The numbers of events that were checked, and what was found wrong."""

    sealed: int = 0
    archived: int = 0
    destroyed: int = 0
    unsealed: int = 0
    # The most events that a seal from outside the database vouches for.
    anchored: int = 0
    findings: list[str] = field(default_factory=list)


def verify(
    actor: Actor,
    keys: Collection[PublicKey],
    seals: Path,
    progress: Callable[[int], object],
    clock_steps: Collection[int] = (),
) -> VerificationResult:
    """Verify the whole trail, and record the result in it.

    `seals` is the folder of the seal files. `progress` is called with each number of leaves done.
    `clock_steps` are the events at which the database's clock is known to have gone back.
    """
    with archives.exclusive_lock():
        result = _Verifier(keys, clock_steps).run(seals, progress)
    action = "audit.verification_failed" if result.findings else "audit.verified"
    with transaction.atomic():
        trail.append(action, actor, {"sealed": result.sealed, "findings": result.findings})
    if not result.findings:
        # Seal the result here, because there may be no clock running to do it.
        with suppress(Invalid):
            sealing.check_key_and_seal()
    return result


class _Verifier:
    """The state of one pass through the trail."""

    def __init__(self, keys: Collection[PublicKey], clock_steps: Collection[int]) -> None:
        self.keys = keys
        self.clock_steps = clock_steps
        self.result = VerificationResult()
        # Each has the index of the leaf that it is about, by which they are sorted.
        self.findings: list[tuple[int, str]] = []
        # The tree as it is rebuilt, and the size up to which it is known to match the seals.
        self.frontier = Frontier()
        self.matched_size = 0
        # Once the rebuilt tree differs, no later seal can match, so none is compared any more.
        self.has_diverged = False
        self.latest_time = READABLE_TIMES[0]
        self.is_in_the_past = False
        # The first leaf and the name of each archive. The next one to check is last.
        self.unchecked_archives = list(
            Archive.objects.order_by("-first_leaf").values_list("first_leaf", "name")
        )
        # The leaves ahead whose events are in an archive, and whether that is destroyed.
        self.is_destroyed_by_leaf: dict[int, bool] = {}

    def run(self, seals: Path, progress: Callable[[int], object]) -> VerificationResult:
        with transaction.atomic():
            # The lock keeps a batch from being sealed between the next two reads.
            Head.objects.select_for_update().first()
            latest = tree.latest_seal()
            size = latest.size if latest else 0
            uncovered = Leaf.objects.exclude(index__range=(0, size - 1)).order_by("index").first()
        self._check_leaves(size, progress)
        if latest and not self._is_signed(latest.note):
            self._report(size, "The latest seal is not signed by a trusted key.")
        if uncovered:
            self._report(size, f"No seal covers event {uncovered.event_id}, though it has a leaf.")
        self._check_seal_files(seals, size)
        self._check_inserted(size)
        self.result.sealed, self.result.unsealed = size, Pending.objects.count()
        self.result.findings = [text for _, text in self.findings]
        return self.result

    def _check_leaves(self, size: int, progress: Callable[[int], object]) -> None:
        start: int | None = 0
        while start is not None and start < size:
            end = min(start + LEAVES_AT_ONCE, size)
            try:
                self._check_range(start, end)
            except DataError as error:
                self._report_divergence(
                    start, f"Something among leaves {start} to {end - 1} was changed: {error}"
                )
            progress(end - start)
            if self.has_diverged:
                # A forged size may be huge, so skip to the next leaf that exists.
                later = Leaf.objects.filter(index__gte=end).order_by("index")
                start = later.values_list("index", flat=True).first()
            else:
                start = end

    def _report(self, index: int, text: str) -> None:
        self.findings = sorted([*self.findings, (index, text)])[:MAX_FINDINGS]

    def _check_range(self, start: int, end: int) -> None:
        leaves = list(tree.read_leaves(start, end).items())
        while self.unchecked_archives and self.unchecked_archives[-1][0] < end:
            self._check_archive(self.unchecked_archives.pop()[1])
        for offset in range(0, len(leaves), tree.EVENTS_AT_ONCE):
            self._check_events(leaves[offset : offset + tree.EVENTS_AT_ONCE])
        if not self.has_diverged:
            self._check_tree(dict(leaves), start, end)

    def _check_events(self, leaves: list[tuple[int, LeafData]]) -> None:
        """Compare each leaf with its event."""
        events = Event.objects.filter(pk__in=[leaf.event_id for _, leaf in leaves])
        readable = events.filter(at__range=READABLE_TIMES)
        # A list for each id, because whoever drops the primary key can store an id twice.
        rows_by_id, width = defaultdict(list), len(Record._fields)
        for row in readable.values_list(*tree.RECORD_COLUMNS, *SearchColumns._fields):
            record = Record._make(row[:width])
            rows_by_id[record.id].append((record, SearchColumns._make(row[width:])))
        for index, leaf in leaves:
            id, rows = leaf.event_id, rows_by_id[leaf.event_id]
            is_in_an_archive = index in self.is_destroyed_by_leaf
            problem = None
            if len(rows) == 1:
                problem = _event_problem(*rows[0], leaf.digest)
            elif rows or not is_in_an_archive:
                problem = "was changed" if events.filter(pk=id).exists() else "was removed"
            if is_in_an_archive:
                if self.is_destroyed_by_leaf.pop(index):
                    self.result.destroyed += 1
                else:
                    self.result.archived += 1
            self._check_time(index, id, leaf.at)
            if problem:
                self._report(index, f"Event {id} of {timestamp(leaf.at)} {problem}.")

    def _check_time(self, index: int, id: int, at: datetime) -> None:
        """Report an event whose time is far in the past. Of several in a row, only the first.

        It is compared with the latest time so far, because small steps back could add up.
        """
        self.latest_time = at if id in self.clock_steps else max(at, self.latest_time)
        is_past = at < self.latest_time - MAX_DISORDER
        if is_past and not self.is_in_the_past:
            self._report(
                index,
                f"Event {id} of {timestamp(at)} was inserted with a past time. "
                f"If the database's clock was set back then, give --clock-step {id}.",
            )
        self.is_in_the_past = is_past

    def _check_tree(self, leaves: dict[int, LeafData], start: int, end: int) -> None:
        """Add the leaves to the rebuilt tree, and compare it with the stored seals and nodes."""
        notes = dict(Seal.objects.filter(size__range=(start + 1, end)).values_list("size", "note"))
        nodes: dict[tuple[int, int], bytes] = {}
        for index in range(start, end):
            if index not in leaves:
                self._report_divergence(
                    index, f"{_describe_leaf(index)} was removed, with its leaf."
                )
                return
            for level, position, hashed in self.frontier.add(leaves[index].hash()):
                if level >= tree.LOWEST_STORED_LEVEL:
                    nodes[level, position] = hashed
            if (note := notes.get(index + 1)) and not self._check_seal(note):
                return
        stored = Node.objects.filter(pk__in=list(nodes)).values_list("level", "index", "hash")
        if {(level, position): hashed for level, position, hashed in stored} != nodes:
            self._report(end, f"The stored proofs of {_describe_range(start, end)} were changed.")

    def _check_seal(self, note: str) -> bool:
        """Compare a seal with the rebuilt tree. Returns False if the tree has diverged.

        A matching seal's signature is not checked, because the latest one covers all before it.
        """
        size = self.frontier.size
        with suppress(Invalid):
            sealed = SealedRoot.parse_unverified(note)
            if (sealed.size, sealed.root) == (size, self.frontier.root()):
                self.matched_size = size
                return True
        what = _describe_range(self.matched_size, size)
        if self._is_signed(note):
            self._report_divergence(
                self.matched_size, f"Something among {what} was changed, with its leaf."
            )
        else:
            self._report(size, f"The seal over {what} was changed.")
        return not self.has_diverged

    def _report_divergence(self, index: int, text: str) -> None:
        self.has_diverged = True
        self._report(index, text)

    def _check_seal_files(self, folder: Path, size: int) -> None:
        """Compare the seals with their copies, since they could all have been made again."""
        first_differing = self._first_differing_copy(folder, size)
        if first_differing is None:
            return
        sizes = map(_seal_size, seal_files.read_seals(folder))
        if first_differing > size:
            self._report(
                size,
                f"The trail was cut off: it has {size:,} sealed events, and had {max(sizes):,}. "
                f"{_describe_leaf(size)} is the first that is missing.",
            )
        else:
            agreed = max((covered for covered in sizes if covered < first_differing), default=0)
            self._report(
                agreed,
                f"A seal kept outside the database differs from it over "
                f"{_describe_range(agreed, first_differing)}. "
                "The trail was rewritten there, or cut off and carried on.",
            )

    def _first_differing_copy(self, folder: Path, size: int) -> int | None:
        """Return the size of the smallest signed copy that the database lacks. Sets `anchored`."""
        smallest: int | None = None
        notes = seal_files.read_seals(folder)
        while batch := [(_seal_size(note), note) for note in islice(notes, LEAVES_AT_ONCE)]:
            stored = Seal.objects.in_bulk([covered for covered, _ in batch])
            for covered, note in batch:
                is_smallest = smallest is None or covered < smallest
                if covered in stored and stored[covered].note == note:
                    self.result.anchored = max(self.result.anchored, min(covered, size))
                elif covered > 0 and is_smallest and self._is_signed(note):
                    smallest = covered
        return smallest

    def _check_inserted(self, size: int) -> None:
        """Report unsealed events that have a past time, or that do not wait to be sealed."""
        waiting = Event.objects.filter(
            pk__in=Pending.objects.values("pk"), at__range=READABLE_TIMES
        )
        unsealed = waiting.exclude(Exists(Leaf.objects.filter(event_id=OuterRef("pk"))))
        for id, at in unsealed.order_by("pk").values_list("pk", "at")[:LEAVES_AT_ONCE]:
            self._check_time(size, id, at)
        has_leaf = Exists(Leaf.objects.filter(event_id=OuterRef("pk")))
        strays = Event.objects.filter(~has_leaf, ~Exists(Pending.objects.filter(pk=OuterRef("pk"))))
        for id, at in sorted(strays.values_list("pk", "at")[:MAX_FINDINGS]):
            following = Leaf.objects.filter(event_id__gt=id).order_by("event_id").first()
            text = (
                f"Event {id} of {timestamp(at)} was inserted: it is not sealed, nor waiting to be."
            )
            self._report(following.index if following else size, text)

    def _check_archive(self, name: str) -> None:
        archive = Archive.objects.get(name=name)
        try:
            archives.check(archive, self.keys)
        except Invalid as error:
            self._report(archive.first_leaf, str(error))
        self.is_destroyed_by_leaf |= dict.fromkeys(archive.leaves, archive.is_destroyed)

    def _is_signed(self, note: str) -> bool:
        with suppress(Invalid):
            return bool(SealedRoot.signed(note, self.keys))
        return False


def _event_problem(record: Record, stored: SearchColumns, digest: bytes) -> str | None:
    if record.digest() != digest:
        return "was changed"
    if stored != search_columns.derive(
        record.action, record.actor, record.tool, json.loads(record.body)
    ):
        return "had its search columns changed"
    return None


def _seal_size(note: str) -> int:
    """Return the number of events that a seal covers, or 0 if the note is no seal."""
    with suppress(Invalid):
        return SealedRoot.parse_unverified(note).size
    return 0


def _describe_leaf(index: int) -> str:
    """Name the event at this leaf by the one before it, since it may be missing itself."""
    before = Leaf.objects.filter(index__lt=index).order_by("-index").first()
    return (
        f"The event after event {before.event_id} of {timestamp(before.at)}"
        if before
        else "The first event"
    )


def _describe_range(start: int, end: int) -> str:
    leaves = Leaf.objects.filter(index__range=(start, end - 1)).order_by("index")
    first, last = leaves.first(), leaves.last()
    if not (first and last):
        return f"leaves {start} to {end - 1}"
    return f"events {first.event_id} to {last.event_id}, from {timestamp(first.at)}"
