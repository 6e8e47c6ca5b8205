"""Limits: what a call asks of each one, and the sum of what each has been used for.

Every admitted step leaves a `Use`, and a limit is a sum over those. The gate sums here to judge a
call. Admission sums again in `agentops_full_limit`, under a lock, and has the last word.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Context, Decimal
from typing import TypedDict

from django.db.models import Count, Q, QuerySet, Sum

from agentops.guards.facts import CallFacts
from agentops.guards.models import Use, UseOutcome
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.fields import as_regex, matches
from agentops.guards.policy.schema import Limit, Policy
from agentops.sdk.durations import format_duration
from agentops.sdk.money import MAX_DIGITS
from agentops.sdk.values import Json
from agentops.tasks.models import Step
from audit.now import Now

# Python's own context would round a sum at 28 digits.
EXACT = Context(prec=3 * MAX_DIGITS)
MAX_BATCH = 20_000
# Longer than any attempt that a limit on calls at once would count.
MIN_KEPT_SECONDS = 24 * 3600


class NewUse(TypedDict):
    """The use that admission is to write. These are the fields of the SQL type `agentops_use`."""

    amount: str | None
    currency: str
    marks: dict[str, str]
    settle_seconds: float
    # None keeps it for good.
    kept_seconds: float | None


@dataclass(frozen=True)
class LimitCheck:
    """One call's claim on one limit, among the calls that have the same marks and currency."""

    limit: Limit
    marks: dict[str, str]
    currency: str
    # None if the call cannot be counted.
    cost: Decimal | None

    @property
    def ceiling(self) -> Decimal | None:
        if not self.limit.amount:
            return Decimal(self.limit.calls or self.limit.concurrent or 0)
        return next((m.amount for m in self.limit.amount if m.currency == self.currency), None)

    @property
    def is_cumulative(self) -> bool:
        return self.limit.per is not None or self.limit.concurrent is not None

    @property
    def ground(self) -> str:
        """An approval that names this lets the call pass the limit."""
        return f"limit {self.limit.name}: {describe_limit(self.limit)}"

    def fits(self, used: Decimal = Decimal(0)) -> bool:
        if self.cost is None or self.ceiling is None:
            return False
        return EXACT.add(used, self.cost) <= self.ceiling

    def counted(self, uses: QuerySet[Use], at: datetime | None = None) -> QuerySet[Use]:
        # By pattern, because nobody has a list of the tools of outside agents.
        regex = as_regex(self.limit.tool)
        is_covered = Q(tool__in=self.limit.tool) | (Q(tool__regex=regex) if regex else Q())
        uses = uses.filter(is_covered, marks__contains=self.marks)
        if self.limit.per is None:
            return uses.filter(running_until__gt=at or Now())
        uses = uses.filter(at__gt=(at or Now()) - self.limit.per).exclude(outcome=UseOutcome.FREED)
        return uses.filter(currency=self.currency) if self.limit.amount else uses

    def total(self) -> Sum | Count:
        return Sum("amount") if self.limit.amount else Count("pk")

    def used(self, uses: QuerySet[Use], at: datetime | None = None) -> Decimal:
        if not self.is_cumulative:
            return Decimal(0)
        return Decimal(self.counted(uses, at).aggregate(total=self.total())["total"] or 0)

    def shown(self, quantity: Decimal) -> str:
        return format_quantity(quantity, self.currency)

    def for_admission(self) -> Json:
        return {
            "name": self.limit.name,
            "tools": self.limit.tool,
            "regex": as_regex(self.limit.tool),
            "marks": self.marks,
            "currency": self.currency or None,
            "seconds": self.limit.per and self.limit.per.total_seconds(),
            "cost": str(self.cost),
            "ceiling": str(self.ceiling),
        }


def checks_for(limits: tuple[Limit, ...], facts: CallFacts) -> Iterator[LimitCheck]:
    for limit in limits:
        if not matches(limit.tool, facts.tool.name) or (limit.amount and facts.tool.amount is None):
            continue
        currency, cost = "", Decimal(1)
        try:
            marks = {} if limit.by == "all" else facts.loose_mark(limit.by)
        except Undecidable:
            yield LimitCheck(limit, {}, currency, None)
            continue
        if not limit.amount:
            yield LimitCheck(limit, marks, currency, cost)
        elif facts.amount is None or facts.amount.amount < 0:
            yield LimitCheck(limit, marks, currency, None)
        else:
            yield LimitCheck(limit, marks, facts.amount.currency, facts.amount.amount)


def describe_limit(limit: Limit) -> str:
    if limit.concurrent is not None:
        text = f"{limit.concurrent:,} at once"
    else:
        size = " or ".join(format_quantity(m.amount, m.currency) for m in limit.amount)
        window = format_duration(limit.per) if limit.per else "one call"
        text = f"{size or f'{limit.calls:,} calls'} in {window}"
    return text if limit.by == "all" else f"{text}, by {limit.by}"


def normalize_quantity(quantity: Decimal) -> Decimal:
    """One spelling for each value: whole, in cents, or as fine as it has to be."""
    plain = quantity.normalize(EXACT)
    return Decimal(f"{plain:{'.2' if plain.as_tuple().exponent == -1 else ''}f}")


def format_quantity(quantity: Decimal, currency: str) -> str:
    return f"{normalize_quantity(quantity):,f} {currency}".strip()


def new_use(policy: Policy, facts: CallFacts) -> NewUse | None:
    """Return the use that the call will leave, or None for a read that the policy ignores."""
    name, amount = facts.tool.name, facts.amount
    limits = [limit for limit in policy.limits if matches(limit.tool, name)]
    novelties = [r.match.first_seen for r in policy.rules if matches(r.match.tool, name)]
    is_lasting = facts.category != "read" or amount or any(novelties)
    if not (is_lasting or limits):
        return None
    windows = [limit.per.total_seconds() for limit in limits if limit.per]
    return {
        "amount": str(amount.amount.copy_abs()) if amount else None,
        "currency": amount.currency if amount else "",
        "marks": facts.marks([*novelties, *(limit.by for limit in limits)]),
        "settle_seconds": facts.tool.settle,
        "kept_seconds": None if is_lasting else max([*windows, MIN_KEPT_SECONDS]),
    }


def set_use_outcome(step: Step, outcome: UseOutcome) -> None:
    # A read that failed was made all the same.
    if not (outcome == UseOutcome.FREED and step.effect == "read"):
        Use.objects.filter(key=step.idempotency_key).update(outcome=outcome)


def mark_not_running(step: Step) -> None:
    Use.objects.filter(key=step.idempotency_key).update(running_until=None)


def count_again(step: Step) -> None:
    """It has turned out to have happened after all."""
    Use.objects.filter(key=step.idempotency_key, outcome=UseOutcome.FREED).update(
        outcome=UseOutcome.HAPPENED
    )


def prune_uses() -> None:
    spent = Use.objects.filter(expires_at__lt=Now()).values("pk")[:MAX_BATCH]
    Use.objects.filter(pk__in=spent).delete()
