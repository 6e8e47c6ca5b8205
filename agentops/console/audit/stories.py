"""Tells the story of an action, or of all the actions of a task.

The stored list of actions only finds a story. What a page then says is worked out again from events
that have been checked, so changing that list cannot change a story or a task's evidence.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from uuid import UUID

from django.utils.safestring import SafeString
from django.utils.translation import gettext

from agentops.console.audit import event_fields, event_rows
from agentops.console.audit.event_rows import EventRow, Proof
from agentops.exceptions import NotFound
from agentops.sdk.values import Json
from agentops.tasks.plain_words import payee_argument, plain_name
from agentops.web import action_rows, audit_trail
from agentops.web.action_rows import ActionRow
from audit import search, tallies, tree
from audit.actions import folding, linking, outcomes
from audit.evidence import Evidence
from audit.format.evidence import as_task
from audit.format.leaves import Record
from audit.leaf_checks import CheckedLeaf
from audit.models import READABLE_TIMES, ActionEvent, ActionKind, Event
from audit.visibility import Visibility

MAX_EVENTS_LISTED = 2000
# No story is made from these, or from the events of a read.
ROUTINE_EVENTS = ("task.waiting", "task.started")


@dataclass(frozen=True)
class Story:
    row: ActionRow
    events: list[EventRow]

    @property
    def decisions(self) -> list[EventRow]:
        """The newest first, since that is the one that counts."""
        return [row for row in reversed(self.events) if row.is_decision]

    @property
    def final_form(self) -> Event:
        """The event that has the call as it was made, or else as it last stood."""
        return folding.final_form(self._own_events or [self.events[0].event])

    @property
    def fields(self) -> list[tuple[str, SafeString]]:
        """For an action that is no call: all that its event says."""
        return event_fields.labelled(self.final_form)

    @property
    def arguments(self) -> list[tuple[str, SafeString]]:
        return event_fields.arguments(self.final_form)

    @property
    def success(self) -> Event | None:
        """The event with its result and its idempotency key."""
        results = (event for event in self._own_events if event.action in linking.SUCCESSES)
        return outcomes.progress_of(self._own_events).success or next(results, None)

    @property
    def payee(self) -> Json:
        arguments = self.final_form.mapping("input")
        return arguments[name] if (name := payee_argument(arguments)) else None

    @cached_property
    def batch_review(self) -> int | None:
        """If the call is a line of a batch, the id of the event that asked for that review."""
        if not self.final_form.text("line"):
            return None
        first = Event.objects.filter(task=self.row.action.task, action=tallies.FIRST_EVENT).first()
        parent = first and as_task(first.body.get("parent"))
        asked = Event.objects.filter(task=parent, action="approval.requested") if parent else ()
        return next(
            (e.pk for e in asked if first and e.text("approval") == first.text("batch")), None
        )

    @property
    def has_several_calls(self) -> bool:
        """Whether it was edited or fell back, so that each line has to say which call it means."""
        return len({(event.tool, str(event.body.get("input"))) for event in self._own_events}) > 1

    @property
    def _own_events(self) -> list[Event]:
        """Its events about the call itself, and not about undoing it."""
        return [row.event for row in self.events if not linking.is_undo(row.event)]


@dataclass(frozen=True)
class TaskEvidence:
    """What the evidence page shows of a task, with its children and its reruns."""

    evidence: Evidence
    titles: dict[UUID, str]
    stories: list[Story]
    # The first MAX_EVENTS_LISTED events, with each that is absent in its place.
    listed: list[EventRow | CheckedLeaf]
    total: int

    @property
    def title(self) -> str:
        return self.titles.get(self.evidence.task, gettext("a task"))

    @property
    def calls(self) -> list[Story]:
        return [each for each in self.stories if each.row.action.kind == ActionKind.CALL]

    @property
    def relatives(self) -> list[tuple[UUID, str, bool]]:
        """The id and the title of each other task, and whether it is an ancestor."""
        others, untitled = self.evidence.task_ids[1:], gettext("A task")
        return [(id, self.titles.get(id, untitled), id in self.evidence.ancestors) for id in others]


def of_task(task: UUID, teams: Visibility) -> TaskEvidence:
    """Return the task's evidence with its stories. Raises NotFound."""
    reader = _Reader()
    evidence = audit_trail.evidence_of(task, teams, reader.read)
    events = sorted(reader.events, key=lambda event: event.pk)
    submitted = {event.task: event for event in events if event.action == tallies.FIRST_EVENT}
    proofs = _proofs(evidence)
    stories = [
        story
        for story in _stories(events, proofs, submitted)
        if story.row.action.task not in evidence.ancestors
    ]
    in_stories = {row.event.pk: row for story in stories for row in story.events}
    rows: dict[int, EventRow | CheckedLeaf] = {
        event.pk: in_stories.get(event.pk) or EventRow(event, proofs[event.pk])
        for event in events
        if event.pk in in_stories or event.task not in evidence.ancestors
    }
    rows |= {gap.data.event_id: gap for gap in evidence.gaps}
    titles = {
        id: event.text("title") or plain_name(event.text("workflow"))
        for id, event in submitted.items()
        if id
    }
    listed = [rows[id] for id in sorted(rows)[:MAX_EVENTS_LISTED]]
    return TaskEvidence(evidence, titles, stories, listed, len(rows) + reader.dropped)


