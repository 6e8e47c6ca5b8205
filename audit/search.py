"""Finds the newest events that match a query.

PostgreSQL cannot tell a common word from a rare one. The text index is slow for the first, and
reading back from the newest event is slow for the second. So the plan is chosen here:

1. Read back through a window of the newest events.
2. If that gave too few matches, estimate from their rate how large the next window has to be.
3. Once a window has no match, or the next would be too large, ask the index for the rest.
"""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet, Sum

from audit import query_planner
from audit.models import Archive, Event
from audit.query import Query

FIRST_WINDOW_EVENTS = 2000
# Reading this many takes about as long as the index does for a word that is this common.
MAX_WINDOW_EVENTS = 30_000
EVENTS_TO_SHOW = Event.objects.defer("search", "pairs")

# The time and the id of an event, which is where a page ends.
Position = tuple[datetime, int]


@dataclass(frozen=True)
class LeftOutEvents:
    """The events of archives that overlap a range, which a search of the database leaves out."""

    archived: int
    destroyed: int

    def __bool__(self) -> bool:
        return bool(self.archived or self.destroyed)

    def __str__(self) -> str:
        sentences = []
        if self.archived:
            sentences.append(
                f"Up to {self.archived:,} events of this range are archived, and are left out. "
                "`agentops audit search --archives` reads them."
            )
        if self.destroyed:
            sentences.append(f"Up to {self.destroyed:,} were destroyed after their time.")
        return " ".join(sentences)


def newest(query: Query, limit: int, before: Position | None = None) -> list[Event]:
    """Return up to `limit` matching events, newest first. `before` is where the last page ended."""
    events = Event.objects.filter(query.in_range).order_by("-at", "-pk")
    if before:
        at, id = before
        events = events.filter(Q(at__lt=at) | Q(pk__lt=id), at__lte=at)
    ids = _newest_ids(events, query, limit)
    return list(EVENTS_TO_SHOW.filter(pk__in=ids).order_by("-at", "-pk"))


def newest_tasks(match: Q, limit: int) -> list[UUID | None]:
    """Return the task of each of the newest events that meet a condition, without reading them."""
    ids = _newest_ids(Event.objects.order_by("-at", "-pk"), Query(match, None, None, {}), limit)
    return list(Event.objects.filter(pk__in=ids).values_list("task", flat=True))


def archives_in_range(query: Query) -> QuerySet[Archive]:
    """Return the archives that overlap the query's time range."""
    bounds = {"newest__gte": query.since, "oldest__lte": query.until}
    return Archive.objects.filter(**{name: bound for name, bound in bounds.items() if bound})


def count_left_out(query: Query) -> LeftOutEvents:
    """Count the archived and the destroyed events that may lie in the query's time range."""
    counts = dict(archives_in_range(query).values_list("is_destroyed").annotate(Sum("count")))
    return LeftOutEvents(counts.get(False, 0), counts.get(True, 0))


@transaction.atomic
def _newest_ids(unread: QuerySet[Event], query: Query, limit: int) -> list[int]:
    ids: list[int] = []
    window_size = FIRST_WINDOW_EVENTS
    while window_size <= MAX_WINDOW_EVENTS:
        with query_planner.avoid("bitmapscan"):
            edge = unread.order_by("-at").values_list("at", flat=True)[window_size:].first()
            window = unread.filter(at__gte=edge) if edge else unread
            found = _matching_ids(window, query, limit - len(ids))
        ids += found
        if edge is None or len(ids) == limit:
            return ids
        unread = unread.filter(at__lt=edge)
        if not found:
            break
        # Twice what the missing matches would take at this window's rate.
        window_size = max(2 * window_size * (limit - len(ids)) // len(found), FIRST_WINDOW_EVENTS)
    with query_planner.avoid("indexscan"):
        return ids + _matching_ids(unread, query, limit - len(ids))


def _matching_ids(events: QuerySet[Event], query: Query, limit: int) -> list[int]:
    return list(events.filter(query.match).values_list("pk", flat=True)[:limit])
