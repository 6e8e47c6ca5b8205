"""What a call asks of each limit. `agentops_admit` counts in the same way, under a lock."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Context, Decimal

from django.db.models import Count, Q, QuerySet, Sum

from agentops.guards.facts import Facts
from agentops.guards.models import Fate, Use
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.document import Limit
from agentops.guards.policy.spelling import as_regex, matches
from agentops.sdk.durations import spoken
from agentops.sdk.money import MAX_DIGITS
from agentops.sdk.values import Json
from audit.now import Now

# Python's own context would round a sum at 28 digits.
EXACT = Context(prec=3 * MAX_DIGITS)


@dataclass(frozen=True)
class Demand:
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
        return f"limit {self.limit.name}: {described(self.limit)}"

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
        uses = uses.filter(at__gt=(at or Now()) - self.limit.per).exclude(fate=Fate.FREED)
        return uses.filter(currency=self.currency) if self.limit.amount else uses

    def total(self) -> Sum | Count:
        return Sum("amount") if self.limit.amount else Count("pk")

    def used(self, uses: QuerySet[Use], at: datetime | None = None) -> Decimal:
        if not self.is_cumulative:
            return Decimal(0)
        return Decimal(self.counted(uses, at).aggregate(total=self.total())["total"] or 0)

    def shown(self, quantity: Decimal) -> str:
        return shown(quantity, self.currency)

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


def demands(limits: tuple[Limit, ...], facts: Facts) -> Iterator[Demand]:
    for limit in limits:
        if not matches(limit.tool, facts.tool.name) or (limit.amount and facts.tool.amount is None):
            continue
        currency, cost = "", Decimal(1)
        try:
            marks = {} if limit.by == "all" else facts.loose_mark(limit.by)
        except Undecidable:
            yield Demand(limit, {}, currency, None)
            continue
        if not limit.amount:
            yield Demand(limit, marks, currency, cost)
        elif facts.amount is None or facts.amount.amount < 0:
            yield Demand(limit, marks, currency, None)
        else:
            yield Demand(limit, marks, facts.amount.currency, facts.amount.amount)


def described(limit: Limit) -> str:
    if limit.concurrent is not None:
        text = f"{limit.concurrent:,} at once"
    else:
        size = " or ".join(shown(m.amount, m.currency) for m in limit.amount)
        window = spoken(limit.per) if limit.per else "one call"
        text = f"{size or f'{limit.calls:,} calls'} in {window}"
    return text if limit.by == "all" else f"{text}, by {limit.by}"


def tidy(quantity: Decimal) -> Decimal:
    """One spelling for each value: whole, in cents, or as fine as it has to be."""
    plain = quantity.normalize(EXACT)
    return Decimal(f"{plain:{'.2' if plain.as_tuple().exponent == -1 else ''}f}")


def shown(quantity: Decimal, currency: str) -> str:
    return f"{tidy(quantity):,f} {currency}".strip()
