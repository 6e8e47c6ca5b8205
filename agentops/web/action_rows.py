"""Puts the trail's actions into words, for the console, the API, the command and tests."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.utils import translation
from django.utils.translation import gettext, gettext_lazy

from agentops.tasks.plain_words import plain_name, plain_summary
from agentops.web import event_sentences
from audit import evidence, export, phrases, search
from audit.actions import index
from audit.actors import SERVER, Actor
from audit.format.leaves import timestamp
from audit.messages import Message
from audit.models import Action, ActionEvent, ActionKind, Event, Outcome
from audit.query import Query
from audit.visibility import public_name

FORMAT = "actions"
ROWS_AT_ONCE = 500
CSV_COLUMNS = [
    *("time_utc", "id", "kind", "sentence", "outcome", "amount", "currency", "makers"),
    *("approvers", "decided_by", "warnings", "undone_utc", "task", "task_title", "workflow"),
    "team",
]
TURNED_DOWN_BY = {
    Outcome.REJECTED: gettext_lazy("Rejected by {name}."),
    Outcome.SENT_BACK: gettext_lazy("Sent back by {name}."),
    Outcome.RECALLED: gettext_lazy("Recalled by {name}."),
    Outcome.ANSWERED: gettext_lazy("Answered by {name}."),
}


@dataclass(frozen=True)
class ActionRow:
    """An action with its words."""

    action: Action
    # What was done, such as "Pay 90.00 USD to acme" or "admin halted all agents".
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
        return phrases.listed(map(_maker_name, self.makers)) if self.action.summary else ""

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
        return phrases.sentences(self._approval(), self._other_decision())

    def _approval(self) -> str:
        action = self.action
        if not action.approvers:
            if action.is_auto_approved:
                return gettext("Auto-approved, by no person.")
            is_unreviewed = action.kind == ActionKind.CALL and self._ran_unreviewed()
            return gettext("Allowed without a review.") if is_unreviewed else ""
        if not action.needs_more_approvals:
            template = gettext("Approved by {names}.")
        elif action.kind == ActionKind.BATCH:
            template = gettext("Approved by {names}, which was not enough for every line.")
        else:
            template = gettext("Approved by {names}, which was not enough.")
        return template.format(names=phrases.listed(map(self._with_absent, action.approvers)))

    def _other_decision(self) -> str:
        if not self.action.decided_by:
            return ""
        if self.outcome in TURNED_DOWN_BY:
            template = str(TURNED_DOWN_BY[self.outcome])
        elif self.action.kind == ActionKind.BATCH:
            template = gettext("Some lines were turned down by {name}.")
        else:
            template = gettext("Settled by {name}.")
        return template.format(name=self._with_absent(self.action.decided_by))

    def _with_absent(self, checker: str) -> str:
        if absent := self.action.deputies.get(checker):
            return gettext("{deputy} for {absent}").format(deputy=checker, absent=absent)
        return checker

    def _ran_unreviewed(self) -> bool:
        # The events of the call itself are in an archive if those of its undoing are all it has.
        is_only_an_undoing = all(tool.endswith(".undo") for tool in self.action.tools)
        return "attempt.started" in self.action.event_names and not is_only_an_undoing


def describe(actions: Iterable[Action], events: Iterable[Event] | None = None) -> list[ActionRow]:
    """Return the actions with their words. `events` are theirs, if they have been read already."""
    actions = list(actions)
    if events is None:
        # A call's words are its tool's. Those of any other action are ours, or may be.
        others = [action.pk for action in actions if action.kind != ActionKind.CALL]
        links = ActionEvent.objects.filter(action_id__in=others)
        events = search.EVENTS_TO_SHOW.filter(pk__in=links.values("event_id"))
    by_id = {event.pk: event for event in events}
    summaries = (event.message("summary") for event in by_id.values())
    ours: dict[str, str] = {each: each for each in summaries if isinstance(each, Message)}
    return [ActionRow(action, _sentence(action, by_id, ours)) for action in actions]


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
    return gettext(
        "The list of actions has yet to take in the newest {count} events, so actions may be "
        "missing or out of date. The clock is working through them. The events are all there."
    ).format(count=f"{count:,}")


def _maker_name(name: str) -> str:
    is_server = name == SERVER.name
    return gettext("a command on the server") if is_server else event_sentences.actor_name(name)


def _sentence(action: Action, events: dict[int, Event], ours: dict[str, str]) -> str:
    """A row has only the English of its summary. `ours` gives the message for that, if any."""
    if action.summary:
        return plain_summary(ours.get(action.summary, action.summary))
    if (event := events.get(action.pk)) is None:
        return gettext("Event {id}, which is missing").format(id=action.pk)
    return event_sentences.sentence(event)


def _all_rows(query: Query) -> Iterator[ActionRow]:
    before = None
    while actions := search.newest_actions(query, ROWS_AT_ONCE, before):
        # An export is the same for everyone, in whatever language its page was.
        with translation.override(None):
            rows = describe(actions)
        yield from rows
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
