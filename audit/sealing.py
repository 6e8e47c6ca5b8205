"""Adds pending events to the tree, and signs its root."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.db import connection, transaction
from django.db.models import Exists, OuterRef

from audit import seal_files, signing, tree
from audit.format import Invalid
from audit.format.leaves import LeafData
from audit.format.merkle import Frontier
from audit.format.notes import SealedRoot
from audit.models import Event, Head, Leaf, Node, Pending, Seal

MAX_BATCH = 5000


@dataclass(frozen=True)
class SealingStatus:
    sealed: int
    waiting: int
    waiting_since: datetime | None


def seal(keep: Callable[[str], None] = seal_files.save_seal) -> None:
    """Seal what is pending now, and pass each seal to `keep`. Many processes may call it."""
    last = Pending.objects.order_by("-pk").values_list("pk", flat=True).first()
    while last is not None and (note := _seal_batch(last)):
        keep(note)


def save_latest_seal() -> None:
    """For a seal whose copy a crash or a full disk has prevented, or that another machine made."""
    if (latest := tree.latest_seal()) and not seal_files.was_saved_last(latest.note):
        seal_files.save_seal(latest.note)


def require_our_key() -> None:
    latest, own = tree.latest_seal(), signing.signer().key.name
    if latest and (origin := SealedRoot.claimed_by(latest.note).origin) != own:
        raise Invalid(
            f"The trail is sealed with the key {origin}, and this process has {own}. "
            "Set the same AGENTOPS_AUDIT_KEY on every machine."
        )


def check_key_and_seal() -> Seal:
    """For what is not a clock, and so may have been started with another key by mistake."""
    require_our_key()
    seal()
    return tree.latest_seal() or Seal(size=0, note=signing.signer().seal(0, Frontier().root()))


def current_status() -> SealingStatus:
    oldest = Event.objects.filter(pk__in=Pending.objects.order_by("pk").values("pk")[:1])
    sealed = Seal.objects.order_by("-size").values_list("size", flat=True).first() or 0
    return SealingStatus(
        sealed, Pending.objects.count(), oldest.values_list("at", flat=True).first()
    )


@transaction.atomic
def _seal_batch(last: int) -> str | None:
    head, _ = Head.objects.select_for_update().get_or_create()
    pending = Pending.objects.filter(pk__lte=last).order_by("pk").values_list("pk", flat=True)
    if not (ids := list(pending[:MAX_BATCH])):
        return None
    frontier, leaves, nodes = _frontier(head), [], []
    # One that has a leaf has come back from an archive.
    new = Event.objects.exclude(Exists(Leaf.objects.filter(event_id=OuterRef("pk"))))
    for batch in tree.in_batches(ids, new):
        for record in batch:
            leaves.append(stub := record.stub())
            nodes += [node for node in frontier.add(stub.hash()) if node[0] >= tree.LOWEST_STORED]
    Pending.objects.filter(pk__in=ids).delete()
    note = signing.signer().seal(frontier.size, frontier.root())
    if leaves:
        _copy_leaves(frontier.size - len(leaves), leaves)
        Node.objects.bulk_create(Node(level=n, index=i, hash=hashed) for n, i, hashed in nodes)
        Seal.objects.create(size=frontier.size, note=note)
        Head.objects.update(size=frontier.size, frontier=frontier.packed())
    return note


def _frontier(head: Head) -> Frontier:
    """The head only saves reading the tree, so no root is signed on its word alone."""
    remembered, latest = Frontier(head.size, bytes(head.frontier)), tree.latest_seal()
    with suppress(Invalid):
        sealed = SealedRoot.claimed_by(latest.note if latest else "")
        is_whole = len(remembered.peaks) == remembered.size.bit_count()
        if is_whole and (sealed.size, sealed.root) == (remembered.size, remembered.root()):
            return remembered
    return tree.read_frontier()


def _copy_leaves(first: int, leaves: list[LeafData]) -> None:
    # Model instances would cost more than all the hashing.
    statement = "COPY audit_leaf (index, event_id, at, retention, digest) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        for index, stub in enumerate(leaves, first):
            copy.write_row((index, *stub))
