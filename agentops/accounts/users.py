import re
from collections.abc import Iterable

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet

from agentops.accounts.models import Role, User
from agentops.sdk.errors import suggest
from approvals.kinds import OPEN_TO_MAKERS
from approvals.models import Approval
from audit import trail
from audit.actors import SERVER, SYSTEM, Actor


def find(name: str) -> User:
    try:
        return User.objects.get_by_natural_key(name)
    except User.DoesNotExist:
        raise ValidationError(f"There is no user named {name[:150]!r}.") from None


def add(
    actor: Actor,
    name: str,
    roles: Iterable[str],
    *,
    groups: Iterable[str] = (),
    password: str | None = None,
) -> User:
    """Without a password the user can use only tokens."""
    name = User.normalize_username(name)
    if not re.fullmatch(r"[\w.@+-]{1,150}", name):
        raise ValidationError("A name is up to 150 letters, digits and the signs . @ + - _.")
    if name in (SERVER.name, SYSTEM.name):
        raise ValidationError(f"The audit trail keeps the name {name!r} for AgentOps itself.")
    user = User(username=name, roles=_roles(roles), groups=sorted(set(groups)))
    _set_password(user, password)
    try:
        with transaction.atomic():
            user.save()
            trail.append("user.added", actor, _described(user))
    except IntegrityError:
        raise ValidationError(f"There is already a user named {name!r}.") from None
    return user


@transaction.atomic
def change(
    actor: Actor,
    name: str,
    *,
    roles: Iterable[str] | None = None,
    groups: Iterable[str] | None = None,
    password: str | None = None,
    active: bool | None = None,
) -> User:
    """Whatever is None stays as it is."""
    user = User.objects.select_for_update(no_key=True).get(pk=find(name).pk)
    if roles is not None:
        user.roles = _roles(roles)
    if groups is not None:
        user.groups = sorted(set(groups))
    if password is not None:
        _set_password(user, password)
    if active is not None:
        user.is_active = active
    user.save()
    trail.append("user.changed", actor, _described(user) | {"new_password": password is not None})
    return user


def checkers_of(approval: Approval) -> QuerySet[User]:
    holder, maker = Q(roles__contains=[approval.role]), Q(pk__in=approval.makers)
    eligible = holder | maker if approval.kind in OPEN_TO_MAKERS else holder & ~maker
    return User.objects.filter(eligible, is_active=True).order_by("username")


def _roles(names: Iterable[str]) -> list[str]:
    roles = sorted({name.strip().lower() for name in names})
    for role in roles:
        if role not in Role.values:
            raise ValidationError(f"There is no role {role!r}. {suggest(role, Role.values)}")
    return roles


def _set_password(user: User, password: str | None) -> None:
    if password is not None:
        validate_password(password, user)
    user.set_password(password)


def _described(user: User) -> dict[str, object]:
    return {
        "user": user.username,
        "roles": user.roles,
        "groups": user.groups,
        "active": user.is_active,
    }
