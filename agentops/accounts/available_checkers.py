"""Finds the users who could decide a request, and says so if there are too few."""

from collections import Counter
from collections.abc import Collection
from itertools import combinations

from django.db.models import Q, QuerySet

from agentops.accounts.models import User
from approvals.kinds import OPEN_TO_MAKERS
from approvals.models import Approval


def users_with_role(role: str, but: Collection[int] = ()) -> QuerySet[User]:
    """Return the active users who have the role, except those whose ids are in `but`."""
    return User.objects.filter(roles__contains=[role], is_active=True).exclude(pk__in=but)


def who_can_decide(approval: Approval) -> QuerySet[User]:
    """Return the users who may give the request's next decision."""
    users = users_with_role(approval.role, [*approval.makers, *approval.voters])
    if approval.kind in OPEN_TO_MAKERS:
        users |= User.objects.filter(pk__in=approval.makers, is_active=True)
    in_group = Q(groups__contains=[approval.group]) if approval.group else Q()
    return users.filter(in_group).order_by("username")


def describe_shortage_for(approval: Approval) -> str | None:
    """Return why too few users can still vote on the request, or None if there are enough."""
    if approval.kind in OPEN_TO_MAKERS and who_can_decide(approval).exists():
        return None
    seats = approval.terms.seats(len(approval.voters))
    return describe_shortage(approval.role, seats, but=[*approval.makers, *approval.voters])


def describe_shortage(role: str, seats: Counter[str], but: Collection[int] = ()) -> str | None:
    """Return why too few users can vote and how to mend that, or None if there are enough.

    `seats` is the number of votes needed from each group. The group "" stands for anyone.
    """
    users = users_with_role(role, but)
    memberships = [{"", *groups} for groups in users.values_list("groups", flat=True)]
    # Groups that share their people can each have enough, and still too few together.
    for groups in [*combinations(seats, 1), *combinations(seats, 2), tuple(seats)]:
        needed = sum(seats[group] for group in groups)
        found = sum(1 for membership in memberships if membership.intersection(groups))
        if found < needed:
            who = f"{role}s" if needed > 1 else role
            options = f"--role {role}"
            if "" not in groups:
                who += f" from {' and '.join(groups)}"
                options += f" --group {groups[0]}"
            return (
                f"It takes {needed} {who}, and {found} can vote. "
                "An admin can add one under People. On the server, run: "
                f"agentops user add NAME {options} --password-stdin"
            )
    return None
