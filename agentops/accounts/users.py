"""Adds, finds and changes users."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.contrib.auth.hashers import make_password
from django.contrib.auth.password_validation import MinimumLengthValidator, validate_password
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils.translation import gettext

from agentops.accounts import tokens
from agentops.accounts.callers import (
    Caller,
    Permission,
    require_manages,
    require_may_give_credentials,
)
from agentops.accounts.models import Role, User
from agentops.db import advisory_locks
from agentops.sdk.errors import suggest
from audit import trail
from audit.actors import SERVER, SYSTEM
from audit.text import folded

SERVICE_NAME = "agentops-service"


def find(name: str) -> User:
    """Return the user with this name, or raise ValidationError."""
    try:
        return User.objects.get_by_natural_key(name)
    except User.DoesNotExist:
        refusal = gettext("There is no user named {name}.")
        raise ValidationError(refusal.format(name=repr(name[:150]))) from None


def add(
    caller: Caller,
    name: str,
    roles: Iterable[str],
    *,
    groups: Iterable[str] = (),
    password: str | None = None,
) -> User:
    """Add a user. Without a password they can use only tokens."""
    caller.require(Permission.MANAGE)
    name = User.normalize_username(name)
    if not re.fullmatch(r"[\w.@+-]{1,150}", name):
        raise ValidationError(
            gettext("A name is up to 150 letters, digits and the signs . @ + - _.")
        )
    if name in (SERVER.name, SYSTEM.name, SERVICE_NAME):
        refusal = gettext("The audit trail keeps the name {name} for AgentOps itself.")
        raise ValidationError(refusal.format(name=repr(name)))
    user = User(username=name, roles=_clean_roles(roles), groups=_clean_groups(groups))
    _require_within_own_teams(caller, user.groups)
    _set_password(caller, user, password)
    try:
        with transaction.atomic():
            user.save()
            trail.append("user.added", caller.actor, _event_body(user))
    except IntegrityError:
        refusal = gettext("There is already a user named {name}.")
        raise ValidationError(refusal.format(name=repr(name))) from None
    return user


@transaction.atomic
def change(
    caller: Caller,
    name: str,
    *,
    roles: Iterable[str] | None = None,
    groups: Iterable[str] | None = None,
    password: str | None = None,
    active: bool | None = None,
    reset_sign_in: bool = False,
    end_credentials: bool = False,
) -> User:
    """Change a user. Whatever is None stays as it is.

    Deactivating them revokes their tokens. `reset_sign_in` forgets their second factor and their
    id at the OpenID provider. `end_credentials` removes their password and revokes their tokens.
    All three end their sessions.
    """
    caller.require(Permission.MANAGE)
    _require_still_an_admin(caller)
    user = User.objects.select_for_update(no_key=True).get(pk=find(name).pk)
    require_manages(caller, user)
    before = _event_body(user)
    if roles is not None:
        user.roles = _clean_roles(roles)
    if groups is not None:
        user.groups = _clean_groups(groups)
        _require_within_own_teams(caller, user.groups)
    if password is not None or reset_sign_in:
        require_may_give_credentials(caller, user)
    if password is not None or end_credentials:
        _set_password(caller, user, password)
    if active is not None:
        user.is_active = active
    if reset_sign_in or end_credentials or active is False:
        user.session_epoch += 1
    user.save()
    # An earlier version could make a token for someone who was not active.
    if end_credentials or active is False or (active and not before["active"]):
        tokens.revoke(caller, user)
    if reset_sign_in:
        Authenticator.objects.filter(user=user).delete()
        SocialAccount.objects.filter(user=user).delete()
    details = {"before": before, "new_password": password is not None, "reset": reset_sign_in}
    details |= {"ended_credentials": True} if end_credentials else {}
    trail.append("user.changed", caller.actor, _event_body(user) | details)
    return user


def users_with_role(role: str, but: Collection[int] = ()) -> QuerySet[User]:
    """Return the active users who have the role, except those whose ids are in `but`."""
    return User.objects.filter(roles__contains=[role], is_active=True).exclude(pk__in=but)


def active_admins() -> QuerySet[User]:
    """Return the users who can manage people."""
    return users_with_role(Role.ADMIN)


def service_user() -> User:
    """Return the user who starts a person's tasks in single-person mode, adding it if need be."""
    defaults = {"roles": [Role.AGENT], "password": make_password(None)}
    return User.objects.get_or_create(username=SERVICE_NAME, defaults=defaults)[0]


@cache
def name_of(id: int) -> str:
    """Return a user's name. It can be cached, because a user is never renamed or deleted."""
    return User.objects.values_list("username", flat=True).get(pk=id)


def _clean_groups(names: Iterable[str]) -> list[str]:
    # As the policy spells them, so that "Finance" is no group of its own.
    return sorted({folded(name).strip() for name in names} - {""})


def _clean_roles(names: Iterable[str]) -> list[str]:
    roles = sorted({name.strip().lower() for name in names})
    for role in roles:
        if role not in Role.values:
            raise ValidationError(f"There is no role {role!r}. {suggest(role, Role.values)}")
    return roles


def _require_within_own_teams(caller: Caller, groups: list[str]) -> None:
    for group in groups:
        if not caller.own_teams.covers(caller.teams.seen_by([group])):
            refusal = gettext(
                "The group {group} gives access to a team that you are not in, "
                "so another admin has to give it."
            )
            raise ValidationError(refusal.format(group=group))


def _require_still_an_admin(caller: Caller) -> None:
    """Take changes in turn, so that two admins cannot remove each other and leave none."""
    advisory_locks.acquire("changing users")
    if caller.user and not active_admins().filter(pk=caller.user.pk).exists():
        raise PermissionDenied(gettext("Nothing was changed, because you are no longer an admin."))


def _set_password(caller: Caller, user: User, password: str | None) -> None:
    if password is not None:
        # A script that sets passwords by command is held only to their length.
        validators = None if caller.actor.via == "console" else [MinimumLengthValidator()]
        validate_password(password, user, validators)
    user.set_password(password)


def _event_body(user: User) -> dict[str, object]:
    return {
        "user": user.username,
        "roles": user.roles,
        "groups": user.groups,
        "active": user.is_active,
    }
