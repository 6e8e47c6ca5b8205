"""Who is asking, and whether they may. Pages, routes and commands all pass through here."""

from dataclasses import dataclass
from enum import Enum

from django.core.exceptions import PermissionDenied, ValidationError

from agentops.accounts.models import Role, User
from approvals.checkers import Checker
from audit.actors import SERVER, Actor


class Permission(Enum):
    """Something that a caller may be allowed: its name in a refusal, and the roles that have it."""

    SUBMIT = "Starting a task", (Role.AGENT, Role.OPERATOR, Role.ADMIN)
    READ_ALL = "Reading everyone's work", (Role.REVIEWER, Role.OPERATOR, Role.AUDITOR, Role.ADMIN)
    READ_TRAIL = "Reading the audit trail", (Role.AUDITOR, Role.OPERATOR, Role.ADMIN)
    OPERATE = "Operating tasks, schedules and breakers", (Role.OPERATOR, Role.ADMIN)
    PROPOSE = "Proposing a policy", (Role.OPERATOR, Role.ADMIN)
    SWITCH = "Using the kill switch", (Role.OPERATOR, Role.ADMIN)
    MANAGE = "Managing users and tokens", (Role.ADMIN,)

    def __init__(self, activity: str, roles: tuple[Role, ...]) -> None:
        self.roles = roles
        self.refusal = f"{activity} takes one of these roles: {', '.join(roles)}."


@dataclass(frozen=True)
class Caller:
    """Whoever makes a request or runs a command. The trail names them by their `actor`."""

    actor: Actor
    user: User | None
    # Passes every check of a role. A caller with neither this nor a user may do nothing.
    has_server_authority: bool = False

    def may(self, permission: Permission) -> bool:
        roles = self.user.roles if self.user else []
        return self.has_server_authority or any(role in roles for role in permission.roles)

    def require(self, permission: Permission) -> None:
        """Raise PermissionDenied unless the caller has the permission."""
        if not self.may(permission):
            raise PermissionDenied(permission.refusal)

    @property
    def checker(self) -> Checker:
        """The caller as a checker. Raises PermissionDenied if they are not a user."""
        if self.user is None:
            raise PermissionDenied("Only a user can decide a request.")
        return Checker(self.user.pk, self.user.roles, self.user.groups, self.actor)


# Whoever can run a command on the server can read its keys, so roles would add nothing.
THE_SERVER = Caller(SERVER, user=None, has_server_authority=True)

MAX_REASON_CHARS = 2000


def clean_reason(reason: str, *, required: bool = True) -> str:
    """Return the reason that a person gave for an action, stripped. Raises ValidationError."""
    reason = reason.strip()
    if required and not reason:
        raise ValidationError("Give a reason; it is shown to everyone and kept in the trail.")
    if len(reason) > MAX_REASON_CHARS:
        raise ValidationError(f"A reason may have up to {MAX_REASON_CHARS:,} characters.")
    return reason


def describe_action(done: str, caller: Caller, reason: str) -> str:
    """Return a sentence such as "Paused by ana: wrong account"."""
    return f"{done} by {caller.actor.name}" + (f": {reason}" if reason else ".")
