"""Recomputes the trail, and names whatever is not as it was sealed.

1. Check the signature of the latest seal, and that no leaf lies beyond it.
2. Go through the leaves in order, a range at a time. In each range:
   - check the signature and the file of each archive that starts there;
   - check that each leaf's event is unchanged, or that an archive explains its absence;
   - check that no event has a time far before those of earlier ones;
   - rebuild the tree, and compare it with the stored seals and nodes;
   - work out the tally of each task that starts there, and the list of actions, and compare them.
3. Compare the seals with their copies outside the database.
4. Look for events that were inserted past the trail's own triggers.

Each problem is a finding. The findings nearest to the start of the trail are reported. All progress
is in a `Pass`, so another process can take the next step.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

from django.db import DataError
from django.db.models import Exists, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce, Greatest, Least

from audit import archived_files, archives, leaf_checks, seal_files, tallies, tree
from audit.actions import index as action_index
from audit.findings import Finding, Location
from audit.format import Invalid
from audit.format.leaves import LeafData, Record, timestamp
from audit.format.merkle import Frontier
from audit.format.notes import PublicKey, SealedRoot, is_trusted_seal
from audit.leaf_checks import LeafState
from audit.models import READABLE_TIMES, Archive, Event, Leaf, Node, Pending, Seal
from audit.verification.state import Pass

MAX_FINDINGS = 20
SEALS_AT_ONCE = 2000
MAX_UNSEALED_CHECKED = 2000
# Events are sealed in about the order of their times. No transaction is open for nearly this long.
MAX_DISORDER = timedelta(minutes=15)
READABLE_LEAVES = Leaf.objects.filter(at__range=READABLE_TIMES)


@dataclass
class CheckedEvents:
    """What the comparison of a range of leaves with their events has shown."""

    are_intact: bool = True
    # The intact ones that begin a task.
    first_events: list[Record] = field(default_factory=list)


class Verifier:
    """Takes the steps of a pass, and changes the pass as it goes."""

    def __init__(
        self,
        run: Pass,
        keys: Collection[PublicKey],
        seals: Path,
        clock_steps: Collection[int],
        leaves_at_once: int,
    ) -> None:
        self.run, self.keys, self.seals = run, keys, seals
        self.clock_steps, self.leaves_at_once = clock_steps, leaves_at_once

    def aim_at_latest_seal(self) -> None:
        """Make the pass end at the latest seal, and check that seal."""
        latest = tree.latest_seal()
        size = self.run.size = latest.size if latest else 0
        if latest and not is_trusted_seal(latest.note, self.keys):
            self._report(size, Finding.SEAL_UNTRUSTED())
        if size < self.run.next_leaf:
            self._report_cut(self.run.next_leaf)
        # In one statement, so that a batch that is sealed meanwhile is in both tables or in none.
        sealed = Coalesce(Subquery(Seal.objects.order_by("-size").values("size")[:1]), Value(0))
        beyond = Leaf.objects.filter(Q(index__lt=0) | Q(index__gte=sealed))
        if ids := list(beyond.values_list("event_id", flat=True)[:MAX_FINDINGS]):
            self._report(size, Finding.EVENT_BEYOND_SEALS(id=min(ids)))

    def step(self) -> bool:
        """Take the next step. Returns False once the pass has ended."""
        if self.run.next_leaf < self.run.size:
            self.check_next_leaves()
        elif not self._check_next_seal_copies():
            self._report_differing_copy()
            self._check_inserted()
            self._check_actions(self.run.last_event_id, None)
            return False
        return True

    def check_next_leaves(self) -> None:
        """Check the next range of leaves."""
        start = self.run.next_leaf
        end = _end_that_fits(start, min(start + self.leaves_at_once, self.run.size))
        try:
            self._check_range(start, end)
        except DataError as error:
            leaves = Location.RANGE_OF_LEAVES(first=start, last=end - 1)
            self._report_divergence(start, Finding.RANGE_UNREADABLE(range=leaves, detail=error))
        self.run.next_leaf = end
        if self.run.has_diverged:
            # A forged size may be huge, so skip to the next leaf that exists.
            later = Leaf.objects.filter(index__range=(end, self.run.size)).order_by("index")
            self.run.next_leaf = later.values_list("index", flat=True).first() or self.run.size

    def _report(self, index: int, text: str) -> None:
        if all(text != known for _, known in self.run.findings):
            self.run.findings = sorted([*self.run.findings, (index, text)])[:MAX_FINDINGS]

    def _check_range(self, start: int, end: int) -> None:
        leaves = tree.read_leaves(start, end)
        for archive in Archive.objects.filter(first_leaf__range=(start, end - 1)):
            self._check_archive(archive)
        checked = self._check_events(leaves)
        if not self.run.has_diverged:
            self._check_tree(leaves, start, end)
        if not self.run.has_diverged:
            for task, problem in tallies.find_problems(checked.first_events, self.run.size).items():
                self._report(end, Finding.ABOUT_A_TASK(id=task, finding=problem))
        after = self.run.last_event_id
        self.run.last_event_id = max([after or 0, *(leaf.event_id for leaf in leaves.values())])
        # The list differs wherever an event does, which would only be told twice.
        if checked.are_intact:
            self._check_actions(after, self.run.last_event_id)

    def _check_events(self, leaves: dict[int, LeafData]) -> CheckedEvents:
        """Compare each leaf with its event."""
        checked = CheckedEvents()
        for leaf in leaf_checks.check(leaves, self.keys):
            self.run.archived += leaf.state == LeafState.ARCHIVED
            self.run.destroyed += leaf.state == LeafState.DESTROYED
            self._check_time(leaf.number, leaf.data.event_id, leaf.data.at)
            checked.are_intact &= not leaf.problem
            if leaf.forged_archive:
                self._check_archive(leaf.forged_archive)
            elif leaf.problem:
                self._report(leaf.number, leaf.problem)
            elif leaf.record and leaf.record.action == tallies.FIRST_EVENT:
                checked.first_events.append(leaf.record)
        return checked

    def _check_actions(self, after: int | None, up_to: int | None) -> None:
        """Check the list of actions for a range of event ids. None leaves that end open."""
        try:
            wrong = action_index.wrong_entries(after, up_to)
        except DataError:
            wrong = {(after or 0) + 1}
        if wrong:
            self._report(self.run.size, Finding.ACTIONS_DIFFER(id=min(wrong)))

    def _check_time(self, index: int, id: int, at: datetime) -> None:
        """Report an event whose time is far in the past. Of several in a row, only the first.

        It is compared with the latest time so far, because small steps back could add up.
        """
        self.run.latest_time = at if id in self.clock_steps else max(at, self.run.latest_time)
        is_past = at < self.run.latest_time - MAX_DISORDER
        if is_past and not self.run.is_in_the_past:
            self._report(index, Finding.EVENT_BACKDATED(id=id, at=timestamp(at)))
        self.run.is_in_the_past = is_past

    def _check_tree(self, leaves: dict[int, LeafData], start: int, end: int) -> None:
        """Add the leaves to the rebuilt tree, and compare it with the stored seals and nodes."""
        notes = dict(Seal.objects.filter(size__range=(start + 1, end)).values_list("size", "note"))
        frontier = Frontier(start, self.run.frontier)
        nodes: dict[tuple[int, int], bytes] = {}
        for index in range(start, end):
            if index not in leaves:
                removed = Finding.EVENT_REMOVED_WITH_LEAF(event=_describe_leaf(index))
                self._report_divergence(index, removed)
                return
            for level, position, hashed in frontier.add(leaves[index].hash()):
                if level >= tree.LOWEST_STORED_LEVEL:
                    nodes[level, position] = hashed
            if (note := notes.get(index + 1)) and not self._check_seal(note, frontier):
                return
        self.run.frontier = frontier.packed()
        stored = Node.objects.filter(pk__in=list(nodes)).values_list("level", "index", "hash")
        if {(level, position): hashed for level, position, hashed in stored} != nodes:
            self._report(end, Finding.PROOFS_CHANGED(range=_describe_range(start, end)))

    def _check_seal(self, note: str, frontier: Frontier) -> bool:
        """Compare a seal with the rebuilt tree. Returns False if the tree has diverged.

        A matching seal's signature is not checked, because the latest one covers all before it.
        """
        size = frontier.size
        with suppress(Invalid):
            sealed = SealedRoot.parse_unverified(note)
            if (sealed.size, sealed.root) == (size, frontier.root()):
                self.run.matched_size = size
                return True
        what = _describe_range(self.run.matched_size, size)
        if is_trusted_seal(note, self.keys):
            self._report_divergence(self.run.matched_size, Finding.RANGE_CHANGED(range=what))
        else:
            self._report(size, Finding.SEAL_CHANGED(range=what))
        return not self.run.has_diverged

    def _report_divergence(self, index: int, text: str) -> None:
        self.run.has_diverged = True
        self._report(index, text)

    def _check_next_seal_copies(self) -> bool:
        """Compare the next seals outside the database with those inside. False if none is left.

        Those inside could all have been made again.
        """
        copies = list(
            islice(seal_files.read_seals(self.seals, self.run.seal_files_at), SEALS_AT_ONCE)
        )
        sizes = {note: _seal_size(note) for _, note in copies}
        stored = Seal.objects.in_bulk(sizes.values())
        for note, size in sizes.items():
            smallest = self.run.smallest_differing_seal
            is_smaller = smallest is None or size < smallest
            if size in stored and stored[size].note == note:
                self.run.anchored = max(self.run.anchored, min(size, self.run.size))
            elif size > 0 and is_smaller and is_trusted_seal(note, self.keys):
                self.run.smallest_differing_seal = size
        self.run.seal_files_at = copies[-1][0] if copies else self.run.seal_files_at
        return len(copies) == SEALS_AT_ONCE

    def _report_differing_copy(self) -> None:
        if (differing := self.run.smallest_differing_seal) is None:
            return
        sizes = (_seal_size(note) for _, note in seal_files.read_seals(self.seals))
        if differing > self.run.size:
            self._report_cut(max(sizes, default=differing))
            return
        agreed = max((size for size in sizes if size < differing), default=0)
        self._report(agreed, Finding.SEAL_COPY_DIFFERS(range=_describe_range(agreed, differing)))

    def _report_cut(self, earlier_size: int) -> None:
        size = self.run.size
        finding = Finding.TRAIL_CUT_OFF(
            count=f"{size:,}", earlier=f"{earlier_size:,}", event=_describe_leaf(size)
        )
        self._report(size, finding)

    def _check_inserted(self) -> None:
        """Report unsealed events that have a past time, or that do not wait to be sealed."""
        size, checked_time = self.run.size, (self.run.latest_time, self.run.is_in_the_past)
        waiting = Event.objects.filter(
            pk__in=Pending.objects.values("pk"), at__range=READABLE_TIMES
        )
        unsealed = waiting.exclude(tree.HAS_LEAF)
        for id, at in unsealed.order_by("pk").values_list("pk", "at")[:MAX_UNSEALED_CHECKED]:
            self._check_time(size, id, at)
        # A pass that goes on from here will come to these events again.
        self.run.latest_time, self.run.is_in_the_past = checked_time
        is_waiting = Exists(Pending.objects.filter(pk=OuterRef("pk")))
        strays = Event.objects.filter(~tree.HAS_LEAF, ~is_waiting)
        readable_time = Least(Greatest("at", Value(READABLE_TIMES[0])), Value(READABLE_TIMES[1]))
        for id, at in sorted(strays.values_list("pk", readable_time)[:MAX_FINDINGS]):
            following = READABLE_LEAVES.filter(event_id__gt=id).order_by("event_id").first()
            text = Finding.EVENT_INSERTED_AT(id=id, at=timestamp(at))
            self._report(following.index if following else size, text)

    def _check_archive(self, archive: Archive) -> None:
        if not self.run.reads_archive_files and archives.is_genuine(archive, self.keys):
            return
        try:
            archives.check(archive, self.keys)
            archived_files.check(archive)
        except Invalid as error:
            # `str(error)` would be only the finding's English.
            self._report(archive.first_leaf, error.args[0])


def _seal_size(note: str) -> int:
    """Return the number of events that a seal covers, or 0 if the note is no seal."""
    with suppress(Invalid):
        return SealedRoot.parse_unverified(note).size
    return 0


def _end_that_fits(start: int, end: int) -> int:
    """Return `end`, or an earlier leaf if the range's events are too large to hold together."""
    leaves = Leaf.objects.filter(index__range=(start, end - 1)).order_by("index")
    ids = dict(leaves.values_list("index", "event_id"))
    count = len(next(tree.split_ids(list(ids.values()), end - start), []))
    return list(ids)[count] if count < len(ids) else end


def _describe_leaf(index: int) -> str:
    """Name the event at this leaf by the one before it, since it may be missing itself."""
    before = READABLE_LEAVES.filter(index__lt=index).order_by("-index").first()
    if before is None:
        return Location.THE_FIRST_EVENT()
    return Location.THE_EVENT_AFTER(id=before.event_id, at=timestamp(before.at))


def _describe_range(start: int, end: int) -> str:
    leaves = READABLE_LEAVES.filter(index__range=(start, end - 1)).order_by("index")
    first, last = leaves.first(), leaves.last()
    if not (first and last):
        return Location.RANGE_OF_LEAVES(first=start, last=end - 1)
    return Location.RANGE_OF_EVENTS(
        first=first.event_id, last=last.event_id, at=timestamp(first.at)
    )
