"""Applies the policy's rules and limits on amounts to the total of a batch.

Otherwise a large payment could be passed as many small ones.

1. When a line is judged, `store_verdict` notes which rules and limits it counts toward.
2. `judge` adds up the lines that are kept. It reads only those notes, so it is quick enough to run
   for every page and every decision.

A rule is applied to the total of the lines that do not meet it by themselves, since the others have
its stages already. Credit notes count toward no total, or they could hide a payment.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Count, Min, Q, QuerySet, Sum
from django.db.models.fields.json import KeyTextTransform

from agentops.guards import gate, limits
from agentops.guards.call_facts import CallFacts
from agentops.guards.gate import Verdict
from agentops.guards.limits import EXACT, LimitCheck
from agentops.guards.policy.schema import Limit, Policy, Rule
from agentops.sdk import registry
from agentops.sdk.money import MAX_DIGITS, Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import digest
from agentops.tasks.models import IS_KEPT, NOT_STARTED, Batch, Line, Step
from approvals.reasons import Reason
from approvals.terms import Terms

# The fields of a line that `store_what_counts` and `store_verdict` set.
COUNTED_FIELDS = ["rules", "total_rules", "limit_keys"]
VERDICT_FIELDS = ["policy_version", "reasons", "grounds", *COUNTED_FIELDS]
# Less than the smallest coin of any currency in ISO 4217.
JUST_OVER = Decimal("0.00001")
LARGEST_AMOUNT = Decimal(10**MAX_DIGITS - 1)


class LimitEffect(NamedTuple):
    """What the lines with one key, such as a payee, would add to a limit."""

    check: LimitCheck
    key: str
    used: Decimal
    cost: Decimal
    fits: bool
    # The first line with this key.
    line: int


@dataclass
class TotalVerdict:
    """What the policy says of a batch's total."""

    policy: Policy
    # The names of the rules that the total meets, by currency.
    rules: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    effects: list[LimitEffect] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    # While there is any, the batch cannot be approved. Dropping lines may end it.
    denials: list[str] = field(default_factory=list)
    # The keys under which it would pass a limit that people may let it pass, by the limit's ground.
    passed_limits: dict[str, list[str]] = field(default_factory=dict)

    def terms_for(self, rules: list[str], total_rules: Collection[str], currency: str) -> Terms:
        """Return the terms of the review for lines with these `rules` and `total_rules`."""
        met = self.rules[currency].intersection(total_rules)
        reviews = [rule for rule in self.policy.rules if rule.then == "review"]
        # The total's stages come last, so that a drop can end them and leave the votes in place.
        return gate.terms_of(
            [rule for names in (rules, met) for rule in reviews if rule.name in names]
        )

    def lines_passing(self, passed: Mapping[str, list[str]]) -> Q:
        """Return the condition for the lines that would exceed a limit, unless `passed` has it."""
        condition = Q(pk__in=[])
        for limit in self.policy.limits:
            ground = limits.ground_of(limit)
            if keys := {*self.passed_limits.get(ground, ())} - {*passed.get(ground, ())}:
                condition |= Q(**{f"limit_keys__{_field_of(limit)}__in": keys})
        return condition


def store_verdict(line: Line, verdict: Verdict) -> None:
    """Copy the gate's verdict into the line."""
    line.policy_version = verdict.version.number
    line.grounds, line.reasons = list(verdict.reasons), list(verdict.reasons.values())
    store_what_counts(line, verdict)


def store_what_counts(line: Line, verdict: Verdict) -> None:
    """Note in the line which rules it meets, and which totals it counts toward."""
    line.rules = [rule.name for rule in verdict.matched if rule.then == "review"]
    line.limit_keys = {
        _field_of(check.limit): key_of(check)
        for check in verdict.limit_checks
        if check.cost is not None and check.limit.concurrent is None
    }
    rules = verdict.version.policy.rules
    unmet = (rule for rule in rules if rule.is_for_totals and rule not in verdict.matched)
    larger = {rule.name: _larger_amounts_that_meet(rule, verdict.facts) for rule in unmet}
    line.total_rules = {name: amounts for name, amounts in larger.items() if amounts}


def key_of(check: LimitCheck) -> str:
    """Return what the calls have in common that are counted together under a limit."""
    return " ".join([check.currency, *check.marks.values()])


def judge(policy: Policy, batch: Batch, lines: QuerySet[Line]) -> TotalVerdict:
    """Return what the policy says of the total of these lines, without those that are not kept."""
    verdict, kept = TotalVerdict(policy), lines.filter(IS_KEPT)
    for rule, total in _rules_that_totals_meet(policy, batch, kept):
        verdict.rules[total.currency].add(rule.name)
        if rule.then == "deny":
            verdict.denials.append(Reason.TOTAL_DENIED(rule=rule.name, total=total))
        else:
            verdict.reasons.append(Reason.TOTAL_MEETS_RULE(rule=rule.name, total=total))
    for limit in policy.limits:
        if limit.batch_total and limit.concurrent is None:
            _apply_limit(verdict, limit, list(_effects_on(limit, kept)))
    return verdict


