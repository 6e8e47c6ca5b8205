"""Seals events: adds the pending ones to the Merkle tree, and signs its root.

Each batch takes these steps:

1. Lock the `Head` row, so that one process at a time adds to the tree.
2. Hash each pending event into a leaf, and add that to the tree's frontier.
3. Sign the new root. The signed text is the seal's note.
4. Store the leaves, the completed nodes, the seal and the tasks' `tallies`, and commit.
5. Save a copy of the seal outside the database.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.db import connection, transaction
from django.utils.translation import gettext

from audit import seal_files, signing, tallies, tree
from audit.bulk import IsAmong
from audit.format import Invalid
from audit.format.leaves import Record
from audit.format.merkle import Frontier
from audit.format.notes import SealedRoot
from audit.models import Event, Head, Node, Pending, Seal
from audit.tallies import NewLeaf

MAX_BATCH = 5000


@dataclass(frozen=True)
class SealingStatus:
    """How many events are sealed, how many wait for that, and the time of the oldest of those."""

    sealed: int
    waiting: int
    waiting_since: datetime | None


def seal(save_copy: Callable[[str], None] = seal_files.save_seal) -> int:
    """Seal what is pending now, and return how many events this call has sealed.

    Each seal's note is passed to `save_copy`. Many processes may call this at once.
    """
    last_id = Pending.objects.order_by("-pk").values_list("pk", flat=True).first()
    if last_id is None:
        return 0
    total = 0
    while batch := _seal_batch(last_id):
        note, count = batch
        save_copy(note)
        total += count
    return total


def save_latest_seal() -> None:
    """Save a copy of the latest seal, unless this process has just done so.

    A crash or a full disk may have prevented its copy, or another machine may have made the seal.
    """
    if (latest := tree.latest_seal()) and not seal_files.was_saved_last(latest.note):
        seal_files.save_seal(latest.note)


def require_our_key() -> None:
    """Raise Invalid if the latest seal was made with another key than this process has."""
    latest, own = tree.latest_seal(), signing.signer().key.name
    if latest and (origin := SealedRoot.parse_unverified(latest.note).origin) != own:
        refusal = gettext(
            "The trail is sealed with the key {sealed_with}, and this process has {own}. "
            "Set the same AGENTOPS_AUDIT_KEY on every machine."
        )
        raise Invalid(refusal.format(sealed_with=origin, own=own))


def check_key_and_seal() -> Seal:
    """Seal what is pending, and return the latest seal. Raises Invalid if the key differs.

    This is for every process but the clock, since it may have been given another key by mistake.
    """
    require_our_key()
    seal()
    return tree.latest_seal() or Seal(size=0, note=signing.signer().seal(0, Frontier().root()))


def current_status() -> SealingStatus:
    """Return how far sealing has got."""
    oldest = Event.objects.filter(pk__in=Pending.objects.order_by("pk").values("pk")[:1])
    sealed = tree.sealed_size()
    return SealingStatus(
        sealed, Pending.objects.count(), oldest.values_list("at", flat=True).first()
    )


@transaction.atomic
def _seal_batch(last_id: int) -> tuple[str, int] | None:
    """Seal a batch of the pending events up to this id.

    Returns its note and its number of new leaves, or None if no such event is left.
    """
    head, _ = Head.objects.select_for_update().get_or_create()
    pending = Pending.objects.filter(pk__lte=last_id).order_by("pk").values_list("pk", flat=True)
    if not (ids := list(pending[:MAX_BATCH])):
        return None
    frontier = _checked_frontier(head)
    # An event that already has a leaf has come back from an archive.
    new_events = Event.objects.exclude(tree.HAS_LEAF)
    leaves = [_new_leaf(record) for batch in tree.in_batches(ids, new_events) for record in batch]
    nodes = []
    for leaf in leaves:
        for level, index, hashed in frontier.add(leaf.hash):
            if level >= tree.LOWEST_STORED_LEVEL:
                nodes.append(Node(level=level, index=index, hash=hashed))
    Pending.objects.filter(IsAmong("pk", ids)).delete()
    note = signing.signer().seal(frontier.size, frontier.root())
    if leaves:
        _insert_leaves(frontier.size - len(leaves), leaves)
        Node.objects.bulk_create(nodes)
        tallies.extend(leaves)
        Seal.objects.create(size=frontier.size, note=note)
        Head.objects.update(size=frontier.size, frontier=frontier.packed())
    return note, len(leaves)


def _checked_frontier(head: Head) -> Frontier:
    """Return the tree's frontier: the head's if the latest seal agrees, and else the leaves'.

    The head is only a cache that anyone could have changed, so it is never trusted alone.
    """
    cached, latest = Frontier(head.size, bytes(head.frontier)), tree.latest_seal()
    with suppress(Invalid):
        sealed = SealedRoot.parse_unverified(latest.note if latest else "")
        is_whole = len(cached.peaks) == cached.size.bit_count()
        if is_whole and (sealed.size, sealed.root) == (cached.size, cached.root()):
            return cached
    return tree.read_frontier()


def _new_leaf(record: Record) -> NewLeaf:
    data = record.leaf_data()
    return NewLeaf(data, data.hash(), record.task, record.action)


def _insert_leaves(first: int, leaves: list[NewLeaf]) -> None:
    # Model instances would cost more than all the hashing.
    statement = "COPY audit_leaf (index, event_id, at, retention, digest, task) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        for index, leaf in enumerate(leaves, first):
            copy.write_row((index, *leaf.data, leaf.task))
