"""Adds the demo's users, policy and first tasks to an installation, and takes them out of use."""

from importlib.resources import files

from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.db import transaction

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User
from agentops.demo import morning, scenes
from agentops.demo.people import USERS, Person, password
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import versions
from audit.actors import Actor

DEMO_ACTOR = Actor("the demo", "command")
# Django's million would delay the first start by a third of a second for each user. That cost is
# there to protect passwords that people choose, and these are 64 random bits. Django replaces the
# hash with a full one when the user first signs in.
FIRST_HASH_ITERATIONS = 20_000


def install() -> None:
    """Add whatever is missing of the demo's users, policy and first tasks."""
    for name, person in USERS.items():
        user = User.objects.filter(username=name).first()
        if user is None:
            _add_user(name, person)
        elif not user.is_active:
            users.change(THE_SERVER, name, roles=person.roles, groups=person.groups, active=True)
        elif person.groups and not user.groups:
            # They are from a demo without teams, and would now see nothing.
            users.change(THE_SERVER, name, groups=person.groups)
    # This also replaces the policy of an earlier demo, but never one that a visitor has chosen.
    if versions.current().source == versions.DEFAULT_SOURCE or _policy_author() == DEMO_ACTOR.name:
        versions.apply(DEMO_ACTOR, (files(__package__) / "policy.yaml").read_text("utf-8"))
    for scene in scenes.OPENING:
        morning.task_of(scene)


def uninstall() -> None:
    """Deactivate the demo's users, and restore the default policy if the demo's is in force."""
    # The demo's rules must not allow a real tool that has the same name as one of the demo's.
    # They are still the demo's rules after one of its users has approved a change to them.
    if _policy_author() in (DEMO_ACTOR.name, *USERS):
        versions.apply(DEMO_ACTOR, versions.DEFAULT_SOURCE)
    # Passwords that were printed to a terminal must not open a real installation.
    for user in User.objects.filter(username__in=USERS, is_active=True):
        users.change(THE_SERVER, user.username, roles=[], active=False)


@transaction.atomic
def _add_user(name: str, person: Person) -> None:
    user = users.add(THE_SERVER, name, person.roles, groups=person.groups)
    hasher = PBKDF2PasswordHasher()
    user.password = hasher.encode(password(name), hasher.salt(), FIRST_HASH_ITERATIONS)
    user.save(update_fields=["password"])


def _policy_author() -> str | None:
    """Return who put the current policy in force, or None if it has never been changed."""
    return PolicyVersion.objects.order_by("-number").values_list("by", flat=True).first()
