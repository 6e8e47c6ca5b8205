"""Recomputes the whole trail, and names what is not as it was sealed."""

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
READABLE = (datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))


@dataclass
class VerificationResult:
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
    """`clock_steps` are the events at which the database's clock is known to have gone back."""
    with archives.exclusive_lock():
        result = _Pass(keys, clock_steps).run(seals, progress)
    action = "audit.verification_failed" if result.findings else "audit.verified"
    with transaction.atomic():
        trail.append(action, actor, {"sealed": result.sealed, "findings": result.findings})
    if not result.findings:
        # There may be no clock to do it.
        with suppress(Invalid):
            sealing.check_key_and_seal()
    return result


class _Pass:
    def __init__(self, keys: Collection[PublicKey], clock_steps: Collection[int]) -> None:
        self.keys = keys
        self.result = VerificationResult()
        self.found: list[tuple[int, str]] = []
        self.frontier = Frontier()
        self.clock_steps = clock_steps
        self.latest_time, self.is_in_the_past = READABLE[0], False
        # The tree is known to be as it was sealed this far; and whether it has strayed since.
        self.matched, self.has_strayed = 0, False
        self.archives = list(
            Archive.objects.order_by("-first_leaf").values_list("first_leaf", "name")
        )
        self.gone: dict[int, bool] = {}

    def run(self, seals: Path, progress: Callable[[int], object]) -> VerificationResult:
        with transaction.atomic():
            # Against a batch that commits between the two.
            Head.objects.select_for_update().first()
            latest = tree.latest_seal()
            size = latest.size if latest else 0
            beyond = list(Leaf.objects.exclude(index__range=(0, size - 1)).order_by("index")[:1])
        start: int | None = 0
        while start is not None and start < size:
            end = min(start + LEAVES_AT_ONCE, size)
            try:
                self._check_stretch(start, end)
            except DataError as error:
                self._stray(
                    start, f"Something among leaves {start} to {end - 1} was changed: {error}"
                )
            progress(end - start)
            # A forged size may be huge.
            later = (
                Leaf.objects.filter(index__gte=end)
                .order_by("index")
                .values_list("index", flat=True)
            )
            start = later.first() if self.has_strayed else end
        if latest and not self._is_signed(latest.note):
            self._find(size, "The latest seal is not signed by a trusted key.")
        for leaf in beyond:
            self._find(size, f"No seal covers event {leaf.event_id}, though it has a leaf.")
        self._check_outside(seals, size)
        self._check_inserted(size)
        self.result.sealed, self.result.unsealed = size, Pending.objects.count()
        self.result.findings = [text for _, text in sorted(self.found)[:MAX_FINDINGS]]
        return self.result

    def _find(self, index: int, text: str) -> None:
        self.found = sorted([*self.found, (index, text)])[:MAX_FINDINGS]

    def _check_stretch(self, start: int, end: int) -> None:
        leaves = list(tree.read_leaves(start, end).items())
        while self.archives and self.archives[-1][0] < end:
            self._take_archive(self.archives.pop()[1])
        for at in range(0, len(leaves), tree.EVENTS_AT_ONCE):
            self._check_events(leaves[at : at + tree.EVENTS_AT_ONCE])
        if not self.has_strayed:
            self._check_tree(dict(leaves), start, end)

    def _check_events(self, leaves: list[tuple[int, LeafData]]) -> None:
        events = Event.objects.filter(pk__in=[stub.event_id for _, stub in leaves])
        width, rows = len(Record._fields), defaultdict(list)
        for row in events.filter(at__range=READABLE).values_list(
            *tree.RECORD, *SearchColumns._fields
        ):
            rows[row[0]].append((Record._make(row[:width]), SearchColumns._make(row[width:])))
        for index, (id, at, _, digest) in leaves:
            is_destroyed, problem = self.gone.pop(index, None), None
            if len(rows[id]) == 1:
                problem = _problem(*rows[id][0], digest)
            elif rows[id] or is_destroyed is None:
                problem = "was changed" if events.filter(pk=id).exists() else "was removed"
            self.result.archived += is_destroyed is False
            self.result.destroyed += is_destroyed is True
            self._check_time(index, id, at)
            if problem:
                self._find(index, f"Event {id} of {timestamp(at)} {problem}.")

    def _check_time(self, index: int, id: int, at: datetime) -> None:
        """Against the latest so far, or small steps back could add up. A run is named once."""
        self.latest_time = at if id in self.clock_steps else max(at, self.latest_time)
        is_past = at < self.latest_time - MAX_DISORDER
        if is_past and not self.is_in_the_past:
            self._find(
                index,
                f"Event {id} of {timestamp(at)} was inserted with a past time. "
                f"If the database's clock was set back then, give --clock-step {id}.",
            )
        self.is_in_the_past = is_past

    def _check_tree(self, leaves: dict[int, LeafData], start: int, end: int) -> None:
        notes = dict(Seal.objects.filter(size__range=(start + 1, end)).values_list("size", "note"))
        nodes: dict[tuple[int, int], bytes] = {}
        for index in range(start, end):
            if index not in leaves:
                self._stray(index, f"{_place(index)} was removed, with its leaf.")
                return
            completed = self.frontier.add(leaves[index].hash())
            nodes |= {node[:2]: node[2] for node in completed if node[0] >= tree.LOWEST_STORED}
            if (note := notes.get(index + 1)) and not self._matches(note):
                return
        stored = Node.objects.filter(pk__in=list(nodes)).values_list("level", "index", "hash")
        if {row[:2]: row[2] for row in stored} != nodes:
            self._find(end, f"The stored proofs of {_stretch(start, end)} were changed.")

    def _matches(self, note: str) -> bool:
        """Only the latest signature has to be checked, as it covers all before it."""
        size = self.frontier.size
        with suppress(Invalid):
            claimed = SealedRoot.claimed_by(note)
            if (claimed.size, claimed.root) == (size, self.frontier.root()):
                self.matched = size
                return True
        what = _stretch(self.matched, size)
        if self._is_signed(note):
            self._stray(self.matched, f"Something among {what} was changed, with its leaf.")
        else:
            self._find(size, f"The seal over {what} was changed.")
        return not self.has_strayed

    def _stray(self, index: int, text: str) -> None:
        self.has_strayed = True
        self._find(index, text)

    def _check_outside(self, folder: Path, size: int) -> None:
        """The database's own seals could all have been made again, or cut back."""
        first_differing = None
        notes = seal_files.read_seals(folder)
        while batch := [(_size(note), note) for note in islice(notes, LEAVES_AT_ONCE)]:
            inside = Seal.objects.in_bulk([covered for covered, _ in batch])
            for covered, note in batch:
                if covered in inside and inside[covered].note == note:
                    self.result.anchored = max(self.result.anchored, min(covered, size))
                elif 0 < covered < (first_differing or covered + 1) and self._is_signed(note):
                    first_differing = covered
        if first_differing is None:
            return
        sizes = map(_size, seal_files.read_seals(folder))
        agreed = max((covered for covered in sizes if covered < first_differing), default=0)
        if first_differing > size:
            latest = max(map(_size, seal_files.read_seals(folder)))
            self._find(
                size,
                f"The trail was cut off: it has {size:,} sealed events, and had {latest:,}. "
                f"{_place(size)} is the first that is missing.",
            )
        else:
            self._find(
                agreed,
                f"A seal kept outside the database differs from it over "
                f"{_stretch(agreed, first_differing)}. "
                "The trail was rewritten there, or cut off and carried on.",
            )

    def _check_inserted(self, size: int) -> None:
        waiting = Event.objects.filter(pk__in=Pending.objects.values("pk"), at__range=READABLE)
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
            self._find(following.index if following else size, text)

    def _take_archive(self, name: str) -> None:
        archive = Archive.objects.get(name=name)
        try:
            archives.check(archive, self.keys)
        except Invalid as error:
            self._find(archive.first_leaf, str(error))
        self.gone |= dict.fromkeys(archive.leaves, archive.is_destroyed)

    def _is_signed(self, note: str) -> bool:
        with suppress(Invalid):
            return bool(SealedRoot.signed(note, self.keys))
        return False


def _problem(record: Record, stored: SearchColumns, digest: bytes) -> str | None:
    if record.digest() != digest:
        return "was changed"
    if stored != search_columns.derive(
        record.action, record.actor, record.tool, json.loads(record.body)
    ):
        return "had its search columns changed"
    return None


def _size(note: str) -> int:
    with suppress(Invalid):
        return SealedRoot.claimed_by(note).size
    return 0


def _place(index: int) -> str:
    before = Leaf.objects.filter(index__lt=index).order_by("-index").first()
    return (
        f"The event after event {before.event_id} of {timestamp(before.at)}"
        if before
        else "The first event"
    )


def _stretch(start: int, end: int) -> str:
    leaves = Leaf.objects.filter(index__range=(start, end - 1)).order_by("index")
    first, last = leaves.first(), leaves.last()
    if not (first and last):
        return f"leaves {start} to {end - 1}"
    return f"events {first.event_id} to {last.event_id}, from {timestamp(first.at)}"
