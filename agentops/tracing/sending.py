"""The clock's job that sends spans to the collector.

1. Take the lease on the place in the trail, so that no other clock sends the same spans.
2. Read the next sealed events, and make their spans.
3. Send those, holding no database connection meanwhile.
4. Move the place on once the collector has them. If it is away, try again after a pause.

A collector that is away is no failure of this job. That would fail /readyz and raise an alert,
although no work is affected.
"""

import logging
from datetime import timedelta
from http import HTTPStatus
from time import monotonic

import requests
from django.db import connection
from django.db.models import QuerySet
from opentelemetry.sdk.trace.export import SpanExportResult

from agentops.tasks import heartbeats, jobs, trace_settings
from agentops.tracing import exporters, spans
from audit import feed
from audit.models import Follower, Leaf
from audit.now import now
from audit.visibility import EVERYTHING

logger = logging.getLogger(__name__)

READER = "traces"
SEND_SECONDS = 1
MAX_EVENTS = 500
# The span of a model call then reads its whole conversation.
MAX_EVENTS_WITH_CONTENT = 25
# With a backlog, a run ends after this long, so that the job works half of the time.
MAX_RUN_SECONDS = 1
# When tracing is first turned on, the other processes may have started before the clock.
LOOK_BACK = timedelta(minutes=1)
# After an outage, or a time without tracing, older events get no spans.
MAX_AGE = timedelta(days=1)
# The collector will never take the same request after one of these.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class SendSpans:
    """The job. It remembers how the collector has answered so far."""

    def __init__(self) -> None:
        # An exporter says only that it failed, so the status is taken from its session.
        session = requests.Session()
        session.hooks["response"].append(self._note_status)
        self._exporter, self._resource = exporters.new_exporter(session), exporters.resource()
        self._status: int | None = None
        has_content = trace_settings.current().has_content
        self._batch_size = self._max_events = MAX_EVENTS_WITH_CONTENT if has_content else MAX_EVENTS
        self._pause = self._paused_until = 0.0

    def __call__(self) -> None:
        started = monotonic()
        if started < self._paused_until:
            return
        while self._send_batch() and monotonic() < started + MAX_RUN_SECONDS:
            pass

    def _send_batch(self) -> bool:
        """Send the spans of the next events. Returns whether to go on at once."""
        if (first := _take_lease()) is None:
            return False
        first = _skip_old_events(first)
        page = feed.read(first - 1, EVERYTHING, self._batch_size)
        if page.next < first:
            return False
        made = spans.ended_by(list(page.events.values()), self._resource)
        connection.close()
        self._status = None
        if not made or self._exporter.export(made) == SpanExportResult.SUCCESS:
            self._pause, self._batch_size = 0, min(2 * self._batch_size, self._max_events)
        elif self._status in REFUSALS and len(page.events) == 1 and self._takes_anything():
            (event,) = page.events.values()
            logger.error("The collector refuses the spans of the event %s.", event.pk)
        else:
            # The exporter has logged why. The request may have been too large, which some servers
            # say only by hanging up, or one span may be spoiling it for the rest.
            self._batch_size = max(len(page.events) // 2, 1)
            if self._status in REFUSALS and len(page.events) > 1:
                return True
            self._pause = min(max(2 * self._pause, jobs.MIN_PAUSE_SECONDS), jobs.MAX_PAUSE_SECONDS)
            self._paused_until = monotonic() + self._pause
            return False
        _own_place().update(taken=page.next + 1)
        return not page.is_at_end

    def _takes_anything(self) -> bool:
        """Whether the server takes an empty request. If not, it is no collector: drop nothing."""
        return self._exporter.export([]) == SpanExportResult.SUCCESS

    def _note_status(self, response: requests.Response, **_: object) -> None:
        self._status = response.status_code


def backlog_age() -> timedelta:
    """Return for how long the oldest event has waited for its spans to be sent."""
    place = Follower.objects.filter(name=READER).values("taken")
    oldest = Leaf.objects.filter(index__in=place).values_list("at", flat=True).first()
    return now() - oldest if oldest else timedelta()


def has_begun() -> bool:
    """Whether any clock has ever had tracing on."""
    return Follower.objects.filter(name=READER).exists()


def _take_lease() -> int | None:
    """Return the first leaf to send, or None if another clock is the one that sends.

    A clock keeps the lease for as long as it has a heartbeat.
    """
    if (taken := _own_place().values_list("taken", flat=True).first()) is not None:
        return taken
    place = Follower.objects.filter(name=READER)
    if (holder := place.values_list("leased_by", flat=True).first()) is None:
        first = feed.first_leaf_since(now() - LOOK_BACK)
        holder = Follower.objects.get_or_create(name=READER, defaults={"taken": first})[0].leased_by
    if not heartbeats.live_processes().filter(name=holder).exists():
        # If another clock has taken the lease meanwhile, this updates no row.
        place.filter(leased_by=holder).update(leased_by=heartbeats.process_name())
    return _own_place().values_list("taken", flat=True).first()


def _skip_old_events(first: int) -> int:
    """Move the place past the events that are too old for spans, and return it."""
    cutoff = now() - MAX_AGE
    is_old = Leaf.objects.filter(index=first, at__lt=cutoff).exists()
    if not is_old or (recent := feed.first_leaf_since(cutoff)) <= first:
        return first
    logger.warning("No spans are sent for %d events, which are over a day old.", recent - first)
    _own_place().update(taken=recent)
    return recent


def _own_place() -> QuerySet[Follower]:
    return Follower.objects.filter(name=READER, leased_by=heartbeats.process_name())
