"""Sends what is due, at least once. Each channel has a thread, so a slow one delays no other."""

import logging
import threading
import time
from datetime import timedelta

from django.db import connection
from django.db.models import Exists, OuterRef, Q

from agentops.notify import transports
from agentops.notify.models import Channel, Notice
from audit.now import Now, now

logger = logging.getLogger(__name__)

# People get a burst as one digest: it gathers for this long, and the next waits for a minute.
GATHER, BETWEEN_DIGESTS = timedelta(seconds=5), timedelta(minutes=1)
# A turn ends well within its claim, after which another clock may take the channel.
TURN_SECONDS, CLAIM = 20, timedelta(minutes=2)
# The waits before each further try, a little over a day in all.
RETRIES = [timedelta(minutes=m) for m in (0.1, 0.5, 2, 5, 15, 30, 60, 120, 240, 480, 720)]
MAX_IN_A_DIGEST = 10_000


def send_due() -> list[threading.Thread]:
    due = Notice.objects.filter(channel=OuterRef("pk"), due_at__lte=Now())
    ready = Channel.objects.filter(Exists(due), claimed_until__lte=Now())
    threads = []
    for channel in ready:
        if _is_time(channel) and ready.filter(pk=channel.pk).update(claimed_until=Now() + CLAIM):
            threads.append(threading.Thread(target=_take_turn, args=[channel], daemon=True))
            threads[-1].start()
    return threads


def _is_time(channel: Channel) -> bool:
    due = channel.notices.filter(due_at__lte=Now())
    if channel.is_webhook or due.filter(is_urgent=True).exists():
        return True
    is_resting = channel.notices.filter(sent_at__gt=Now() - BETWEEN_DIGESTS).exists()
    return not is_resting and due.filter(Q(tries__gt=0) | Q(due_at__lte=Now() - GATHER)).exists()


def _take_turn(channel: Channel) -> None:
    due = channel.notices.filter(due_at__lte=Now()).order_by("created_at")
    ends = time.monotonic() + TURN_SECONDS
    try:
        if channel.is_webhook:
            while time.monotonic() < ends and (batch := list(due[:1])):
                _send(channel, batch)
        elif batch := list(due[:MAX_IN_A_DIGEST]):
            _send(channel, batch)
        Channel.objects.filter(pk=channel.pk).update(claimed_until=Now())
    except Exception as error:  # The claim runs out, and the notices are still due.
        logger.warning("Sending to %s stopped: %r", channel, error)
    finally:
        connection.close()


def _send(channel: Channel, notices: list[Notice]) -> None:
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
        notice.tries, notice.error, notice.sent_at = (
            notice.tries + 1,
            error,
            None if error else moment,
        )
    Notice.objects.bulk_update(notices, ["due_at", "tries", "error", "sent_at"], batch_size=500)
