"""Checks the events that a page shows against the latest seal of the audit trail.

1. Read the events, and note which of them still wait to be sealed.
2. Read the latest seal, and check that this installation has signed it.
3. Prove each event against that seal. One that has no proof, and does not wait, has failed.
"""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db.models import QuerySet

from audit import export, signing, tree
from audit.format import Invalid
from audit.format.notes import SealedRoot
from audit.models import Event, Pending, Seal

MAX_EVENTS = 2000


class ProofStatus(StrEnum):
    VERIFIED = "verified"
    UNSEALED = "unsealed"
    FAILED = "failed"


@dataclass(frozen=True)
class CheckedEvent:
    # The event's row in a CSV export, by column.
    cells: dict[str, Any]
    status: ProofStatus
    # If it is verified: its place in the tree, and the hashes that lead from there to the root.
    leaf: int | None = None
    path: tuple[str, ...] = ()

    @property
    def is_effect(self) -> bool:
        return self.cells["action"] in export.SUCCESS_ACTIONS and export.is_effect(self.cells)


@dataclass(frozen=True)
class Evidence:
    items: list[CheckedEvent]
    # This includes the events beyond MAX_EVENTS.
    total: int
    seal: Seal | None
    key: str

    @property
    def has_failed(self) -> bool:
        return any(item.status == ProofStatus.FAILED for item in self.items)


def check_events(events: QuerySet[Event]) -> Evidence:
    """Return the oldest of these events, each with whether the latest seal proves it."""
    records = list(tree.records(events.order_by("pk")[:MAX_EVENTS]))
    # This is read before the seal, so that an event that is sealed meanwhile is in one of the two.
    pending = Pending.objects.filter(pk__in=[record.id for record in records])
    unsealed_ids = set(pending.values_list("pk", flat=True))
    seal = tree.latest_seal()
    proofs = {}
    with suppress(Invalid):
        if seal and SealedRoot.signed(seal.note, signing.trusted_keys()):
            sealed = tree.Tree(seal)
            proofs = {
                proof.record.id: proof for proof in sealed.prove(records) if sealed.holds(proof)
            }
    items = []
    for record in records:
        cells = export.column_values(record)
        if proof := proofs.get(record.id):
            path = tuple(b64encode(node).decode() for node in proof.path)
            items.append(CheckedEvent(cells, ProofStatus.VERIFIED, proof.leaf, path))
        elif record.id in unsealed_ids:
            items.append(CheckedEvent(cells, ProofStatus.UNSEALED))
        else:
            items.append(CheckedEvent(cells, ProofStatus.FAILED))
    return Evidence(items, events.count(), seal, str(signing.signer().key))
