"""Sums what each limit has been used for, and says whether a call still fits.

1. `checks_for` gives a `LimitCheck` for each limit that covers a call.
2. The gate compares `LimitCheck.used_now` with the limit, to judge the call.
3. Admission sums again in `agentops_full_limit`, under a lock, and has the last word. It then
   writes the call's `Use`, which is what later sums count.
4. When the step ends, its use gets an outcome. One that surely did not happen counts no more.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Context, Decimal
from functools import reduce
from typing import TypedDict

from django.db import connection
from django.db.models import Count, Q, QuerySet, Sum
from django.db.models.fields.json import KeyTextTransform

from agentops.guards.call_facts import CallFacts
from agentops.guards.models import Use, UseOutcome
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.schema import Limit, Policy
from agentops.guards.wording import LimitSize
from agentops.sdk.money import MAX_DIGITS
from agentops.sdk.name_patterns import as_regex, matches
from agentops.tasks.models import Step
from audit import phrases
from audit.messages import Joint, Message, joined
from audit.now import Now
from audit.visibility import EVERYTHING, Visibility

# Python's own context would round a sum at 28 digits.
EXACT = Context(prec=3 * MAX_DIGITS)
MAX_BATCH = 20_000
# Longer than any attempt that a limit on calls at once would count.
MIN_KEPT_SECONDS = 24 * 3600
USED = "SELECT used FROM agentops_used(jsonb_populate_record(NULL::agentops_counting, %s), %s)"


class NewUse(TypedDict):
    """The use that admission is to write. These are the fields of the SQL type `agentops_use`."""

    amount: str | None
    currency: str
    marks: dict[str, str]
    settle_seconds: float
    # None keeps it for good.
    kept_seconds: float | None


class Counting(TypedDict):
    """Which uses a `LimitCheck` counts. It fills the SQL type `agentops_counting`."""

    name: str
    tools: tuple[str, ...]
    regex: str | None
    marks: dict[str, str]
    # None if the limit counts calls.
    currency: str | None
    # The length of the limit's window, or None for calls at once.
    seconds: float | None


class AdmissionCheck(Counting):
    """A `LimitCheck` in the form that `agentops_full_limit` reads."""

    cost: str
    ceiling: str


@dataclass(frozen=True)
class VisibleUse:
    """How much of a limit some teams have used, and whether other teams have used any of it."""

    used: Decimal
    is_shared: bool


@dataclass(frozen=True)
class LimitCheck:
    """What one call asks of one limit. Calls with the same marks and currency count together."""

    limit: Limit
    marks: dict[str, str]
    currency: str
    # The call's amount, or 1 if the limit counts calls. None if the call cannot be counted.
    cost: Decimal | None

    @property
    def ceiling(self) -> Decimal | None:
        """The most that the limit allows, or None if it has no amount in this currency."""
        if not self.limit.amount:
            return Decimal(self.limit.calls or self.limit.concurrent or 0)
        return next((m.amount for m in self.limit.amount if m.currency == self.currency), None)

    @property
    def is_cumulative(self) -> bool:
        """Whether other calls count too. Otherwise the limit is on each call alone."""
        return self.limit.per is not None or self.limit.concurrent is not None

    @property
    def ground(self) -> str:
        return ground_of(self.limit)

    def fits(self, used: Decimal) -> bool:
        """Whether the call fits in the limit, if this much of it is already used."""
        if self.cost is None or self.ceiling is None:
            return False
        return EXACT.add(used, self.cost) <= self.ceiling

    def counted(self, uses: QuerySet[Use], at: datetime | None = None) -> QuerySet[Use]:
        """Return those of the uses that count toward the limit, now or at the given time."""
        # The database matches the patterns, because there is no list of outside agents' tools.
        regex = as_regex(self.limit.tool)
        is_covered = Q(tool__in=self.limit.tool) | (Q(tool__regex=regex) if regex else Q())
        uses = uses.filter(is_covered, marks__contains=self.marks)
        if self.limit.per is None:
            return uses.filter(running_until__gt=at or Now())
        uses = uses.filter(at__gt=(at or Now()) - self.limit.per).exclude(outcome=UseOutcome.FREED)
        return uses.filter(currency=self.currency) if self.limit.amount else uses

    def total(self, only: Q | None = None) -> Sum | Count:
        """Return the aggregate that adds uses up: their amounts, or their number."""
        return Sum("amount", filter=only) if self.limit.amount else Count("pk", filter=only)

    def used(self, uses: QuerySet[Use], at: datetime | None = None) -> Decimal:
        """Return how much of the limit these uses take. `agentops_used` has the same sum."""
        if not self.is_cumulative:
            return Decimal(0)
        return Decimal(self.counted(uses, at).aggregate(total=self.total())["total"] or 0)

    def used_now(self, own_key: str = "") -> Decimal:
        """Return how much is used now, without the use with this key. It is quicker than `used`."""
        if not self.is_cumulative:
            return Decimal(0)
        with connection.cursor() as cursor:
            cursor.execute(USED, [json.dumps(self.counting()), own_key])
            return Decimal(cursor.fetchone()[0])

    def used_by_teams(self, visible: Visibility, own_key: str = "") -> VisibleUse:
        """Return how much of the limit these teams have used, without the use with this key.

        A running total is of all teams, so for fewer than that this adds up the whole window.
        """
        if visible.is_all or not self.is_cumulative:
            return VisibleUse(self.used_now(own_key), is_shared=False)
        sums = self.counted(Use.objects.exclude(key=own_key)).aggregate(
            own=self.total(visible.condition()), others=Count("pk", filter=~visible.condition())
        )
        return VisibleUse(Decimal(sums["own"] or 0), is_shared=bool(sums["others"]))

    def shown(self, quantity: Decimal) -> str:
        """Return the quantity as text, with the currency if there is one."""
        return format_quantity(quantity, self.currency)

    def for_admission(self) -> AdmissionCheck:
        """Return this check as it is sent to the database."""
        return {**self.counting(), "cost": str(self.cost), "ceiling": str(self.ceiling)}

    def counting(self) -> Counting:
        """Return what the database needs to know, to add up the uses."""
        return {
            "name": self.limit.name,
            "tools": self.limit.tool,
            "regex": as_regex(self.limit.tool),
            "marks": self.marks,
            "currency": self.currency or None,
            "seconds": self.limit.per.total_seconds() if self.limit.per else None,
        }


def checks_for(limits: tuple[Limit, ...], facts: CallFacts) -> Iterator[LimitCheck]:
    """Yield a check for each of the limits that covers the call."""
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


def used_by_key(
    limit: Limit, currency: str, visible: Visibility = EVERYTHING
) -> dict[str, Decimal]:
    """Return how much of the limit these teams have used, under each key.

    A key is the currency, and then the mark if the limit has a `by`.
    """
    check = LimitCheck(limit, {}, currency, None)
    if limit.by == "all" or not check.is_cumulative:
        return {currency: check.used_by_teams(visible).used}
    mark = KeyTextTransform(CallFacts.loose_mark_name(limit.by), "marks")
    uses = check.counted(Use.objects.filter(visible.condition()))
    sums = uses.values_list(mark).annotate(total=check.total())
    return {f"{currency} {value}": Decimal(total or 0) for value, total in sums}


def add_up(quantities: Iterable[Decimal]) -> Decimal:
    """Return the exact sum."""
    return reduce(EXACT.add, quantities, Decimal(0))


def ground_of(limit: Limit) -> str:
    """Return the ground that an approval has to name, to let a call pass the limit."""
    return f"limit {limit.name}: {describe_limit(limit)}"


def describe_limit(limit: Limit) -> Message:
    """Return the limit's size in words, such as "3 at once, by user"."""
    amounts = (format_quantity(money.amount, money.currency) for money in limit.amount)
    amount = joined(amounts, Joint.EITHER_OF_TWO)
    if limit.concurrent is not None:
        size = LimitSize.CALLS_AT_ONCE(count=f"{limit.concurrent:,}")
    elif not limit.per:
        size = LimitSize.AMOUNT_IN_ONE_CALL(amount=amount)
    elif limit.amount:
        size = LimitSize.AMOUNT_IN_WINDOW(amount=amount, window=phrases.duration_message(limit.per))
    else:
        window = phrases.duration_message(limit.per)
        size = LimitSize.CALLS_IN_WINDOW(count=f"{limit.calls:,}", window=window)
    return size if limit.by == "all" else LimitSize.LIMIT_BY(size=size, by=limit.by)