def of_action(id: int, teams: Visibility) -> tuple[Story, Evidence | None]:
    """Return the story of the action that has this event, and its task's evidence if it has a task.

    Raises NotFound.
    """
    action_id = ActionEvent.objects.filter(pk=id).values("action_id")
    if (
        stored := search.ACTIONS_TO_SHOW.filter(teams.condition(), pk__in=action_id).first()
    ) is None:
        raise NotFound(gettext("There is no such action. It may have been archived."))
    ids = set(ActionEvent.objects.filter(action_id=stored.pk).values_list("pk", flat=True))
    evidence = None
    if stored.task:
        whole = of_task(stored.task, teams)
        stories, evidence = whole.stories, whole.evidence
    else:
        events = Event.objects.filter(pk__in=ids, at__range=READABLE_TIMES).order_by("pk")
        proofs = {each.row.event.pk: each.row.proof for each in event_rows.prove(list(events))}
        stories = _stories(list(map(tree.as_event, tree.records(events))), proofs, {})
    for story in stories:
        if any(row.event.pk in ids for row in story.events):
            return story, evidence
    raise NotFound(
        gettext(
            "The list has this action, but the trail has no intact event of it. "
            "Verify the trail, from the Audit page."
        )
    )


@dataclass
class _Reader:
    """Keeps the first events, and after those only the ones that stories are made from."""

    events: list[Event] = field(default_factory=list)
    dropped: int = 0

    def read(self, record: Record) -> None:
        event = tree.as_event(record)
        is_routine = event.text("effect") == "read" or event.action in ROUTINE_EVENTS
        if is_routine and len(self.events) >= MAX_EVENTS_LISTED:
            self.dropped += 1
        else:
            self.events.append(event)


def _proofs(evidence: Evidence) -> dict[int, Proof]:
    proofs: dict[int, Proof] = {}
    for record in evidence.records.values():
        proofs |= dict.fromkeys(
            record.intact, Proof.IN_DOUBT if record.is_in_doubt else Proof.VERIFIED
        )
        proofs |= dict.fromkeys(record.unsealed, Proof.UNSEALED)
    return proofs


def _stories(
    events: list[Event], proofs: dict[int, Proof], submitted: dict[UUID | None, Event]
) -> list[Story]:
    by_id, linked = {event.pk: event for event in events}, defaultdict(list)
    for link in linking.link_all(events, {}):
        linked[link.action_id].append((link, by_id[link.event_id]))
    actions = [folding.fold(each, submitted.get(by_id[id].task)) for id, each in linked.items()]
    return [
        Story(
            row,
            [EventRow(event, proofs[event.pk], row.action) for _, event in linked[row.action.pk]],
        )
        for row in action_rows.describe(actions, events)
    ]
