"""Who is asking, and whether they may. Pages, routes and commands all pass through here."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Self

from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q
from django.utils.functional import Promise
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts import teams
from agentops.accounts.models import Delegation, Role, User, role_name
from agentops.accounts.teams import Teams
from approvals.checkers import Checker
from audit import phrases
from audit.actors import SERVER, Actor
from audit.now import Now
from audit.visibility import EVERYTHING, Visibility


class Permission(Enum):
    """Something that a caller may be allowed: its name in a refusal, and the roles that have it."""

    SUBMIT = gettext_lazy("Starting a task"), (Role.AGENT, Role.OPERATOR, Role.ADMIN)
    READ_ALL = (
        gettext_lazy("Reading everyone's work"),
        (Role.REVIEWER, Role.OPERATOR, Role.AUDITOR, Role.ADMIN),
    )
    READ_TRAIL = gettext_lazy("Reading the audit trail"), (Role.AUDITOR, Role.OPERATOR, Role.ADMIN)
    OPERATE = gettext_lazy("Operating tasks, schedules and breakers"), (Role.OPERATOR, Role.ADMIN)
    PROPOSE = gettext_lazy("Proposing a policy"), (Role.OPERATOR, Role.ADMIN)
    SWITCH = gettext_lazy("Using the kill switch"), (Role.OPERATOR, Role.ADMIN)
    MANAGE = gettext_lazy("Managing users and tokens"), (Role.ADMIN,)

    def __new__(cls, *_: object) -> Self:
        # Enum compares its members' values, which would translate them on import.
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)
        return member

    def __init__(self, activity: Promise, roles: tuple[Role, ...]) -> None:
        self.activity = activity
        self.roles = roles

    @property
    def refusal(self) -> str:
        """What a caller who lacks it is told."""
        refusal = gettext("{activity} takes one of these roles: {roles}.")
        names = phrases.listed(map(role_name, self.roles))
        return refusal.format(activity=self.activity, roles=names)


@dataclass(frozen=True)
class Caller:
    """Whoever makes a request or runs a command. The trail names them by their `actor`.

    A caller is made for one request, and reads their teams and deputies only once.
    """

    actor: Actor
    user: User | None
    # Passes every check of a role. A caller with neither this nor a user may do nothing.
    has_server_authority: bool = False
    # What they have picked in the console's team switcher. It narrows lists, and allows nothing.
    chosen_team: str = ""

    def may(self, permission: Permission) -> bool:
        roles = self.user.roles if self.user else []
        return self.has_server_authority or any(role in roles for role in permission.roles)

    def require(self, permission: Permission) -> None:
        """Raise PermissionDenied unless the caller has the permission."""
        if not self.may(permission):
            raise PermissionDenied(permission.refusal)

    @property
    def own_teams(self) -> Visibility:
        """The teams whose work they may start, operate and audit."""
        if self.has_server_authority:
            return EVERYTHING
        return self.teams.seen_by(self.user.groups if self.user else ())

    @property
    def visible_teams(self) -> Visibility:
        """The teams whose work they may see: their own, and those that they see as a deputy."""
        visible = self.own_teams
        for absent in self.checker.stands_in_for if self.user and not visible.is_all else ():
            visible |= absent.teams
        return visible

    @property
    def listed_teams(self) -> Visibility:
        """The teams that their lists show."""
        return self.narrowed(self.visible_teams)

    def narrowed(self, teams: Visibility) -> Visibility:
        """Return just the chosen team, if there is one and it is among these."""
        is_chosen = self.chosen_team and self.chosen_team in self.teams.by_name
        return Visibility.of(self.chosen_team) if is_chosen and self.chosen_team in teams else teams

    @property
    def teams(self) -> Teams:
        """All the teams that there are."""
        # `THE_SERVER` lives as long as its process.
        return teams.current() if self.has_server_authority else self._teams

    @property
    def checker(self) -> Checker:
        """The caller as a checker. Raises PermissionDenied if they are not a user."""
        if self.user is None:
            raise PermissionDenied("Only a user can decide a request.")
        return as_checker(self.user, self.actor, self.teams, self.delegations)

    @cached_property
    def delegations(self) -> list[Delegation]:
        """The delegations in force in which they are the absent person or the deputy."""
        if self.user is None or Role.REVIEWER not in self.user.roles:
            return []
        return delegations_in_force(Q(user=self.user.pk) | Q(deputy=self.user.pk))

    @cached_property
    def _teams(self) -> Teams:
        return teams.current()


def manages(caller: Caller, user: User) -> bool:
    """Whether the user's groups see no more than the caller does.

    An admin can set a user's password, and would then see all that the user sees.
    """
    return caller.own_teams.covers(caller.teams.seen_by(user.groups))


def require_manages(caller: Caller, user: User) -> None:
    """Raise PermissionDenied unless the caller is an admin who may change this user."""
    caller.require(Permission.MANAGE)
    if not manages(caller, user):
        refusal = gettext("{user} has access to a team that you are not in.")
        raise PermissionDenied(refusal.format(user=user))


def require_may_give_credentials(caller: Caller, user: User) -> None:
    """Raise ValidationError if the user is a deputy for someone whom the caller does not manage."""
    absent = User.objects.filter(delegation__deputy=user, delegation__ends_at__gt=Now())
    if not all(manages(caller, each) for each in absent):
        refusal = gettext(
            "{user} is a deputy in a team that you are not in, so another admin has to do this."
        )
        raise ValidationError(refusal.format(user=user))


def delegations_in_force(*conditions: Q) -> list[Delegation]:
    """Return the delegations whose time it is, between users who are both active reviewers."""
    current = Delegation.objects.filter(*conditions, starts_at__lte=Now(), ends_at__gt=Now())
    # Every page asks this, and there are seldom any. A join would cost more than it saves.
    return [
        each
        for each in current.prefetch_related("user", "deputy").order_by("pk")
        if each.user.is_active_reviewer and each.deputy.is_active_reviewer
    ]


def as_checker(
    user: User, actor: Actor, teams: Teams, delegations: Collection[Delegation] = ()
) -> Checker:
    """Return a user as a checker. `delegations` are those in force, and may include others'."""
    absent = (each.user for each in delegations if each.deputy_id == user.pk)
    return Checker(
        user.pk,
        user.roles,
        user.groups,
        actor,
        teams.seen_by(user.groups),
        # They come without delegations of their own, so a deputy cannot pass anything on.
        stands_in_for=[as_checker(each, Actor(each.username, actor.via), teams) for each in absent],
        deputy_id=next((each.deputy_id for each in delegations if each.user_id == user.pk), None),
    )


# Whoever can run a command on the server can read its keys, so roles would add nothing.
THE_SERVER = Caller(SERVER, user=None, has_server_authority=True)

MAX_REASON_CHARS = 2000


def clean_reason(reason: str, *, required: bool = True) -> str:
    """Return the reason that a person gave for an action, stripped. Raises ValidationError."""
    reason = reason.strip()
    if required and not reason:
        raise ValidationError(
            gettext("Give a reason; it is shown to everyone and kept in the trail.")
        )
    if len(reason) > MAX_REASON_CHARS:
        refusal = gettext("A reason may have up to {count} characters.")
        raise ValidationError(refusal.format(count=f"{MAX_REASON_CHARS:,}"))
    return reason
