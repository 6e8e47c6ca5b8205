"""The policy in force, and putting another in its place."""

import re
from dataclasses import dataclass
from difflib import unified_diff

from django.db import transaction
from django.db.models import QuerySet

from agentops.accounts import teams
from agentops.db.compiled_queries import prepared
from agentops.guards import admission_lock
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import rechecks
from agentops.guards.policy.parser import parse, parse_proposal
from agentops.guards.policy.schema import Policy
from agentops.guards.wording import ChangeNote
from approvals import kinds, requests
from audit import trail
from audit.actors import Actor
from audit.visibility import ALL_TEAMS, NO_TEAM, team_field

DEFAULT_SOURCE = "always_review_over: [10000 USD]\nmin_confidence: 0.7\n"


@dataclass(frozen=True)
class Version:
    """One version of the policy, with its text."""

    number: int
    source: str

    @property
    def policy(self) -> Policy:
        return parse(self.source).policy


_cached = Version(0, DEFAULT_SOURCE)


def current() -> Version:
    """Read the version that is in force."""
    latest = _latest_version()
    return Version(*latest[0]) if latest else Version(0, DEFAULT_SOURCE)


@prepared
def _latest_version() -> QuerySet[PolicyVersion, tuple[int, str]]:
    return PolicyVersion.objects.order_by("-number").values_list("number", "source")[:1]


def cached() -> Version:
    """Return the version that `refresh_cache` last read in this process. It may be out of date.

    The step loop judges by this, to save a query. Admission refuses what an old version allowed.
    """
    return _cached


def refresh_cache() -> Version:
    """Read the version that is in force, keep it for `cached`, and return it."""
    global _cached
    _cached = version = current()
    return version


@transaction.atomic
def apply(actor: Actor, source: str, **details: object) -> Version | None:
    """Put a policy in force and return its version, or None if it is in force already.

    Once this returns, no attempt is admitted under an older version. `details` go in its event.
    """
    policy = parse_proposal(source).policy
    admission_lock.acquire()
    before = current()
    if source == before.source:
        return None
    new = PolicyVersion.objects.create(number=before.number + 1, source=source, by=actor.name)
    teams.store(policy.all_teams)
    body = {"policy_version": new.number, "before": before.source, "after": source}
    team = team_field(team_of_change(before.policy, policy))
    trail.append("policy.applied", actor, body | details | team)
    requests.withdraw_changes(kinds.POLICY_CHANGE, ChangeNote.POLICY_CAME_FIRST(number=new.number))
    transaction.on_commit(_after_change)
    return Version(new.number, source)


def team_of_change(before: Policy, after: Policy) -> str:
    """Return the team to file a change under, which decides who sees and approves it."""
    return ALL_TEAMS if before.teams or after.teams else NO_TEAM


def normalize_source(source: str) -> str:
    """Return the text without the line ends and hard spaces that editors and pasting bring."""
    lines = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    return lines.replace("\u00a0", " ").rstrip() + "\n"


def diff(before: str, after: str) -> list[str]:
    """Return the lines of a unified diff, without its two header lines."""
    return list(unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]


def _after_change() -> None:
    refresh_cache()
    rechecks.request_all()
