import hashlib
import secrets

from django.db import transaction

from agentops.accounts.models import Token, User
from audit import trail
from audit.actors import Actor

# Lets secret scanners recognise a leaked token.
PREFIX = "aops_"


@transaction.atomic
def create(actor: Actor, user: User) -> str:
    """The only time that the token itself is seen."""
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token.objects.create(user=user, digest=_digest(secret))
    trail.append("token.created", actor, {"user": user.username, "created": token.pk})
    return secret


@transaction.atomic
def revoke_all(actor: Actor, user: User) -> int:
    ids = list(user.tokens.values_list("pk", flat=True))
    user.tokens.filter(pk__in=ids).delete()
    trail.append("token.revoked", actor, {"user": user.username, "revoked": ids})
    return len(ids)


def find(secret: str) -> Token | None:
    valid = Token.objects.filter(user__is_active=True).select_related("user")
    return valid.filter(digest=_digest(secret)).first()


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode()).hexdigest()
