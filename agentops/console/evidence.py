"""Events for a page, each checked against the latest seal."""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from audit import export, signing, tree
from audit.format import Invalid
from audit.format.notes import SealedRoot
from audit.models import Event, Pending, Seal

MAX_EVENTS = 2000


@dataclass(frozen=True)
class Item:
    cells: dict[str, Any]
    # "verified", "unsealed" or "failed".
    standing: str
    leaf: int | None = None
    path: tuple[str, ...] = ()

    @property
    def is_effect(self) -> bool:
        return self.cells["action"] in export.SUCCESS_ACTIONS and export.is_effect(self.cells)


@dataclass(frozen=True)
class Evidence:
    items: list[Item]
    total: int
    seal: Seal | None
    key: str

    @property
    def has_failed(self) -> bool:
        return any(item.standing == "failed" for item in self.items)


def gather(events: QuerySet[Event]) -> Evidence:
    records = list(tree.records(events.order_by("pk")[:MAX_EVENTS]))
    # Before the seal is read, so that an event sealed meanwhile is in one or the other.
    waiting = Pending.objects.filter(pk__in=[record.id for record in records])
    unsealed = set(waiting.values_list("pk", flat=True))
    seal, proofs = tree.latest_seal(), {}
    with suppress(Invalid):
        if seal and SealedRoot.signed(seal.note, signing.trusted_keys()):
            sealed = tree.Tree(seal)
            proofs = {each.record.id: each for each in sealed.prove(records) if sealed.holds(each)}
    items = []
    for record in records:
        if proof := proofs.get(record.id):
            path = tuple(b64encode(each).decode() for each in proof.path)
            items.append(Item(export.column_values(record), "verified", proof.leaf, path))
        else:
            items.append(
                Item(
                    export.column_values(record), "unsealed" if record.id in unsealed else "failed"
                )
            )
    return Evidence(items, events.count(), seal, str(signing.signer().key))
