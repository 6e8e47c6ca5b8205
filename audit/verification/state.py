"""How far verification has got, and what it last found. It is stored as one signed note."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated, Any

from django.db.models import F
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from audit import messages, signing
from audit.actors import Actor
from audit.findings import Finding
from audit.format import NAME, Invalid
from audit.format.notes import read_signed_lines
from audit.models import READABLE_TIMES, VERIFICATION_ACTIONS, Event, VerificationState
from audit.seal_files import Place

HEADING = f"{NAME} verification"
PASSED, FAILED = VERIFICATION_ACTIONS
# A finding is stored as its code and values. One from an earlier version is an English sentence.
StoredFinding = Annotated[
    str, PlainValidator(messages.from_json), PlainSerializer(messages.to_json, return_type=Any)
]


class Pass(BaseModel):
    """One pass through the trail, with all that is needed to go on with it in another process."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    # None if the clock has begun it by itself.
    requested_by: Actor | None = None
    # If it does not, it checks only the signed row of each archive.
    reads_archive_files: bool = True
    # It has checked the leaves before `next_leaf`, and ends at `size`.
    next_leaf: int = 0
    size: int = 0
    # The rebuilt tree's frontier, and the size up to which that is known to match the seals.
    frontier: bytes = b""
    matched_size: int = 0
    # Once the rebuilt tree differs, no later seal can match, so none is compared any more.
    has_diverged: bool = False
    latest_time: datetime = READABLE_TIMES[0]
    is_in_the_past: bool = False
    # The list of actions has been checked up to this event.
    last_event_id: int | None = None
    # The seals outside the database have been read up to here.
    seal_files_at: Place = ("", 0)
    smallest_differing_seal: int | None = None

    archived: int = 0
    destroyed: int = 0
    # The most events that a seal from outside the database vouches for.
    anchored: int = 0
    # Each has the index of the leaf that it is about, by which they are sorted.
    findings: list[tuple[int, StoredFinding]] = []


class Result(BaseModel):
    """The numbers of events that a verification has checked, and what it has found wrong."""

    at: datetime
    by: str
    findings: list[StoredFinding]
    sealed: int = 0
    archived: int = 0
    destroyed: int = 0
    unsealed: int = 0
    anchored: int = 0
    # It failed with keys or seals that the clock does not have, so the clock cannot clear it.
    needs_command: bool = False


class State(BaseModel):
    """All that the signed note holds."""

    result: Result | None = None
    # The clock's pass over the whole trail, while one is under way.
    whole: Pass | None = None
    # The clock's pass that never ends. It goes on with each new seal.
    newest: Pass | None = None
    newest_checked_at: datetime | None = None
    archive_files_read_at: datetime | None = None
    # The events at which the database's clock is known to have gone back.
    clock_steps: set[int] = set()


@dataclass(frozen=True)
class Status:
    """What a reader of the trail has to be told."""

    # None if the trail has never been verified.
    result: Result | None
    # When the clock last found the events since then as they were sealed.
    newest_checked_at: datetime | None
    # The events that the last whole pass has checked, with those that were checked since.
    checked: int
    # Who has asked for the run that is under way, or that waits for the clock.
    requested_by: str | None
    # The events that the pass under way has checked, and those that it covers.
    progress: tuple[int, int] | None

    @property
    def has_failed(self) -> bool:
        return bool(self.result and self.result.findings)


def load() -> State:
    """Return the stored state. One that no trusted key has signed counts for nothing."""
    note = VerificationState.objects.values_list("note", flat=True).first() or ""
    with suppress(Invalid, ValueError):
        heading, text = read_signed_lines(note, signing.trusted_keys())
        if heading == HEADING:
            return State.model_validate_json(text)
    return State()


def save(state: State) -> None:
    note = signing.signer().sign(HEADING, state.model_dump_json())
    VerificationState.objects.update_or_create(defaults={"note": note})


def requester() -> Actor | None:
    """Return who has asked for a run that the clock has yet to start."""
    stored = VerificationState.objects.values_list("requested_by", flat=True).first()
    with suppress(TypeError):
        return Actor(**stored) if stored else None
    return None


def set_requester(actor: Actor | None) -> None:
    VerificationState.objects.update_or_create(defaults={"requested_by": actor and asdict(actor)})


def last_recorded() -> Event | None:
    """Return the latest event about a verification."""
    events = Event.objects.filter(action__in=VERIFICATION_ACTIONS, at__range=READABLE_TIMES)
    # By the bare id, PostgreSQL would read back through the whole trail.
    return events.order_by(F("pk") + 0).last()


def current_status() -> Status:
    """Return the last result and the progress. A failure counts if the state or an event has it."""
    state, event, waiting = load(), last_recorded(), requester()
    result = state.result
    if event and (result is None or (event.action == FAILED and not result.findings)):
        found = event.messages("findings") or [Finding.VERIFICATION_FAILED()]
        findings = found if event.action == FAILED else []
        sealed = int(count) if (count := event.text("sealed")).isdecimal() else 0
        result = Result(
            at=event.at, by=event.actor, findings=findings, sealed=sealed, anchored=sealed
        )
    asker = waiting or (state.whole and state.whole.requested_by)
    return Status(
        result=result,
        newest_checked_at=state.newest_checked_at,
        checked=max(state.newest.next_leaf if state.newest else 0, result.sealed if result else 0),
        requested_by=asker.name if asker else None,
        progress=(state.whole.next_leaf, state.whole.size) if state.whole and not waiting else None,
    )
