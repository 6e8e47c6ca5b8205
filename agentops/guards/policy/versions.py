"""The policy in force, and putting another in its place."""

import re
from dataclasses import dataclass
from difflib import unified_diff
from functools import lru_cache

from django.db import transaction

from agentops.guards import admission, lapsing
from agentops.guards.models import PolicyVersion
from agentops.guards.policy.document import Policy
from agentops.guards.policy.reading import read, read_new
from agentops.tasks.models import WaitingFor
from agentops.tasks.waking import wake_all
from audit import trail
from audit.actors import Actor

DEFAULT_SOURCE = "always_review_over: [10000 USD]\nmin_confidence: 0.7\n"


@dataclass(frozen=True)
class Version:
    number: int
    source: str

    @property
    def policy(self) -> Policy:
        return _parsed(self.source)


_last_seen = Version(0, DEFAULT_SOURCE)


def current() -> Version:
    global _last_seen
    latest = PolicyVersion.objects.order_by("-number").values_list("number", "source").first()
    _last_seen = version = Version(*latest) if latest else Version(0, DEFAULT_SOURCE)
    return version


def last_seen() -> Version:
    """It costs no query. Admission refuses whatever an old version has let through."""
    return _last_seen


@transaction.atomic
def apply(actor: Actor, source: str, **details: object) -> Version | None:
    """Once this returns, no attempt is admitted under another. None if it is in force already."""
    read_new(source)
    admission.shut()
    before = current()
    if source == before.source:
        return None
    new = PolicyVersion.objects.create(number=before.number + 1, source=source, by=actor.name)
    body = {"policy_version": new.number, "before": before.source, "after": source}
    trail.append("policy.applied", actor, body | details)
    lapsing.lapse(lapsing.POLICY, f"Version {new.number} of the policy came first.")
    transaction.on_commit(_spread)
    return Version(new.number, source)


def tidied(source: str) -> str:
    """Without the line ends and hard spaces that editors, browsers and pasting bring."""
    lines = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    return lines.replace("\u00a0", " ").rstrip() + "\n"


def diff(before: str, after: str) -> list[str]:
    return list(unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]


def _spread() -> None:
    current()
    # So that their pages show the new terms. Nothing would run on the old ones in any case.
    wake_all(WaitingFor.APPROVAL)


@lru_cache(maxsize=8)
def _parsed(source: str) -> Policy:
    return read(source).policy
