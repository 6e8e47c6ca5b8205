"""The users who could decide a request, and whether they are enough."""

from collections import Counter
from collections.abc import Collection
from itertools import combinations

from django.db.models import Q, QuerySet

from agentops.accounts.models import User
from approvals.kinds import OPEN_TO_MAKERS
from approvals.models import Approval


def users_with_role(role: str, but: Collection[int] = ()) -> QuerySet[User]:
    return User.objects.filter(roles__contains=[role], is_active=True).exclude(pk__in=but)


def who_can_decide(approval: Approval) -> QuerySet[User]:
    """Those whose turn it is."""
    users = users_with_role(approval.role, [*approval.makers, *approval.voters])
    if approval.kind in OPEN_TO_MAKERS:
        users |= User.objects.filter(pk__in=approval.makers, is_active=True)
    in_group = Q(groups__contains=[approval.group]) if approval.group else Q()
    return users.filter(in_group).order_by("username")


def describe_shortage_for(approval: Approval) -> str | None:
    if approval.kind in OPEN_TO_MAKERS and who_can_decide(approval).exists():
        return None
    seats = approval.terms.seats(len(approval.voters))
    return describe_shortage(approval.role, seats, but=[*approval.makers, *approval.voters])


def describe_shortage(role: str, seats: Counter[str], but: Collection[int] = ()) -> str | None:
    """Why these seats cannot be filled, and how to mend that."""
    people = [
        {"", *groups} for groups in users_with_role(role, but).values_list("groups", flat=True)
    ]
    # Groups that share their people can each have enough, and still too few together.
    for groups in [*combinations(seats, 1), *combinations(seats, 2), tuple(seats)]:
        needed = sum(seats[group] for group in groups)
        if (found := sum(not each.isdisjoint(groups) for each in people)) < needed:
            named = "" if "" in groups else f" from {' and '.join(groups)}"
            flag = f" --group {groups[0]}" if named else ""
            return (
                f"It takes {needed} {role}{'s' * (needed > 1)}{named}, and {found} can vote. "
                "An admin can add one under People. On the server, run: "
                f"agentops user add NAME --role {role}{flag} --password-stdin"
            )
    return None
