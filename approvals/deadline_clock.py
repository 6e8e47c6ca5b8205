"""The clock that the deadlines of requests run on.

It shows the database's time, less all the time for which it has been stopped. So stopping it
postpones every deadline at once, and no request has to be updated.
"""

from datetime import datetime, timedelta

from django.db.models import F, QuerySet

from approvals.models import Approval, Standstill, Status
from approvals.terms import Risk
from audit.now import Now, now

# How long before its deadline each reminder of a request is due.
REMINDERS = [timedelta(minutes=minutes) for minutes in (60, 30, 5)]
# What `current_time` returns.
CURRENT_TIME_SQL = """coalesce(
    (SELECT coalesce(since, agentops_now()) - before FROM approvals_standstill), agentops_now()
)"""


def stop() -> None:
    """Stop the clock, unless it is stopped already."""
    Standstill.objects.get_or_create()
    Standstill.objects.filter(since=None).update(since=Now())


def resume() -> None:
    """Let a stopped clock run again."""
    stopped = Standstill.objects.exclude(since=None)
    stopped.update(before=F("before") + (Now() - F("since")), since=None)


def current_time() -> datetime:
    """Return the time on this clock."""
    standstill = Standstill.objects.first() or Standstill()
    return (standstill.since or now()) - standstill.before


def time_stopped() -> timedelta:
    """Return how long this clock has been stopped in all: what it is behind the real time."""
    standstill = Standstill.objects.first() or Standstill()
    return standstill.before + (now() - standstill.since if standstill.since else timedelta())


def start(approval: Approval) -> None:
    """Set a request's deadline and its first reminder. The caller saves it."""
    at = current_time()
    approval.deadline = at + approval.timeout
    approval.attend_at = next_reminder_or_deadline(approval, at)


def next_reminder_or_deadline(approval: Approval, after: datetime) -> datetime:
    """Return the request's first reminder after this time, or else its deadline."""
    reminders = (approval.deadline - lead for lead in REMINDERS)
    return next((at for at in reminders if at > after), approval.deadline)


def has_expired(approval: Approval) -> bool:
    """Whether the request is past its deadline. One of medium risk is only overdue then."""
    return approval.risk != Risk.MEDIUM and approval.deadline <= current_time()


def due_approvals() -> QuerySet[Approval]:
    """Return the pending requests whose next reminder or deadline has come."""
    return Approval.objects.filter(status=Status.PENDING, attend_at__lte=current_time())
