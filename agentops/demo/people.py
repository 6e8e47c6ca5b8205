"""The demo's users. There are enough that one visitor can finish any request by changing user."""

from dataclasses import dataclass

from django.core.exceptions import PermissionDenied
from django.utils.crypto import salted_hmac

from agentops.accounts import users
from agentops.accounts.callers import Caller
from agentops.accounts.models import Role
from audit.actors import Actor

MAKER = "demo-maker"
FINANCE = "demo-reviewer-1"
TREASURY = "demo-reviewer-2"
SECOND_CHECKER = "demo-reviewer-3"


@dataclass(frozen=True)
class Person:
    roles: tuple[Role, ...]
    purpose: str
    groups: tuple[str, ...] = ()


OVERSEEING = ("operations",)
# Whoever edits a payment cannot approve it, so a payment with two stages needs spare reviewers.
_SPARE = Person((Role.REVIEWER,), "approves for either, after an edit", ("finance", "treasury"))
USERS = {
    # The maker is a reviewer too, to show that the role does not let anyone check their own work.
    MAKER: Person(
        (Role.ADMIN, Role.REVIEWER),
        "starts tasks and proposes policy, and approves neither",
        OVERSEEING,
    ),
    FINANCE: Person((Role.REVIEWER,), "approves, for finance: start here", ("finance",)),
    TREASURY: Person((Role.REVIEWER,), "approves, for treasury", ("treasury",)),
    SECOND_CHECKER: _SPARE,
    "demo-reviewer-4": _SPARE,
    "demo-operator": Person(
        (Role.OPERATOR,), "halts agents, rescues tasks, approves policy", OVERSEEING
    ),
    "demo-operator-2": Person(
        (Role.OPERATOR,), "approves demo-operator's releases and policy", OVERSEEING
    ),
    "demo-auditor": Person((Role.AUDITOR,), "searches the audit trail", ("internal-audit",)),
    "demo-support": Person(
        (Role.REVIEWER, Role.OPERATOR), "is in the other team, and sees no payment", ("support",)
    ),
}


def password(name: str) -> str:
    """Return a user's password. It is the same at each start, and differs by installation."""
    return salted_hmac("agentops.demo", name, algorithm="sha256").hexdigest()[:16]


def acting_as(name: str) -> Caller:
    """Return a demo user as a caller. Raises PermissionDenied if they have been deactivated."""
    user = users.find(name)
    if not user.is_active:
        raise PermissionDenied(f"{name} has been deactivated.")
    return Caller(Actor(name, "command"), user)
