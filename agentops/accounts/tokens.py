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
    trail.append("token.created", actor, {"user": user.username, "token": token.pk})
    return secret


@transaction.atomic
def revoke_all(actor: Actor, user: User) -> int:
    count, _ = user.tokens.all().delete()
    trail.append("token.revoked", actor, {"user": user.username, "count": count})
    return count


def owner(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=_digest(secret), is_active=True).first()


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode()).hexdigest()
