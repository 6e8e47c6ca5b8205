"""Finds the newest events or actions that match a query.

PostgreSQL cannot tell a common word from a rare one. The text index is slow for the first, and
reading back from the newest row is slow for the second. So the plan is chosen here:

1. Read back through a window of the newest rows.
2. If that gave too few matches, estimate from their rate how large the next window has to be.
3. Once a window has no match, or the next would be too large, ask the index for the rest.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Func, Q, QuerySet, Sum

from audit import query_planner
from audit.findings import Omission
from audit.models import READABLE_TIMES, Action, Archive, Event
from audit.query import Query

FIRST_WINDOW_EVENTS = 2000
# Reading this many takes about as long as the index does for a word that is this common.
MAX_WINDOW_EVENTS = 30_000
MAX_COUNTED = 5000
# To count matches, the index is asked if fewer than this share of the newest actions match.
# Otherwise one more window is read.
RARE_SHARE = 0.04
MAX_WINDOW_ACTIONS = 15_000
EVENTS_TO_SHOW = Event.objects.defer("search", "pairs")
ACTIONS_TO_SHOW = Action.objects.defer("search", "pairs")

# The time and the id of an event or an action, which is where a page ends.
Position = tuple[datetime, int]
Columns = tuple[str | Func, ...]


@dataclass(frozen=True)
class LeftOutEvents:
    """The events of archives that overlap a range, which a search of the database leaves out."""

    archived: int
    destroyed: int

    def __bool__(self) -> bool:
        return bool(self.archived or self.destroyed)

    def __str__(self) -> str:
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        counts = {
            Omission.RANGE_PARTLY_ARCHIVED: self.archived,
            Omission.RANGE_PARTLY_DESTROYED: self.destroyed,
        }
        return [wording(count=f"{count:,}") for wording, count in counts.items() if count]


def newest(query: Query, limit: int, before: Position | None = None) -> list[Event]:
    """Return up to `limit` matching events, newest first. `before` is where the last page ended."""
    return newest_matching(query.match, limit, query.in_scope & _before(before))


def newest_matching(match: Q, limit: int, scope: Q) -> list[Event]:
    """Return up to `limit` of the events in `scope` that meet a condition, newest first."""
    ids = _newest_ids(Event.objects.filter(scope, at__range=READABLE_TIMES), match, limit)
    return list(EVENTS_TO_SHOW.filter(pk__in=ids).order_by("-at", "-pk"))


def newest_actions(query: Query, limit: int, before: Position | None = None) -> list[Action]:
    """Return up to `limit` matching actions, newest first."""
    actions = Action.objects.filter(query.in_scope, _before(before))
    ids = _newest_ids(actions, query.action_match, limit)
    return list(ACTIONS_TO_SHOW.filter(pk__in=ids).order_by("-at", "-pk"))


@transaction.atomic
def actions_to_count(query: Query, *columns: str | Func) -> tuple[list[tuple[Any, ...]], bool]:
    """Return these columns of the matching actions, newest first, and whether that is all of them.

    It has all unless there are more than MAX_COUNTED, or they are so common among so many actions
    that finding them all would be slow.
    """
    actions = Action.objects.filter(query.in_scope)
    match, limit = query.action_match, MAX_COUNTED + 1
    rows, edge = _read_window(actions, FIRST_WINDOW_EVENTS, match, limit, columns)
    if edge and len(rows) < limit:
        older, missing = actions.filter(at__lt=edge), limit - len(rows)
        if len(rows) < RARE_SHARE * FIRST_WINDOW_EVENTS:
            more, edge = _ask_the_index(older, match, missing, columns), None
        else:
            more, edge = _read_window(older, MAX_WINDOW_ACTIONS, match, missing, columns)
        rows += more
    return rows[:MAX_COUNTED], len(rows) <= MAX_COUNTED and edge is None


def newest_tasks(match: Q, limit: int, scope: Q) -> list[UUID | None]:
    """Return the task of each of the newest events that meet a condition, without reading them."""
    events = Event.objects.filter(scope)
    return [task for (task,) in _newest_values(events, match, limit, ("task",))]


def archives_in_range(query: Query) -> QuerySet[Archive]:
    """Return the archives that overlap the query's time range."""
    bounds = {"newest__gte": query.since, "oldest__lte": query.until}
    return Archive.objects.filter(**{name: bound for name, bound in bounds.items() if bound})


def count_left_out(query: Query) -> LeftOutEvents:
    """Count the archived and the destroyed events that may lie in the query's time range."""
    counts = dict(archives_in_range(query).values_list("is_destroyed").annotate(Sum("count")))
    return LeftOutEvents(counts.get(False, 0), counts.get(True, 0))


def _before(position: Position | None) -> Q:
    if position is None:
        return Q()
    at, id = position
    return Q(Q(at__lt=at) | Q(pk__lt=id), at__lte=at)


def _newest_ids(rows: QuerySet[Any], match: Q, limit: int) -> list[int]:
    return [id for (id,) in _newest_values(rows, match, limit, ("pk",))]


@transaction.atomic
def _newest_values(
    unread: QuerySet[Any], match: Q, limit: int, columns: Columns
) -> list[tuple[Any, ...]]:
    values: list[tuple[Any, ...]] = []
    window_size = FIRST_WINDOW_EVENTS
    while window_size <= MAX_WINDOW_EVENTS:
        found, edge = _read_window(unread, window_size, match, limit - len(values), columns)
        values += found
        if edge is None or len(values) == limit:
            return values
        unread = unread.filter(at__lt=edge)
        if not found:
            break
        # Twice what the missing matches would take at this window's rate.
        missing = limit - len(values)
        window_size = max(2 * window_size * missing // len(found), FIRST_WINDOW_EVENTS)
    return values + _ask_the_index(unread, match, limit - len(values), columns)


def _read_window(
    rows: QuerySet[Any], size: int, match: Q, limit: int, columns: Columns
) -> tuple[list[tuple[Any, ...]], datetime | None]:
    """Return the matches among the newest rows, and the time at which any unread ones begin."""
    with query_planner.avoid("bitmapscan"):
        edge = rows.order_by("-at").values_list("at", flat=True)[size:].first()
        return _matches(rows.filter(at__gte=edge) if edge else rows, match, limit, columns), edge


def _ask_the_index(
    rows: QuerySet[Any], match: Q, limit: int, columns: Columns
) -> list[tuple[Any, ...]]:
    with query_planner.avoid("indexscan"):
        return _matches(rows, match, limit, columns)


def _matches(rows: QuerySet[Any], match: Q, limit: int, columns: Columns) -> list[tuple[Any, ...]]:
    return list(rows.filter(match).order_by("-at", "-pk").values_list(*columns)[:limit])