def normalize_quantity(quantity: Decimal) -> Decimal:
    """Return the quantity without trailing zeros, except that 1.5 becomes 1.50."""
    plain = quantity.normalize(EXACT)
    has_one_decimal = plain.as_tuple().exponent == -1
    return Decimal(f"{plain:.2f}" if has_one_decimal else f"{plain:f}")


def format_quantity(quantity: Decimal, currency: str) -> str:
    """Return an amount such as "1,200.50 USD", or a count if the currency is empty."""
    return f"{normalize_quantity(quantity):,f} {currency}".strip()


def new_use(policy: Policy, facts: CallFacts) -> NewUse | None:
    """Return the use that the call will leave, or None for a read that the policy ignores."""
    name, amount = facts.tool.name, facts.amount
    limits = [limit for limit in policy.limits if matches(limit.tool, name)]
    first_seen_paths = [r.match.first_seen for r in policy.rules if matches(r.match.tool, name)]
    is_lasting = facts.category != "read" or amount or any(first_seen_paths)
    if not (is_lasting or limits):
        return None
    windows = [limit.per.total_seconds() for limit in limits if limit.per]
    return {
        "amount": str(amount.amount.copy_abs()) if amount else None,
        "currency": amount.currency if amount else "",
        "marks": facts.marks([*first_seen_paths, *(limit.by for limit in limits)]),
        "settle_seconds": facts.tool.settle,
        "kept_seconds": None if is_lasting else max([*windows, MIN_KEPT_SECONDS]),
    }


def set_use_outcome(step: Step, outcome: UseOutcome) -> None:
    """Store what became of the step's use. `agentops_record` does the same after an attempt."""
    # A read that failed still counts, because the request was made.
    if not (outcome == UseOutcome.FREED and step.effect == "read"):
        Use.objects.filter(key=step.idempotency_key).update(outcome=outcome)


def mark_not_running(step: Step) -> None:
    """Stop counting the step as a call that is running."""
    Use.objects.filter(key=step.idempotency_key).update(running_until=None)


def count_again(step: Step) -> None:
    """Count a freed use again, because its step has turned out to have happened."""
    Use.objects.filter(key=step.idempotency_key, outcome=UseOutcome.FREED).update(
        outcome=UseOutcome.HAPPENED
    )


def prune_uses() -> None:
    """Delete one batch of the uses that no limit counts any more."""
    expired = Use.objects.filter(expires_at__lt=Now()).values("pk")[:MAX_BATCH]
    Use.objects.filter(pk__in=expired).delete()
