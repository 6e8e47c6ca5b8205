"""Names a reviewer's deputy for a range of dates, and ends that early.

What a deputy may then do is in `approvals.checkers`.
"""

from datetime import date, datetime, time, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext

from agentops.accounts import users
from agentops.accounts.callers import Caller, Permission, require_manages
from agentops.accounts.models import Delegation, User
from agentops.exceptions import NotFound
from audit import trail
from audit.format.leaves import timestamp
from audit.now import Now, now

DAY = timedelta(days=1)
# Counted from today, so that a slip in the year cannot hand someone's groups over for good.
MAX_DAYS_AHEAD = 366


@transaction.atomic
def name(
    caller: Caller, absent: str, deputy: str, *, last_day: date, first_day: date | None = None
) -> Delegation:
    """Make one reviewer the deputy of another, in place of any earlier one.

    The days are those of the current time zone, and both count. With no `first_day` it starts now.
    """
    _require_may_name_for(caller, absent)
    # The lock makes two requests for one person take turns.
    user = User.objects.select_for_update(no_key=True).get(pk=users.find(absent).pk)
    stand_in = users.find(deputy)
    if stand_in == user:
        raise ValidationError(gettext("Nobody can be their own deputy."))
    for each in (user, stand_in):
        if not each.is_active_reviewer:
            refusal = gettext("Both have to be active reviewers, and {user} is not.")
            raise ValidationError(refusal.format(user=each))
    starts_at, ends_at = _time_range(first_day, last_day)
    delegation = Delegation(user=user, deputy=stand_in, starts_at=starts_at, ends_at=ends_at)
    delegation.save()
    times = {"from": timestamp(starts_at), "until": timestamp(ends_at)}
    trail.append("deputy.named", caller.actor, _names(delegation) | times)
    return delegation


@transaction.atomic
def end(caller: Caller, absent: str) -> Delegation:
    """End a delegation now, or call off one that has not begun. Raises NotFound.

    The deputy may do that too.
    """
    of_absent = not_over().filter(user__username=User.normalize_username(absent))
    if not (caller.user and of_absent.filter(deputy=caller.user).exists()):
        _require_may_name_for(caller, absent)
    if (delegation := of_absent.select_for_update(of=["self"]).first()) is None:
        refusal = gettext("{user} has no deputy.")
        raise NotFound(refusal.format(user=users.find(absent)))
    of_absent.delete()
    trail.append("deputy.ended", caller.actor, _names(delegation))
    return delegation


def not_over() -> QuerySet[Delegation]:
    """Return the delegations that are in force, or have yet to begin."""
    delegations = Delegation.objects.filter(ends_at__gt=Now())
    return delegations.select_related("user", "deputy").order_by("starts_at")


def concerning(user_id: int) -> QuerySet[Delegation]:
    """Return those of the `not_over` in which the user is the absent person or the deputy."""
    return not_over().filter(Q(user=user_id) | Q(deputy=user_id))


def _require_may_name_for(caller: Caller, absent: str) -> None:
    if not (caller.user and caller.user.username == User.normalize_username(absent)):
        caller.require(Permission.MANAGE)
        require_manages(caller, users.find(absent))


def _time_range(first_day: date | None, last_day: date) -> tuple[datetime, datetime]:
    moment = now()
    today = timezone.localdate(moment)
    if last_day < today:
        refusal = gettext("The last day, {day}, is over. Today is {today}.")
        raise ValidationError(refusal.format(day=date_format(last_day), today=date_format(today)))
    if (last_day - today).days > MAX_DAYS_AHEAD:
        refusal = gettext("The last day can be up to {count} days from today.")
        raise ValidationError(refusal.format(count=MAX_DAYS_AHEAD))
    if first_day and first_day > last_day:
        raise ValidationError(gettext("The last day comes before the first."))
    starts_at = _start_of(first_day) if first_day and first_day > today else moment
    return starts_at, _start_of(last_day + DAY)


def _start_of(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time.min))


def _names(delegation: Delegation) -> dict[str, str]:
    return {"user": delegation.user.username, "deputy": delegation.deputy.username}
