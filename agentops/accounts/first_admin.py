"""The one-time link that makes an admin when there is none."""

from django.core.exceptions import PermissionDenied
from django.core.signing import BadSignature, TimestampSigner
from django.db import connection, transaction
from django.utils.translation import gettext

from agentops.accounts import users
from agentops.accounts.callers import Caller
from agentops.accounts.models import Role, User
from audit.actors import Actor
from audit.models import Event

# The link is printed to a log, which may be kept for long.
VALID_SECONDS = 24 * 3600
NO_ADMIN = "No active user is an admin. `agentops welcome` prints a link that makes one."
SETUP = Actor("setup link", "console")


def is_needed() -> bool:
    """Whether the installation has no admin, as at its start or after a command has removed one."""
    return not users.active_admins().exists()


def new_code() -> str:
    """Return the secret part of a new link."""
    return _signer().sign(_purpose())


def check(code: str) -> None:
    """Raise PermissionDenied if the link is wrong, too old or used."""
    try:
        purpose = _signer().unsign(code, max_age=VALID_SECONDS)
    except BadSignature:
        raise PermissionDenied(
            gettext("This link is wrong or old. `agentops welcome` prints a new one.")
        ) from None
    if not is_needed():
        raise PermissionDenied(gettext("This link has been used: there already is an admin."))
    if purpose != _purpose():
        raise PermissionDenied(
            gettext("This link has been used. `agentops welcome` prints a new one.")
        )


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


def _purpose() -> str:
    """Return what a link signs. It changes with each use, so that a used link stays dead."""
    uses = Event.objects.filter(actor=SETUP.name, action="user.added").count()
    return f"setup-{uses}" if uses else "setup"


def _signer() -> TimestampSigner:
    return TimestampSigner(salt="agentops.first_admin")
