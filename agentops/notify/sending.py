"""Sends the notices that are due, each at least once.

For each channel that has any:

1. Wait if it is for people and nothing is urgent, so that a burst becomes one digest.
2. Take the channel's lease, so that no other clock sends to it meanwhile.
3. Deliver from a thread of its own, so that a slow channel delays no other.
4. Mark the notices as sent, or set the time of their next try. Then give up the lease.
"""

import threading
import time
from datetime import timedelta
from functools import partial

from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery

from agentops.accounts import teams
from agentops.db.connections import connection_scope
from agentops.notify import transports
from agentops.notify.channels import owner_of
from agentops.notify.models import Channel, Notice
from agentops.tasks import heartbeats, jobs
from agentops.tasks.job_conditions import NOW, Condition
from audit.now import Now, now

# How long a notice for people waits for others that can go into the same digest.
GATHER_TIME = timedelta(seconds=5)
BETWEEN_DIGESTS = timedelta(minutes=1)
# Sending ends well within the lease, after which another clock may take the channel.
MAX_SENDING_SECONDS = 20
LEASE_TIME = timedelta(minutes=2)
# The waits before each further try, a little over a day in all.
RETRIES = [timedelta(minutes=m) for m in (0.1, 0.5, 2, 5, 15, 30, 60, 120, 240, 480, 720)]
FAILING_AFTER_TRIES = 3
MAX_IN_A_DIGEST = 10_000
HAS_WORK = Condition(f"EXISTS (SELECT FROM notify_notice WHERE due_at <= {NOW})")
# An SQL value that changes with each try that can add a channel to `failing_channels`.
REFUSALS = f"""
    SELECT (count(*), max(tried_at)) FROM notify_notice
    WHERE due_at IS NOT NULL AND tries >= {FAILING_AFTER_TRIES}
"""


def send_due() -> list[threading.Thread]:
    """Lease each channel that has something to send, and start a thread that sends it."""
    due = Notice.objects.filter(channel=OuterRef("pk"), due_at__lte=Now())
    this_process = heartbeats.process_name()
    # A clock that has stopped or died must not keep a channel silent until its lease runs out.
    is_leased_by_another = ~Q(leased_by__in=["", this_process])
    holder_is_gone = ~Q(leased_by__in=heartbeats.live_processes().values("name"))
    is_free = Q(leased_until__lte=Now()) | (is_leased_by_another & holder_is_gone)
    ready = Channel.objects.filter(Exists(due), is_free)
    threads = []
    for channel in ready:
        item = f"the channel {channel}"
        if not (jobs.is_ready(item) and _is_time_to_send(channel)):
            continue
        # If another clock has taken the lease meanwhile, this updates no row.
        still_ready = ready.filter(pk=channel.pk)
        if still_ready.update(leased_until=Now() + LEASE_TIME, leased_by=this_process):
            send = jobs.detach(item, partial(_send_and_release, channel))
            thread = threading.Thread(target=send, daemon=True)
            thread.start()
            threads.append(thread)
    return threads


def failing_channels() -> dict[str, str]:
    """Return the team of each channel that keeps refusing a notice and has taken none since."""
    notices = Notice.objects.filter(channel=OuterRef("pk"))
    refused = notices.filter(sent_at=None, tries__gte=FAILING_AFTER_TRIES).exclude(tried_at=None)
    channels = Channel.objects.annotate(
        refused_at=Subquery(refused.order_by("-tried_at").values("tried_at")[:1]),
        sent_at=Subquery(notices.exclude(sent_at=None).order_by("-sent_at").values("sent_at")[:1]),
    )
    has_taken_none = Q(sent_at=None) | Q(sent_at__lt=F("refused_at"))
    failing = channels.filter(has_taken_none, refused_at__isnull=False)
    return {channel.name: owner_of(channel, teams.current()) for channel in failing}


def _is_time_to_send(channel: Channel) -> bool:
    due = channel.notices.filter(due_at__lte=Now())
    if channel.is_webhook or due.filter(is_urgent=True).exists():
        return True
    has_just_had_one = channel.notices.filter(sent_at__gt=Now() - BETWEEN_DIGESTS).exists()
    return (
        not has_just_had_one
        and due.filter(Q(tries__gt=0) | Q(due_at__lte=Now() - GATHER_TIME)).exists()
    )


@connection_scope()
def _send_and_release(channel: Channel) -> None:
    """Send what is due to a channel whose lease this process has, and give up the lease."""
    # Read again before each delivery, so that an urgent notice waits only for the one in flight.
    due = channel.notices.filter(due_at__lte=Now()).order_by("-is_urgent", "created_at")
    stop_at = time.monotonic() + MAX_SENDING_SECONDS
    try:
        if channel.is_webhook:
            while time.monotonic() < stop_at and (batch := _fetch(due, 1)):
                _send(channel, batch)
        elif batch := _fetch(due, MAX_IN_A_DIGEST):
            _send(channel, transports.next_digest(channel, batch))
    finally:
        still_ours = Channel.objects.filter(pk=channel.pk, leased_by=heartbeats.process_name())
        still_ours.update(leased_until=Now(), leased_by="")


@connection_scope()
def _fetch(due: QuerySet[Notice], limit: int) -> list[Notice]:
    """Read the next notices, and give back the connection, which a slow delivery must not keep."""
    return list(due[:limit])


def _send(channel: Channel, notices: list[Notice]) -> None:
    """Make one delivery, and store how it went."""
    try:
        transports.deliver(channel, notices)
        error = ""
    except transports.Undelivered as undelivered:
        error = undelivered.args[0]
    moment = now()
    for notice in notices:
        has_retries = error and notice.tries < len(RETRIES)
        notice.due_at = moment + RETRIES[notice.tries] if has_retries else None
        notice.tries += 1
        notice.tried_at, notice.error = moment, error
        notice.sent_at = None if error else moment
    changed = ["due_at", "tries", "tried_at", "error", "sent_at"]
    Notice.objects.bulk_update(notices, changed, batch_size=500)
