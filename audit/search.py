"""Finds the newest matches without leaving the plan to guesswork.

PostgreSQL cannot tell a common word from a rare one. The index is slow for the first, and reading
back from the newest event is slow for the second. So this reads back for as long as matches come
often enough, and then asks the index for the rest.
"""

from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet, Sum

from audit import query_planner
from audit.models import Archive, Event
from audit.query import Query

FIRST_STRETCH = 2000
# Reading this many takes about as long as the index does for a word that is this common.
MAX_STRETCH = 30_000
SHOWN = Event.objects.defer("search", "pairs")

Position = tuple[datetime, int]


@dataclass(frozen=True)
class LeftOutEvents:
    """The events of archives that overlap a range, which a search of the database leaves out."""

    archived: int
    destroyed: int

    def __bool__(self) -> bool:
        return bool(self.archived or self.destroyed)

    def __str__(self) -> str:
        told = {
            f"Up to {self.archived:,} events of this range are archived, and are left out. "
            "`agentops audit search --archives` reads them.": self.archived,
            f"Up to {self.destroyed:,} were destroyed after their time.": self.destroyed,
        }
        return " ".join(text for text, count in told.items() if count)


def newest(query: Query, limit: int, before: Position | None = None) -> list[Event]:
    left = Event.objects.filter(query.in_range).order_by("-at", "-pk")
    if before:
        left = left.filter(Q(at__lt=before[0]) | Q(pk__lt=before[1]), at__lte=before[0])
    ids: list[int] = []
    stretch = FIRST_STRETCH
    with transaction.atomic():
        while stretch <= MAX_STRETCH:
            with query_planner.avoid("bitmapscan"):
                edge = left.order_by("-at").values_list("at", flat=True)[stretch:].first()
                found = _ids(left.filter(at__gte=edge) if edge else left, query, limit - len(ids))
            ids += found
            if edge is None or len(ids) == limit:
                break
            left = left.filter(at__lt=edge)
            stretch = max(2 * stretch * (limit - len(ids)) // max(len(found), 1), FIRST_STRETCH)
            if not found:
                stretch = MAX_STRETCH + 1
        else:
            with query_planner.avoid("indexscan"):
                ids += _ids(left, query, limit - len(ids))
    return list(SHOWN.filter(pk__in=ids).order_by("-at", "-pk"))


def archives_in_range(query: Query) -> QuerySet[Archive]:
    bounds = {"newest__gte": query.since, "oldest__lte": query.until}
    return Archive.objects.filter(**{name: bound for name, bound in bounds.items() if bound})


def count_left_out(query: Query) -> LeftOutEvents:
    counts = dict(archives_in_range(query).values_list("is_destroyed").annotate(Sum("count")))
    return LeftOutEvents(counts.get(False, 0), counts.get(True, 0))


def _ids(events: QuerySet[Event], query: Query, limit: int) -> list[int]:
    return list(events.filter(query.match).values_list("pk", flat=True)[:limit])
