"""Finds the users who could decide a request, and says so if there are too few."""

from collections import Counter
from collections.abc import Collection
from itertools import combinations

from django.db.models import Q, QuerySet
from django.utils.translation import gettext, ngettext, pgettext

from agentops.accounts import teams
from agentops.accounts.callers import as_checker, delegations_in_force
from agentops.accounts.models import Role, User
from agentops.accounts.users import users_with_role
from approvals.checkers import Checker, ballots, why_not_vote
from approvals.kinds import OPEN_TO_MAKERS
from approvals.models import Approval
from audit.actors import Actor
from audit.visibility import ALL_TEAMS, NO_TEAM


def who_can_decide(approval: Approval) -> list[str]:
    """Return the names of the users who may give the request's next decision, sorted."""
    candidates = Q(roles__contains=[approval.role]) | Q(pk__in=approval.makers)
    checkers = _as_checkers(User.objects.filter(candidates, is_active=True))
    open_ballots = ballots(approval)
    return [
        checker.actor.name
        for checker in checkers
        if not all(why_not_vote(ballot, checker) for ballot in open_ballots)
    ]


def describe_shortage_for(approval: Approval) -> str | None:
    """Return why too few users can still vote on the request, or None if there are enough."""
    if approval.kind in OPEN_TO_MAKERS and who_can_decide(approval):
        return None
    if approval.addressee:
        return gettext(
            "It is for whoever started the task, who can no longer answer it. Cancel the task."
        )
    for ballot in ballots(approval):
        seats = ballot.terms.seats(len(ballot.voters))
        but = [*ballot.makers, *ballot.voters, *ballot.voted_for]
        if shortage := describe_shortage(ballot.role, seats, but, ballot.team):
            return shortage
    return None


def describe_shortage(
    role: str, seats: Counter[str], but: Collection[int] = (), team: str = NO_TEAM
) -> str | None:
    """Return why too few users can vote and how to mend that, or None if there are enough.

    `seats` is the number of votes needed from each group. The group "" stands for anyone.
    """
    memberships = _groups_of_each_voter(role, but, team)
    # Groups that share their people can each have enough, and still too few together.
    for groups in [*combinations(seats, 1), *combinations(seats, 2), tuple(seats)]:
        needed = sum(seats[group] for group in groups)
        found = sum(1 for membership in memberships if membership.intersection(groups))
        if found < needed:
            return _describe(role, groups, team, needed, found)
    return None


def _describe(role: str, groups: tuple[str, ...], team: str, needed: int, found: int) -> str:
    if role == Role.OPERATOR:
        who = ngettext("{count} operator", "{count} operators", needed).format(count=needed)
    else:
        who = ngettext("{count} reviewer", "{count} reviewers", needed).format(count=needed)
    options = f"--role {role}"
    if "" not in groups:
        names = pgettext("between groups that are all needed", " and ").join(groups)
        who = gettext("{people} from {groups}").format(people=who, groups=names)
        options += f" --group {groups[0]}"
    elif team:
        options += " --group GROUP"
    if team == ALL_TEAMS:
        who = gettext("{people} with access to all teams").format(people=who)
    elif team:
        who = gettext("{people} with access to the team {team}").format(people=who, team=team)
    return gettext(
        "It takes {people}, and {count} can vote. "
        "An admin can add one under People. On the server, run: {command}"
    ).format(people=who, count=found, command=f"agentops user add NAME {options} --password-stdin")


def _groups_of_each_voter(role: str, but: Collection[int], team: str) -> list[set[str]]:
    """Return the groups that each possible voter can vote for. A deputy adds no further voter."""
    voters: dict[int, set[str]] = {}
    for checker in _as_checkers(users_with_role(role)):
        if not (same_person := checker.counts_as(role)).intersection(but):
            in_team = (each for each in checker.capacities(role) if team in each.teams)
            groups = {group for each in in_team for group in ("", *each.groups)}
            first = next((id for id in same_person if id in voters), checker.id)
            voters[first] = voters.get(first, set()) | groups
    return list(voters.values())


def _as_checkers(users: QuerySet[User]) -> list[Checker]:
    all_teams, delegations = teams.current(), delegations_in_force()
    return [
        as_checker(user, Actor(user.username, "console"), all_teams, delegations)
        for user in users.order_by("username")
    ]