def _rules_that_totals_meet(
    policy: Policy, batch: Batch, kept: QuerySet[Line]
) -> Iterator[tuple[Rule, Money]]:
    if not (rules := [rule for rule in policy.rules if rule.is_for_totals]):
        return
    sums = kept.exclude(total_rules={}).values_list("currency", "total_rules")
    rows = list(sums.annotate(Sum("amount"), Min("number")))
    tool = registry.find_tool(batch.task.workflow, batch.tool)
    for rule in rules:
        for currency in sorted({row[0] for row in rows if rule.name in row[1]}):
            own = [row for row in rows if row[0] == currency and rule.name in row[1]]
            total = _money(limits.add_up(row[2] for row in own), currency)
            # The lines of one row meet the rule at the same amounts, so one stands for them all.
            samples = batch.lines.filter(number__in=[row[3] for row in own])
            if tool is None or any(
                gate.may_apply(_only_amounts(rule), _as_total(batch, line, tool, total))
                for line in samples
            ):
                yield rule, total


def _as_total(batch: Batch, line: Line, tool: Tool[..., Any], total: Money) -> CallFacts:
    step = Step(input=line.args, confidence=batch.blocks["confidence"])
    return CallFacts(batch.task, step, tool).with_amount(total)


def _larger_amounts_that_meet(rule: Rule, facts: CallFacts) -> list[str]:
    """Return some amounts, over the call's own, with which it would meet the rule.

    A rule's answer changes only at the figures that it names, so those are the ones to try.
    """
    if facts.amount is None or facts.amount.amount <= 0:
        return []
    match, own = rule.match, facts.amount
    figures = [bound.amount for bound in (*match.amount_over, *match.amount_at_most)]
    figures += map(Decimal, re.findall(r"\d{1,20}(?:\.\d{1,9})?", str(match.when or "")))
    to_try = sorted({LARGEST_AMOUNT, *figures, *(figure + JUST_OVER for figure in figures)})
    return [
        str(amount)
        for amount in to_try
        if amount > own.amount
        and gate.may_apply(rule, facts.with_amount(_money(amount, own.currency)))
    ]


def _effects_on(limit: Limit, kept: QuerySet[Line]) -> Iterator[LimitEffect]:
    # Under a limit with a window, the lines that have been sent are among its uses.
    counted = kept.filter(status__in=NOT_STARTED) if limit.per else kept
    name = _field_of(limit)
    by_key = counted.filter(limit_keys__has_key=name).values_list(
        KeyTextTransform(name, "limit_keys")
    )
    rows = by_key.annotate(cost=Sum("amount") if limit.amount else Count("pk"), first=Min("number"))
    by_currency = defaultdict(list)
    for row in rows:
        by_currency[row[0].partition(" ")[0]].append(row)
    for currency, own_rows in by_currency.items():
        check = LimitCheck(limit, {}, currency, None)
        ceiling, sums = check.ceiling, limits.used_by_key(limit, currency)
        for key, cost, line in own_rows:
            used = sums.get(key, Decimal(0))
            fits = ceiling is not None and EXACT.add(used, cost) <= ceiling
            yield LimitEffect(check, key, used, Decimal(cost), fits, line)


def _apply_limit(verdict: TotalVerdict, limit: Limit, effects: list[LimitEffect]) -> None:
    verdict.effects += effects
    if not (over := [effect for effect in effects if not effect.fits]):
        return
    reason = Reason.TOTAL_OVER_LIMIT(limit=limit.name, size=limits.describe_limit(limit))
    if limit.over == "review":
        verdict.reasons.append(reason)
        verdict.passed_limits[limits.ground_of(limit)] = sorted(effect.key for effect in over)
    # Under a limit that waits, the lines take their turns, unless no wait would help.
    elif limit.over == "deny" or not limit.per:
        verdict.denials.append(reason)


def _field_of(limit: Limit) -> str:
    # A digest, because a limit's name may be any text, and so cannot be part of a lookup.
    return f"limit{digest(limits.ground_of(limit))[:12]}"


def _only_amounts(rule: Rule) -> Rule:
    # Whether a payee is new changes as the batch is paid, and has been settled for each line.
    return rule.model_copy(update={"match": rule.match.model_copy(update={"first_seen": ""})})


def _money(total: Decimal, currency: str) -> Money:
    """Return a total as money. One with too many digits for that is rounded up."""
    if len(total.as_tuple().digits) > MAX_DIGITS:
        total = min(EXACT.add(total.to_integral_value(), 1), LARGEST_AMOUNT)
    return Money(total, currency)
