"""The one-time link that makes the first admin."""

from django.core.exceptions import PermissionDenied
from django.core.signing import BadSignature, TimestampSigner
from django.db import connection, transaction

from agentops.accounts import users
from agentops.accounts.callers import Caller
from agentops.accounts.models import Role, User
from audit.actors import Actor
from audit.models import Event

# The link is printed to a log, which may be kept for long.
VALID_SECONDS = 24 * 3600
SETUP = Actor("setup link", "console")


def is_needed() -> bool:
    """Whether the installation has never had an admin."""
    # The trail is asked too, because taking the role away must not make an old link work again.
    return not (
        Event.objects.filter(actor=SETUP.name, action="user.added").exists()
        or User.objects.filter(roles__contains=[Role.ADMIN]).exists()
    )


def new_code() -> str:
    """Return the secret part of a new link."""
    return _signer().sign("setup")


def check(code: str) -> None:
    """Raise PermissionDenied if the link is wrong, too old or used."""
    try:
        _signer().unsign(code, max_age=VALID_SECONDS)
    except BadSignature:
        raise PermissionDenied(
            "This link is wrong or old. `agentops up` prints a new one."
        ) from None
    if not is_needed():
        raise PermissionDenied("This link has been used: there already is an admin.")


@transaction.atomic
def create(code: str, name: str, password: str) -> User:
    """Add the first admin, who gets every role."""
    with connection.cursor() as cursor:
        # Two tabs with the same link must not make two admins.
        cursor.execute("LOCK accounts_user IN SHARE ROW EXCLUSIVE MODE")
    check(code)
    # Only someone who can read the server's output has the link.
    link_holder = Caller(SETUP, user=None, has_server_authority=True)
    return users.add(link_holder, name, Role.values, password=password)


def _signer() -> TimestampSigner:
    return TimestampSigner(salt="agentops.first_admin")
