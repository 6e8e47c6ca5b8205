"""Creates, finds and revokes API tokens."""

import hashlib
import secrets
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, require_manages, require_may_give_credentials
from agentops.accounts.models import Token, User
from agentops.db.compiled_queries import prepared
from audit import trail
from audit.now import Now, now

# Lets secret scanners recognise a leaked token.
PREFIX = "aops_"
DEFAULT_DAYS = 90
MAX_DAYS = 3650
MAX_NAME_CHARS = 100


@transaction.atomic
def create(caller: Caller, user: User, *, name: str = "", days: int = DEFAULT_DAYS) -> str:
    """Make a token for the user. This is the only time that the token itself is seen."""
    require_manages(caller, user)
    require_may_give_credentials(caller, user)
    if days not in range(1, MAX_DAYS + 1):
        refusal = gettext("A token lasts 1 to {count} days.")
        raise ValidationError(refusal.format(count=f"{MAX_DAYS:,}"))
    if len(name := name.strip()) > MAX_NAME_CHARS:
        refusal = gettext("A token's name has up to {count} characters.")
        raise ValidationError(refusal.format(count=MAX_NAME_CHARS))
    # The lock keeps a deactivation, which revokes their tokens, from missing this one.
    if not User.objects.select_for_update(no_key=True).get(pk=user.pk).is_active:
        refusal = gettext("{user} is not active, and so can have no token.")
        raise ValidationError(refusal.format(user=user))
    secret, expires_at = PREFIX + secrets.token_urlsafe(32), now() + timedelta(days=days)
    token = user.tokens.create(name=name, digest=digest_of(secret), expires_at=expires_at)
    body = {"user": user.username, "created": token.pk, "name": name}
    trail.append("token.created", caller.actor, body | {"expires_at": expires_at.isoformat()})
    return secret


@transaction.atomic
def revoke(caller: Caller, user: User, id: int | None = None) -> int:
    """Revoke one of the user's tokens, or all of them. Returns how many were revoked."""
    require_manages(caller, user)
    to_revoke = user.tokens.filter(revoked_at=None).select_for_update()
    if id is not None:
        to_revoke = to_revoke.filter(pk=id)
    ids = list(to_revoke.values_list("pk", flat=True))
    if ids:
        user.tokens.filter(pk__in=ids).update(revoked_at=Now())
        trail.append("token.revoked", caller.actor, {"user": user.username, "revoked": ids})
    return len(ids)


def valid_tokens() -> QuerySet[Token]:
    """Return the tokens of active users that are neither revoked nor expired."""
    unexpired = Token.objects.filter(revoked_at=None, expires_at__gt=Now())
    return unexpired.filter(user__is_active=True).select_related("user")


def find(secret: str) -> Token | None:
    """Return the valid token with this secret, if there is one."""
    return next(iter(_valid_tokens_with(digest_of(secret))), None)


@prepared
def _valid_tokens_with(digest: str) -> QuerySet[Token]:
    return valid_tokens().filter(digest=digest)


def digest_of(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode()).hexdigest()
