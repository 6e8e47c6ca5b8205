"""Adds the demo's users, policy and first tasks to an installation, and takes them out of use."""

from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import User
from agentops.db.connections import connection_scope
from agentops.demo import morning, scenes
from agentops.demo.people import USERS, password
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import versions
from audit.actors import Actor

DEMO_ACTOR = Actor("the demo", "command")


def install() -> None:
    """Add whatever is missing of the demo's users, policy and first tasks."""
    # Side by side, because hashing each password takes about a third of a second.
    with ThreadPoolExecutor(len(USERS)) as threads:
        list(threads.map(_add_or_reactivate, USERS))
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


@connection_scope()
def _add_or_reactivate(name: str) -> None:
    person, user = USERS[name], User.objects.filter(username=name).first()
    if user is None:
        users.add(THE_SERVER, name, person.roles, groups=person.groups, password=password(name))
    elif not user.is_active:
        users.change(THE_SERVER, name, roles=person.roles, active=True)


def _policy_author() -> str | None:
    """Return who put the current policy in force, or None if it has never been changed."""
    return PolicyVersion.objects.order_by("-number").values_list("by", flat=True).first()
