"""Puts the trail's actions into words, for the console, the API, the command and tests."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agentops.tasks.plain_words import plain_name, plain_summary
from agentops.web import event_sentences
from audit import evidence, export, search
from audit.actions import index
from audit.actors import SERVER, SYSTEM, Actor
from audit.format.leaves import timestamp
from audit.models import Action, ActionKind, Event, Outcome
from audit.query import Query
from audit.visibility import public_name

FORMAT = "actions"
ROWS_AT_ONCE = 500
CSV_COLUMNS = [
    *("time_utc", "id", "kind", "sentence", "outcome", "amount", "currency", "makers"),
    *("approvers", "decided_by", "warnings", "undone_utc", "task", "task_title", "workflow"),
    "team",
]
MAKER_NAMES = {SYSTEM.name: "AgentOps", SERVER.name: "a command on the server"}
TURNED_DOWN_BY = {
    Outcome.REJECTED: "Rejected by",
    Outcome.SENT_BACK: "Sent back by",
    Outcome.RECALLED: "Recalled by",
    Outcome.ANSWERED: "Answered by",
}


@dataclass(frozen=True)
class ActionRow:
    """An action with its words."""

    action: Action
    # What was done, such as "Pay 90.00 USD to alice" or "ana halted all agents".
    sentence: str

    def __str__(self) -> str:
        asked = f"Asked by {self.asked_by}." if self.asked_by else ""
        return " ".join(
            filter(None, [f"{self.sentence} [{self.outcome.label}]", asked, self.review])
        )

    @property
    def outcome(self) -> Outcome:
        # Only tampering, which verification reports, can store another value.
        return (
            Outcome(self.action.outcome)
            if self.action.outcome in Outcome.values
            else Outcome.UNKNOWN
        )

    @property
    def asked_by(self) -> str:
        """The makers of a call or a request. Any other action's sentence says who did it."""
        names = (MAKER_NAMES.get(name, name) for name in self.makers)
        return ", ".join(names) if self.action.summary else ""

    @property
    def makers(self) -> list[str]:
        return self.action.makers

    @property
    def approvers(self) -> list[str]:
        return self.action.approvers

    @property
    def amount(self) -> str:
        """The plain number, with the decimals that it was given. It is empty if there is none."""
        return self.action.money.partition(" ")[0].replace(",", "")

    @property
    def task_title(self) -> str:
        return self.action.task_title or plain_name(self.action.workflow)

    @property
    def review(self) -> str:
        """Who has decided on it, in a sentence or two."""
        action, parts = self.action, []
        if action.approvers:
            short = ", which was not enough" if action.needs_more_approvals else ""
            short += " for every line" if short and action.kind == ActionKind.BATCH else ""
            parts.append(
                f"Approved by {', '.join(map(self._with_absent, action.approvers))}{short}."
            )
        elif action.is_auto_approved:
            parts.append("Auto-approved, by no person.")
        elif action.kind == ActionKind.CALL and self._ran_unreviewed():
            parts.append("Allowed without a review.")
        if action.decided_by:
            is_batch = action.kind == ActionKind.BATCH
            otherwise = "Some lines were turned down by" if is_batch else "Settled by"
            verb = TURNED_DOWN_BY.get(self.outcome, otherwise)
            parts.append(f"{verb} {self._with_absent(action.decided_by)}.")
        return " ".join(parts)

    def _with_absent(self, checker: str) -> str:
        absent = self.action.deputies.get(checker)
        return f"{checker} for {absent}" if absent else checker

    def _ran_unreviewed(self) -> bool:
        # The events of the call itself are in an archive if those of its undoing are all it has.
        is_only_an_undoing = all(tool.endswith(".undo") for tool in self.action.tools)
        return "attempt.started" in self.action.event_names and not is_only_an_undoing


def describe(actions: Iterable[Action], events: Iterable[Event] | None = None) -> list[ActionRow]:
    """Return the actions with their words. `events` are theirs, if they have been read already."""
    actions = list(actions)
    if events is None:
        events = search.EVENTS_TO_SHOW.filter(pk__in=[a.pk for a in actions if not a.summary])
    by_id = {event.pk: event for event in events}
    return [ActionRow(action, _sentence(action, by_id.get(action.pk))) for action in actions]


def of_tasks(tasks: Collection[UUID]) -> list[ActionRow]:
    """Return the actions of these tasks, oldest first."""
    index.follow_to_the_end()
    index.follow_unsealed()
    return describe(search.ACTIONS_TO_SHOW.filter(task__in=tasks).order_by("pk"))


def export_csv(actor: Actor, query: Query) -> export.Export:
    """Record the export in the trail, and return the matching actions as CSV, newest first."""
    lacking = index.catch_up()
    own_id = export.record(actor, query, FORMAT)
    task = export.only_task(query)
    caveats = export.caveats_for(query, evidence.gather(task) if task else None)
    if lacking:
        caveats.append(export.Caveat(describe_backlog(lacking), "without-the-newest"))
    rows = (_cells(row) for row in _all_rows(query) if row.action.pk < own_id)
    return export.Export(export.csv_lines(CSV_COLUMNS, rows), caveats)


def describe_backlog(count: int) -> str:
    """Say that the list of actions lacks this many events."""
    return (
        f"The list of actions has yet to take in the newest {count:,} events, so actions may be "
        "missing or out of date. The clock is working through them. The events are all there."
    )


def _sentence(action: Action, event: Event | None) -> str:
    if action.summary:
        return plain_summary(action.summary)
    return event_sentences.sentence(event) if event else f"Event {action.pk}, which is missing"


def _all_rows(query: Query) -> Iterator[ActionRow]:
    before = None
    while actions := search.newest_actions(query, ROWS_AT_ONCE, before):
        yield from describe(actions)
        before = (actions[-1].at, actions[-1].pk)


def _cells(row: ActionRow) -> dict[str, Any]:
    action = row.action
    return vars(action) | {
        "time_utc": timestamp(action.at),
        "undone_utc": action.undone_at and timestamp(action.undone_at),
        "sentence": row.sentence,
        "team": public_name(action.team),
        "amount": row.amount,
        "makers": ", ".join(action.makers),
        "approvers": ", ".join(action.approvers),
    }
