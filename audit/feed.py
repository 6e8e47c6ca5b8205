"""Reads the sealed events in the order of their leaves, for a reader who wants each of them once.

Ids commit out of order, and leaves do not. So a reader only has to remember the last leaf that it
has had. Each leaf of a page is one of three things:

- An event that the reader may see, which is given.
- An event of another team, which is passed over.
- A leaf whose event has left the database, which is reported as part of a `Gap`.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from django.db import connection, transaction
from django.db.models import Min

from audit import tree
from audit.fields import OctetLength
from audit.models import READABLE_TIMES, Archive, Event, Leaf
from audit.search import EVENTS_TO_SHOW
from audit.visibility import Visibility

# The first leaf is 0, so this is the place of a reader who has had none.
BEGINNING = -1
# A page looks at no more leaves, however few of them its reader may see.
MAX_LEAVES = 2000
# A page ends with the event whose body brings it to this size.
MAX_PAGE_BYTES = 1024 * 1024
CHECK_BYTES = 8


class OtherTrail(Exception):
    """The reader's place is not one in this trail, as after a backup has been restored."""


class GapReason(StrEnum):
    """Why some leaves have no events in the database."""

    ARCHIVED = "archived"
    DESTROYED = "destroyed"
    # No archive accounts for them, which only tampering or damage explains.
    MISSING = "missing"


GAP_SENTENCES = {
    GapReason.ARCHIVED: "Left out because they are archived: {count:,}. "
    "`agentops audit restore` brings them back.",
    GapReason.DESTROYED: "Left out because they were destroyed after their time: {count:,}.",
    GapReason.MISSING: "Missing, and in no archive: {count:,}. Run `agentops audit verify`.",
}


@dataclass
class Gap:
    """Leaves in a row whose events have left the database in the same way."""

    first_leaf: int
    last_leaf: int
    reason: GapReason
    archive: str | None


@dataclass(frozen=True)
class FeedPage:
    """What there is to tell of the leaves after the reader's place, up to and including `next`."""

    # By leaf, in order.
    events: dict[int, Event]
    gaps: list[Gap]
    next: int
    # Tells the leaf `next` from one with the same number in another history.
    check: str
    # How many leaves the trail had when the page was read.
    size: int

    @property
    def is_at_end(self) -> bool:
        return self.next == self.size - 1

    def describe_gaps(self) -> str:
        """Say how many events the page leaves out, and why."""
        counts = Counter[GapReason]()
        for gap in self.gaps:
            counts[gap.reason] += gap.last_leaf - gap.first_leaf + 1
        return " ".join(GAP_SENTENCES[why].format(count=count) for why, count in counts.items())


class _Stored(NamedTuple):
    id: int
    team: str
    size: int


def first_leaf_since(moment: datetime) -> int:
    """Return the leaf of the oldest event from this moment on, or else the next one to come."""
    size = tree.sealed_size()
    oldest = Event.objects.filter(at__gte=moment).order_by("at").values("pk")[:1]
    leaf = Leaf.objects.filter(event_id__in=oldest).values_list("index", flat=True).first()
    return size if leaf is None else min(leaf, size)


@transaction.atomic(durable=True)
def read(after: int, visibility: Visibility, limit: int, check: str = "") -> FeedPage:
    """Return the page after this leaf, with up to `limit` events.

    `check` is that of the page which ended at this leaf. Raises OtherTrail.
    """
    with connection.cursor() as cursor:
        # One snapshot, so that an archive which is made or restored meanwhile is seen whole.
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    size = tree.sealed_size()
    _require_same_trail(after, check, size)
    leaves = range(after + 1, min(size, after + 1 + MAX_LEAVES))
    stored = _stored_events(leaves)
    chosen: dict[int, int] = {}
    absent, last, total_bytes = [], after, 0
    for leaf in leaves:
        if len(chosen) >= limit or total_bytes >= MAX_PAGE_BYTES:
            break
        last = leaf
        if leaf not in stored:
            absent.append(leaf)
        elif stored[leaf].team in visibility:
            chosen[leaf] = stored[leaf].id
            total_bytes += stored[leaf].size
    by_id = EVENTS_TO_SHOW.in_bulk(chosen.values())
    events = {leaf: by_id[id] for leaf, id in chosen.items()}
    return FeedPage(events, _gaps(absent), last, _check_of(last), size)


def _require_same_trail(after: int, check: str, size: int) -> None:
    advice = "If a backup was restored, go on from a leaf that is older than that backup."
    if after >= size:
        raise OtherTrail(f"There is no leaf {after}, because the trail has {size} leaves. {advice}")
    if check and check != _check_of(after):
        raise OtherTrail(f"Leaf {after} is not the one that this check was given for. {advice}")


def _check_of(leaf: int) -> str:
    # The digest is salted, so it says nothing of an event that the reader may not see.
    digest = Leaf.objects.filter(index=leaf).values_list("digest", flat=True).first()
    return bytes(digest or b"")[:CHECK_BYTES].hex()


def _stored_events(leaves: range) -> dict[int, _Stored]:
    """Return what decides a page's content, for those leaves whose events are in the database."""
    rows = Leaf.objects.filter(index__gte=leaves.start, index__lt=leaves.stop)
    leaf_of = dict(rows.values_list("event_id", "index"))
    length = OctetLength("body")
    events = Event.objects.filter(pk__in=leaf_of, at__range=READABLE_TIMES).annotate(size=length)
    return {leaf_of[row[0]]: _Stored(*row) for row in events.values_list("pk", "team", "size")}


def _gaps(absent: list[int]) -> list[Gap]:
    """Group the leaves that have no events, in order, by the archive that has or had them."""
    if not absent:
        return []
    archives = Archive.objects.filter(first_leaf__lte=absent[-1], leaves__overlap=absent)
    # This spares reading the leaves of every older archive.
    if oldest := Leaf.objects.filter(index__in=absent).aggregate(at=Min("at"))["at"]:
        archives = archives.filter(newest__gte=oldest)
    archive_of = {leaf: archive for archive in archives for leaf in archive.leaves}
    gaps: list[Gap] = []
    for leaf in absent:
        reason, name = GapReason.MISSING, None
        if archive := archive_of.get(leaf):
            reason = GapReason.DESTROYED if archive.is_destroyed else GapReason.ARCHIVED
            name = archive.name
        if gaps and gaps[-1].last_leaf == leaf - 1 and gaps[-1].archive == name:
            gaps[-1].last_leaf = leaf
        else:
            gaps.append(Gap(leaf, leaf, reason, name))
    return gaps
