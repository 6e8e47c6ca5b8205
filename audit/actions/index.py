"""Keeps the stored list of actions in step with the events.

The clock follows the sealed events. A reader calls `catch_up` first, which also takes the events
that wait to be sealed, so the list is current even if no clock runs. Indexing an event a second
time changes nothing.

Whoever changes or checks the list holds the lock on the reader's `Follower` row.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q

from audit import bulk, tallies, tree
from audit.actions import folding, linking
from audit.actions.linking import Link
from audit.bulk import IsAmong
from audit.models import READABLE_TIMES, Action, ActionEvent, Event, Follower, Leaf, Pending

# The number is that of the rules in `linking` and `folding`. A new one rebuilds the list.
READER = "actions 1"
MAX_BATCH = 1000
EVENTS = Event.objects.filter(at__range=READABLE_TIMES).defer("salt", "pairs", "approvers")
COLUMNS = [field.name for field in Action._meta.fields]


def backlog() -> int:
    """Return how many sealed events the list has yet to take in."""
    sealed = tree.stored_size()
    taken = Follower.objects.filter(name=READER).values_list("taken", flat=True).first() or 0
    return max(sealed - taken, 0)


@transaction.atomic
def follow() -> int:
    """Index the next batch of sealed events. Returns how many there were."""
    follower = _lock()
    leaves = Leaf.objects.filter(index__gte=follower.taken).order_by("index")
    if batch := dict(leaves.values_list("index", "event_id")[:MAX_BATCH]):
        _index(sorted(batch.values()))
        Follower.objects.filter(name=READER).update(taken=max(batch) + 1)
    return len(batch)


@transaction.atomic
def follow_unsealed(limit: int | None = None) -> None:
    """Index the oldest of the events that wait to be sealed, or all of them."""
    if ids := list(Pending.objects.order_by("pk").values_list("pk", flat=True)[:limit]):
        _lock()
        _index(ids)


def catch_up() -> int:
    """Bring the list up to date, if that is quick. Returns how many events it still lacks."""
    if (behind := backlog()) > MAX_BATCH:
        return behind
    if behind:
        follow()
    follow_unsealed(MAX_BATCH)
    # Some may have been sealed between those two.
    if backlog():
        follow()
    return max(Pending.objects.count() - MAX_BATCH, 0)


def follow_to_the_end(progress: Callable[[int], object] = lambda count: None) -> None:
    """Index all sealed events, however long that takes."""
    while count := follow():
        progress(count)


@transaction.atomic
def clear() -> None:
    """Empty the list, so that it is made again from the first event."""
    _lock()
    ActionEvent.objects.all().delete()
    Action.objects.all().delete()
    Follower.objects.filter(name=READER).update(taken=0)


def reindex_around(tasks_by_event: Mapping[int, UUID | None]) -> None:
    """Index again all that depends on these events, which have just been archived or restored.

    Call this in the transaction that moves them.
    """
    _lock()
    ids, tasks = list(tasks_by_event), set(filter(None, tasks_by_event.values()))
    moved = ActionEvent.objects.filter(event_id__in=ids)
    handles = {each for event in _read(sorted(ids)) for each in linking.wanted_handles(event)}
    touched = ActionEvent.objects.filter(
        Q(action_id__in=set(moved.values_list("action_id", flat=True)))
        | Q(action_id__in=set(Action.objects.filter(task__in=tasks).values_list("pk", flat=True)))
        | Q(handle__in=handles)
        # An undoing whose call was in an archive has been an action of its own.
        | Q(is_undo=True, action_id=F("event_id"))
    )
    actions = set(touched.values_list("action_id", flat=True))
    links = ActionEvent.objects.filter(action_id__in=actions)
    events = {*ids, *links.values_list("event_id", flat=True)}
    events.update(Event.objects.filter(task__in=tasks).values_list("pk", flat=True))
    links.delete()
    Action.objects.filter(pk__in=actions).delete()
    _index(sorted(events))


@transaction.atomic
def wrong_entries(after: int | None, up_to: int | None) -> set[int]:
    """Derive the list again for a range of event ids. Returns those at which it differs."""
    taken = _lock().taken
    bounds = {"pk__gt": after, "pk__lte": up_to}
    in_range = Q(**{name: bound for name, bound in bounds.items() if bound is not None})
    is_taken = Exists(Leaf.objects.filter(event_id=OuterRef("pk"), index__lt=taken))
    stored = _as_links(ActionEvent.objects.filter(in_range).values_list(*Link._fields))
    taken_ids = Event.objects.filter(in_range, is_taken).order_by("pk").values_list("pk", flat=True)
    events = {event.pk: event for event in _read(list(taken_ids))}
    derived = _as_links(_link(list(events.values())))
    differing = {id for id in stored.keys() | derived.keys() if stored.get(id) != derived.get(id)}
    # A reader may have linked an event early and out of turn. It is linked again when it is taken.
    early = Event.objects.filter(~is_taken, pk__in=differing).values_list("pk", flat=True)
    wrong = differing - set(early)

    rows = {row[0]: row for row in Action.objects.filter(in_range).values_list(*COLUMNS)}
    ids = rows.keys() | {link.action_id for link in stored.values()}
    rows |= {row[0]: row for row in Action.objects.filter(pk__in=ids - rows.keys()).values_list()}
    folded = {
        action.pk: tuple(getattr(action, name) for name in COLUMNS)
        for action in _fold(_links_by_action(ids), events)
    }
    return wrong | {id for id in ids if folded.get(id) != rows.get(id)}


def _lock() -> Follower:
    follower, is_new = Follower.objects.select_for_update().get_or_create(name=READER)
    if is_new:
        # Any rows were made by other rules.
        ActionEvent.objects.all().delete()
        Action.objects.all().delete()
    return follower


def _index(ids: Sequence[int]) -> None:
    """Store the links of these events, and the rows of their actions. The ids are sorted."""
    for batch in tree.split_ids(ids, MAX_BATCH):
        _index_together(batch)


def _index_together(ids: Sequence[int]) -> None:
    events = {event.pk: event for event in EVENTS.filter(IsAmong("pk", ids)).order_by("pk")}
    stored = _as_links(ActionEvent.objects.filter(IsAmong("pk", ids)).values_list(*Link._fields))
    new = [link for link in _link(list(events.values())) if stored.get(link.event_id) != link]
    bulk.upsert(ActionEvent, [link._asdict() for link in new])
    replaced = [stored[link.event_id] for link in new if link.event_id in stored]
    changed = {link.action_id for link in (*new, *replaced)}
    actions = list(_fold(_links_by_action(changed), events))
    Action.objects.filter(pk__in=changed - {action.pk for action in actions}).delete()
    bulk.upsert(Action, [{name: getattr(each, name) for name in COLUMNS} for each in actions])


def _read(ids: Sequence[int]) -> Iterator[Event]:
    for batch in tree.split_ids(ids):
        yield from EVENTS.filter(IsAmong("pk", batch)).order_by("pk")


def _link(events: list[Event]) -> list[Link]:
    wanted = {handle for event in events for handle in linking.wanted_handles(event)}
    newest_first = ActionEvent.objects.filter(handle__in=wanted).order_by("-pk")
    earlier = _as_links(newest_first.values_list(*Link._fields))
    return linking.link_all(events, {link.handle: link for link in earlier.values()})


def _as_links(rows: Collection[tuple[int, int, str, bool]]) -> dict[int, Link]:
    return {row[0]: Link._make(row) for row in rows}


def _links_by_action(ids: Collection[int]) -> dict[int, list[Link]]:
    rows = ActionEvent.objects.filter(IsAmong("action_id", ids)).order_by("pk")
    links = defaultdict(list)
    for link in map(Link._make, rows.values_list(*Link._fields)):
        links[link.action_id].append(link)
    return links


def _fold(links: dict[int, list[Link]], at_hand: dict[int, Event]) -> Iterator[Action]:
    """Yield the row of each of these actions whose first event is there."""
    needed = {link.event_id for each in links.values() for link in each}
    events = at_hand | {event.pk: event for event in _read(sorted(needed - at_hand.keys()))}
    submitted = {each.task: each for each in events.values() if each.action == tallies.FIRST_EVENT}
    if tasks := {events[id].task for id in links if id in events} - submitted.keys() - {None}:
        first_events = EVENTS.filter(task__in=tasks, action=tallies.FIRST_EVENT)
        submitted |= {event.task: event for event in first_events}
    for id, each in links.items():
        linked = [(link, events[link.event_id]) for link in each if link.event_id in events]
        if linked and linked[0][1].pk == id:
            yield folding.fold(linked, submitted.get(events[id].task) if events[id].task else None)
