"""Keeping the record of uses. Admission writes each; the rest is here or in `agentops_record`."""

from agentops.guards.facts import Facts
from agentops.guards.models import Fate, Use
from agentops.guards.policy.document import Policy
from agentops.guards.policy.spelling import matches
from agentops.sdk.values import Json
from agentops.tasks.models import Step
from audit.now import Now

MAX_BATCH = 20_000
# Longer than any attempt that a limit on calls at once would count.
MIN_KEPT_SECONDS = 24 * 3600


def for_admission(policy: Policy, facts: Facts) -> Json:
    """None for a read that the policy has no interest in."""
    name, amount = facts.tool.name, facts.amount
    limits = [limit for limit in policy.limits if matches(limit.tool, name)]
    novelties = [r.match.first_seen for r in policy.rules if matches(r.match.tool, name)]
    is_lasting = facts.category != "read" or amount or any(novelties)
    if not (is_lasting or limits):
        return None
    windows = [limit.per.total_seconds() for limit in limits if limit.per]
    return {
        "amount": amount and str(amount.amount.copy_abs()),
        "currency": amount.currency if amount else "",
        "marks": facts.marks([*novelties, *(limit.by for limit in limits)]),
        "settle_seconds": facts.tool.settle,
        "kept_seconds": None if is_lasting else max([*windows, MIN_KEPT_SECONDS]),
    }


def settle(step: Step, fate: Fate) -> None:
    # A read that failed was made all the same.
    if not (fate == Fate.FREED and step.effect == "read"):
        Use.objects.filter(key=step.idempotency_key).update(fate=fate)


def end_attempt(step: Step) -> None:
    Use.objects.filter(key=step.idempotency_key).update(running_until=None)


def count_again(step: Step) -> None:
    """It has turned out to have happened after all."""
    Use.objects.filter(key=step.idempotency_key, fate=Fate.FREED).update(fate=Fate.HAPPENED)


def prune() -> None:
    spent = Use.objects.filter(expires_at__lt=Now()).values("pk")[:MAX_BATCH]
    Use.objects.filter(pk__in=spent).delete()
