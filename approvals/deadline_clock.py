"""Deadlines run on a clock of their own, which can be stopped. No request has to be moved then."""

from datetime import datetime, timedelta

from django.db.models import F, QuerySet

from approvals.models import Approval, Standstill, Status
from approvals.terms import Risk
from audit.now import Now, now

REMINDERS = [timedelta(minutes=minutes) for minutes in (60, 30, 5)]


def stop() -> None:
    Standstill.objects.get_or_create()
    Standstill.objects.filter(since=None).update(since=Now())


def resume() -> None:
    stopped = Standstill.objects.exclude(since=None)
    stopped.update(before=F("before") + (Now() - F("since")), since=None)


def current_time() -> datetime:
    still = Standstill.objects.first() or Standstill()
    return (still.since or now()) - still.before


def time_stopped() -> timedelta:
    """Added to a time on this clock, it gives the real one."""
    still = Standstill.objects.first() or Standstill()
    return still.before + (now() - still.since if still.since else timedelta())


def start(approval: Approval) -> None:
    at = current_time()
    approval.deadline = at + approval.timeout
    approval.attend_at = next_reminder_or_deadline(approval, at)


def next_reminder_or_deadline(approval: Approval, after: datetime) -> datetime:
    reminders = (approval.deadline - lead for lead in REMINDERS)
    return next((at for at in reminders if at > after), approval.deadline)


def has_expired(approval: Approval) -> bool:
    return approval.risk != Risk.MEDIUM and approval.deadline <= current_time()


def due_approvals() -> QuerySet[Approval]:
    return Approval.objects.filter(status=Status.PENDING, attend_at__lte=current_time())
