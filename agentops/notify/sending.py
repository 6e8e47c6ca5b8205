"""Sends what is due, at least once. Each channel has a thread, so a slow one delays no other."""

import threading
import time
from datetime import timedelta
from functools import partial

from django.db import connection
from django.db.models import Exists, F, OuterRef, Q, Subquery

from agentops.notify import transports
from agentops.notify.models import Channel, Notice
from agentops.tasks import heartbeats, jobs
from audit.now import Now, now

# People get a burst as one digest: it gathers for this long, and the next waits for a minute.
GATHER, BETWEEN_DIGESTS = timedelta(seconds=5), timedelta(minutes=1)
# A turn ends well within its claim, after which another clock may take the channel.
TURN_SECONDS, CLAIM = 20, timedelta(minutes=2)
# The waits before each further try, a little over a day in all.
RETRIES = [timedelta(minutes=m) for m in (0.1, 0.5, 2, 5, 15, 30, 60, 120, 240, 480, 720)]
FAILING_AFTER_TRIES = 3
MAX_IN_A_DIGEST = 10_000


def send_due() -> list[threading.Thread]:
    """Claim each channel that has something to send, and start a thread for its turn."""
    due = Notice.objects.filter(channel=OuterRef("pk"), due_at__lte=Now())
    # A clock that has stopped or died must not keep a channel silent until its claim runs out.
    is_abandoned = ~Q(claimed_by__in=["", heartbeats.process_name()]) & ~Q(
        claimed_by__in=heartbeats.live_processes().values("name")
    )
    ready = Channel.objects.filter(Exists(due), Q(claimed_until__lte=Now()) | is_abandoned)
    claim = {"claimed_until": Now() + CLAIM, "claimed_by": heartbeats.process_name()}
    threads = []
    for channel in ready:
        item = f"the channel {channel}"
        if (
            jobs.is_ready(item)
            and _is_time(channel)
            and ready.filter(pk=channel.pk).update(**claim)
        ):
            turn = jobs.detach(item, partial(_take_turn, channel))
            threads.append(threading.Thread(target=turn, daemon=True))
            threads[-1].start()
    return threads


def failing_channels() -> list[str]:
    """Return the names of the channels that keep refusing a notice, and have taken none since."""
    own = Notice.objects.filter(channel=OuterRef("pk"))
    refused = own.filter(sent_at=None, tries__gte=FAILING_AFTER_TRIES).exclude(tried_at=None)
    channels = Channel.objects.annotate(
        refused_at=Subquery(refused.order_by("-tried_at").values("tried_at")[:1]),
        sent_at=Subquery(own.exclude(sent_at=None).order_by("-sent_at").values("sent_at")[:1]),
    )
    has_taken_none = Q(sent_at=None) | Q(sent_at__lt=F("refused_at"))
    failing = channels.filter(has_taken_none, refused_at__isnull=False)
    return list(failing.values_list("name", flat=True))


def _is_time(channel: Channel) -> bool:
    due = channel.notices.filter(due_at__lte=Now())
    if channel.is_webhook or due.filter(is_urgent=True).exists():
        return True
    is_resting = channel.notices.filter(sent_at__gt=Now() - BETWEEN_DIGESTS).exists()
    return not is_resting and due.filter(Q(tries__gt=0) | Q(due_at__lte=Now() - GATHER)).exists()


def _take_turn(channel: Channel) -> None:
    # Read again before each delivery, so that an urgent notice waits only for the one in flight.
    due = channel.notices.filter(due_at__lte=Now()).order_by("-is_urgent", "created_at")
    ends = time.monotonic() + TURN_SECONDS
    try:
        if channel.is_webhook:
            while time.monotonic() < ends and (batch := list(due[:1])):
                _send(channel, batch)
        elif batch := list(due[:MAX_IN_A_DIGEST]):
            _send(channel, transports.next_digest(channel, batch))
    finally:
        try:
            own = Channel.objects.filter(pk=channel.pk, claimed_by=heartbeats.process_name())
            own.update(claimed_until=Now(), claimed_by="")
        finally:
            connection.close()


def _send(channel: Channel, notices: list[Notice]) -> None:
    # A slow channel must not keep a connection from the pool.
    connection.close()
    try:
        transports.deliver(channel, notices)
        error = ""
    except transports.Undelivered as undelivered:
        error = str(undelivered)
    moment = now()
    for notice in notices:
        has_retries = error and notice.tries < len(RETRIES)
        notice.due_at = moment + RETRIES[notice.tries] if has_retries else None
        notice.tries += 1
        notice.tried_at, notice.error = moment, error
        notice.sent_at = None if error else moment
    changed = ["due_at", "tries", "tried_at", "error", "sent_at"]
    Notice.objects.bulk_update(notices, changed, batch_size=500)
