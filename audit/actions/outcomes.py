"""Works out from its events what has become of a call or a request."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from audit.actions.linking import SUCCESSES
from audit.format.evidence import BATCH
from audit.models import Event, Outcome

TURNED_DOWN = (Outcome.REJECTED, Outcome.SENT_BACK, Outcome.RECALLED, Outcome.EXPIRED)
FINAL = (Outcome.DONE, Outcome.NOT_REPEATED, Outcome.ANSWERED)
# What each event of a request means for the thing that it asks to allow.
AFTER_REQUEST_EVENT = {
    "approval.requested": Outcome.WAITING,
    "approval.revised": Outcome.WAITING,
    "approval.edited": Outcome.WAITING,
    "approval.approved": Outcome.NOT_SENT,
    "approval.answered": Outcome.ANSWERED,
    "approval.rejected": Outcome.REJECTED,
    "approval.sent_back": Outcome.SENT_BACK,
    "approval.expired": Outcome.EXPIRED,
    "approval.withdrawn": Outcome.NOT_DONE,
}
# What the outcome of an undoing means for the call that it undoes.
AFTER_UNDOING = {
    Outcome.DONE: Outcome.UNDONE,
    Outcome.NOT_DONE: Outcome.UNDO_FAILED,
    Outcome.IN_FLIGHT: Outcome.BEING_UNDONE,
    Outcome.UNKNOWN: Outcome.BEING_UNDONE,
}
# The events that say that a request for a change has been carried out.
CHANGES = ("policy.applied", "kill_switch.released")


@dataclass
class Progress:
    """How far a call has got, or the undoing of one. Give it the events in order."""

    latest: Outcome = Outcome.NOT_DONE
    # The event that says that it happened.
    success: Event | None = None
    # A try that had been ruled out has succeeded, and so has another.
    is_doubled: bool = False
    # The steps with an attempt that may have happened. A later refusal does not settle those.
    in_doubt: set[str] = field(default_factory=set)

    @property
    def outcome(self) -> Outcome:
        is_known = self.latest in (*FINAL, Outcome.IN_FLIGHT) or not self.in_doubt
        return self.latest if is_known else Outcome.UNKNOWN

    @property
    def done_at(self) -> datetime | None:
        return self.success.at if self.success else None

    def read(self, event: Event) -> None:
        """Move on by one event."""
        if self.latest in FINAL:
            # A `step.succeeded` may only be the engine taking the same success as its result.
            is_a_try = event.action in ("attempt.succeeded", "step.contradicted")
            self.is_doubled |= is_a_try and self.success is not None
            return
        if event.action in ("attempt.in_doubt", "step.unknown"):
            self.in_doubt.add(event.text("step"))
        elif event.action in ("step.reopened", "step.failed"):
            self.in_doubt.discard(event.text("step"))
        self.latest = self._after(event) or self.latest
        if self.latest == Outcome.DONE:
            self.success = event

    def _after(self, event: Event) -> Outcome | None:
        if event.tool == BATCH:
            # That the step has ended says nothing of how the batch was decided.
            return None
        if is_of_a_batch(event) and event.action == "approval.approved":
            return Outcome.APPROVED
        if event.action in (*SUCCESSES, "step.contradicted", *CHANGES):
            return _after_success(event)
        match event.action:
            case "attempt.started":
                return Outcome.IN_FLIGHT
            case "step.failed" if event.text("gate") == "deny":
                return Outcome.DENIED
            case "step.failed" if self.latest in TURNED_DOWN:
                return None
            case "attempt.failed" | "attempt.in_doubt" | "step.failed" | "step.reopened":
                return Outcome.NOT_DONE
        if not asks_for_a_decision(event):
            return None
        is_recall = event.text("decision") == "recall"
        return Outcome.RECALLED if is_recall else AFTER_REQUEST_EVENT.get(event.action)


def progress_of(events: Iterable[Event]) -> Progress:
    """Return how far these events, which are in order, have taken their call."""
    progress = Progress()
    for event in events:
        progress.read(event)
    return progress


def is_question(event: Event) -> bool:
    """Whether the event is about something that a workflow has asked a person."""
    return event.tool in ("run.ask", "run.escalate")


def is_of_a_batch(event: Event) -> bool:
    """Whether the event is about the review of a batch."""
    return event.action.startswith("approval.") and event.text("kind") == "batch"


def asks_for_a_decision(event: Event) -> bool:
    """Whether the event is of a request that decides the action, and is not about its trouble."""
    is_request = event.action.startswith("approval.")
    return is_request and (event.text("kind") in ("call", "batch", "change") or is_question(event))


def _after_success(event: Event) -> Outcome:
    if event.text("repeats"):
        return Outcome.NOT_REPEATED
    # The workflow went on with an old result, because the call itself had failed.
    return Outcome.NOT_DONE if event.text("type") == "last_good" else Outcome.DONE
