"""An event as the audit pages show it: its sentence, its action, and whether it is as sealed."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from typing import Any

from django.utils.formats import date_format
from django.utils.safestring import SafeString

from agentops.console.audit import event_facts, event_fields
from agentops.tasks.plain_words import plain_summary
from agentops.web import as_shown, event_sentences
from audit import leaf_checks, search, signing, tree
from audit.actions import linking
from audit.format import Invalid
from audit.format.notes import SealedRoot
from audit.messages import translated
from audit.models import (
    READABLE_TIMES,
    UNDOING_OUTCOMES,
    Action,
    ActionEvent,
    Event,
    Leaf,
    Outcome,
    Pending,
    Seal,
)


class Proof(StrEnum):
    VERIFIED = "verified"
    # It matches its leaf. Only its own page proves the leaf too.
    SEALED = "sealed"
    UNSEALED = "unsealed"
    # Something near it was tampered with, so its leaf proves nothing.
    IN_DOUBT = "in_doubt"
    FAILED = "failed"


@dataclass(frozen=True)
class Shown:
    """What a checker had before them, from the `shown` of their decision's event."""

    place: str
    reasons: list[str]
    notices: list[str]
    confidence: object
    diff: list[str]
    warnings: list[dict[str, Any]]
    warnings_not_shown: list[dict[str, Any]]
    limits: list[dict[str, Any]]
    # None if the call named no payee.
    earlier_calls: list[dict[str, Any]] | None


@dataclass(frozen=True)
class EventRow:
    event: Event
    proof: Proof
    # The action that it is part of, if any.
    action: Action | None = None

    @property
    def sentence(self) -> str:
        # An undoing's own arguments are often no more than a receipt.
        if self.action and self.action.summary and linking.is_undo(self.event):
            return event_sentences.sentence(self.event, plain_summary(self.action.summary))
        return event_sentences.sentence(self.event)

    @property
    def short_sentence(self) -> str:
        """The sentence without the words for its call, for a page that is about that call."""
        return event_sentences.sentence(self.event, "")

    @property
    def later_outcome(self) -> Outcome | None:
        """For a call's success: what has become of it since, if it did not simply stay done."""
        is_success = self.event.action in linking.SUCCESSES and not linking.is_undo(self.event)
        outcome = self.action.outcome if self.action and is_success else None
        return next((each for each in UNDOING_OUTCOMES if each == outcome), None)

    @property
    def request_id(self) -> str:
        """The id of the request that it is about, or else of the one that its call was put to."""
        return self.event.text("approval") or (self.action.request if self.action else "")

    @property
    def is_decision(self) -> bool:
        return self.event.action.startswith("approval.") and "decision" in self.event.body

    @property
    def is_about_a_batch(self) -> bool:
        return self.event.text("kind") == "batch"

    @property
    def comment(self) -> str:
        """What the person who did it wrote. The reason for a change belongs to its proposer."""
        is_of_the_request = self.event.action.startswith("approval.") and (
            self.event.action != "approval.requested"
        )
        return translated(self.event.message("comment")) if is_of_the_request else self.why

    @property
    def why(self) -> str:
        return translated(self.event.message("comment") or self.event.message("reason"))

    @property
    def error(self) -> str:
        """It is not translated yet, because a page may put it into plain words first."""
        return self.event.message("error")

    @property
    def lines(self) -> str:
        """The lines of a batch that a decision was about."""
        return translated(self.event.message("lines"))

    @property
    def dropped(self) -> str:
        return translated(self.event.message("dropped"))

    @property
    def actor(self) -> str:
        return event_facts.actor(self.event)

    @property
    def origin(self) -> str:
        return event_facts.origin(self.event)

    @property
    def what(self) -> SafeString:
        return event_facts.what(self.event)

    @property
    def verdict(self) -> str:
        return event_facts.verdict(self.event)

    @property
    def request(self) -> Event:
        """The request as the checker had it. The event of an edit has that under `before`."""
        before = self.event.mapping("before") if self.event.action == "approval.edited" else None
        return Event(tool=self.event.tool, body=before) if before else self.event

    @property
    def arguments(self) -> list[tuple[str, SafeString]]:
        """Those of the request as the checker had it."""
        return event_fields.arguments(self.request)

    @cached_property
    def shown(self) -> Shown | None:
        """None if it is no decision, or one from before this was recorded."""
        if not (stored := self.event.mapping("shown")):
            return None
        body = as_shown.in_active_language(stored)
        shown, earlier = Event(body=body), _records(body, "earlier_calls")
        return Shown(
            place=shown.text("place"),
            reasons=shown.texts("reasons"),
            notices=shown.texts("notices"),
            confidence=body.get("confidence"),
            diff=shown.texts("diff"),
            warnings=_records(body, "warnings") or [],
            warnings_not_shown=_records(body, "warnings_not_shown") or [],
            limits=_records(body, "limits") or [],
            earlier_calls=earlier and [each | {"day": _day(each.get("at"))} for each in earlier],
        )


@dataclass(frozen=True)
class ProvenRow:
    """One event with the hashes that lead from its leaf to the root of the latest seal."""

    row: EventRow
    seal: Seal | None
    leaf: int | None
    path: list[str]


def for_events(events: Sequence[Event]) -> list[EventRow]:
    """Return the rows of these events, each compared with its leaf."""
    ids = [event.pk for event in events]
    # This is read first, so that an event that is sealed meanwhile is in one of the two.
    proofs = dict.fromkeys(
        Pending.objects.filter(pk__in=ids).values_list("pk", flat=True), Proof.UNSEALED
    )
    leaves = tree.leaves_by_index(Leaf.objects.filter(event_id__in=ids, at__range=READABLE_TIMES))
    for leaf in leaf_checks.check(leaves, signing.trusted_keys()):
        proofs[leaf.data.event_id] = Proof.FAILED if leaf.problem else Proof.SEALED
    links = dict(ActionEvent.objects.filter(pk__in=ids).values_list("pk", "action_id"))
    actions = search.ACTIONS_TO_SHOW.in_bulk(links.values())
    return [
        EventRow(event, proofs.get(event.pk, Proof.FAILED), actions.get(links.get(event.pk)))
        for event in events
    ]


def prove(events: Sequence[Event]) -> list[ProvenRow]:
    """Return the rows of a few events, each proven against the latest seal."""
    rows, seal, proofs = for_events(events), tree.latest_seal(), {}
    with suppress(Invalid):
        if seal and SealedRoot.signed(seal.note, signing.trusted_keys()):
            sealed = tree.Tree(seal)
            records = list(tree.records(Event.objects.filter(pk__in=[each.pk for each in events])))
            proofs = {each.record.id: each for each in sealed.prove(records) if sealed.holds(each)}
    proven = []
    for row in rows:
        if row.proof != Proof.SEALED:
            proven.append(ProvenRow(row, seal, None, []))
        elif proof := proofs.get(row.event.pk):
            path = [b64encode(node).decode() for node in proof.path]
            proven.append(ProvenRow(replace(row, proof=Proof.VERIFIED), seal, proof.leaf, path))
        else:
            proven.append(ProvenRow(replace(row, proof=Proof.IN_DOUBT), seal, None, []))
    return proven


def _day(timestamp: object) -> str:
    with suppress(ValueError):
        return date_format(date.fromisoformat(str(timestamp)[:10]))
    return ""


def _records(body: Mapping[str, Any], name: str) -> list[dict[str, Any]] | None:
    value = body.get(name)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else None
