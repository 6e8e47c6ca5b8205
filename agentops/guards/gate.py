"""Judges a call by the policy: it is allowed, needs a review, or is denied.

`judge` collects every reason and denial, in this order:

1. The team that owns the tool, if that is not the task's.
2. Each rule that matches the call.
3. The call's category, unless a rule allows it.
4. What the call is: irreversible, sensitive, edited, or made with low confidence. For a coding
   agent also: a command that cannot be parsed, or a change to its own settings.
5. Its amount: unknown, over the threshold, or unusual for the tool.
6. Each limit that it would pass.

Admission then checks the kill switch and the breakers, and sums the limits again under their locks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from agentops.db.compiled_queries import compiled
from agentops.guards import coding_calls, limits
from agentops.guards.call_facts import CallFacts, other_uses
from agentops.guards.limits import LimitCheck
from agentops.guards.models import Scope, Use, UseOutcome
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.schema import Policy, Rule
from agentops.guards.policy.versions import Version
from agentops.sdk.money import Money
from agentops.sdk.name_patterns import matches
from agentops.sdk.values import Json
from agentops.tasks.models import Task
from approvals.reasons import Reason
from approvals.terms import Risk, Stage, Terms
from audit.visibility import Visibility

CATEGORIES = {
    "external_action": Reason.EXTERNAL_ACTION(),
    "data_write": Reason.DATA_WRITE(),
    "user_output": Reason.USER_OUTPUT(),
}
# The ground of an amount that is far above any that its tool has had.
UNUSUAL_AMOUNT = "amount_factor"
# The ground of a call of another team's tool.
OTHER_TEAM = "team"


@dataclass
class Verdict:
    """What the policy says of a call. With no reason and no denial, the call may run.

    Each reason is keyed by its ground, such as "rule large". An approval covers grounds, because
    the figures in a reason may change while the request waits.
    """

    version: Version
    facts: CallFacts
    reasons: dict[str, str] = field(default_factory=dict)
    denials: dict[str, str] = field(default_factory=dict)
    matched: list[Rule] = field(default_factory=list)
    limit_checks: list[LimitCheck] = field(default_factory=list)
    # The stages that a review needs whatever the rules say, such as those of a line in its batch.
    least_stages: tuple[Stage, ...] = ()

    @property
    def decision(self) -> str:
        """One of "deny", "review" and "allow"."""
        if self.denials:
            return "deny"
        return "review" if self.reasons else "allow"

    @property
    def terms(self) -> Terms:
        """The review's terms."""
        own = terms_of([rule for rule in self.matched if rule.then == "review"])
        least = replace(own, stages=self.least_stages)
        if own.satisfy(least):
            return own
        return least if least.satisfy(own) else replace(own, stages=least.stages + own.stages)

    def for_the_trail(self) -> dict[str, Json]:
        """Return the fields with which an event says what the gate decided, and why."""
        grounds = self.denials or self.reasons or [f"rule {rule.name}" for rule in self.matched]
        decided_by = list(grounds) or [f"category {self.facts.category}"]
        return {"gate": self.decision, "rules": decided_by, "policy_version": self.version.number}


def judge(version: Version, facts: CallFacts) -> Verdict:
    """Return what this version of the policy says of the call."""
    policy, verdict = version.policy, Verdict(version, facts)
    if is_another_teams(policy, facts.task, facts.tool.name):
        verdict.denials[OTHER_TEAM] = Reason.OTHER_TEAMS_TOOL(tool=facts.tool.name)
    for rule in policy.rules:
        _apply_rule(verdict, rule)
    # The category is a reason even if a rule asks for a review. Otherwise it would appear as a new
    # reason, which the approval does not cover, once that rule stops matching.
    if facts.category in CATEGORIES and not _is_allowed_by_rules(verdict):
        reason = coding_calls.why_not_allowed(verdict.matched, facts) or CATEGORIES[facts.category]
        verdict.reasons[f"category {facts.category}"] = reason
    verdict.reasons.update(_reasons_from_call(policy, facts))
    verdict.reasons.update(coding_calls.reasons(facts))
    verdict.reasons.update(_reasons_from_amount(policy, facts))
    for check in limits.checks_for(policy.limits, facts):
        _apply_limit(verdict, check)
    return verdict


def terms_of(reviews: list[Rule]) -> Terms:
    """Return every stage of these rules, in order, and their strictest options."""
    if not reviews:
        return Terms()
    stages = tuple(stage for rule in reviews if rule.stages for stage in rule.terms.stages)
    return Terms(
        stages or Terms().stages,
        max((rule.risk for rule in reviews), key=Risk.values.index),
        min(rule.timeout for rule in reviews),
        max(rule.undo_window for rule in reviews),
    )


def may_apply(rule: Rule, facts: CallFacts) -> bool:
    """Whether the rule matches the call, or cannot be evaluated for it."""
    try:
        return _rule_applies(rule, facts)
    except Undecidable:
        return True


def is_another_teams(policy: Policy, task: Task, tool: str) -> bool:
    """Whether the tool belongs to a team whose tools the task may not call."""
    teams = policy.all_teams
    return bool(teams) and not teams.may_use(teams.of_tool(tool), task.team, task.workflows)


def _is_allowed_by_rules(verdict: Verdict) -> bool:
    """Whether a rule allows the call. Each command of a shell line needs a rule that allows it."""
    has_rule = any(rule.then == "allow" for rule in verdict.matched)
    return has_rule and not coding_calls.commands_not_allowed(verdict.matched, verdict.facts)


def _apply_rule(verdict: Verdict, rule: Rule) -> None:
    try:
        if not _rule_applies(rule, verdict.facts):
            return
    except Undecidable as why:
        reason = Reason.RULE_UNDECIDABLE(rule=rule.name, why=why)
        verdict.reasons[f"unevaluated rule {rule.name}"] = reason
        if rule.then == "review":
            # It might have matched, so its stages apply.
            verdict.matched.append(rule)
        return
    verdict.matched.append(rule)
    ground = f"rule {rule.name}"
    if rule.then == "deny" and rule.reason:
        verdict.denials[ground] = Reason.RULE_DENIES_BECAUSE(rule=rule.name, reason=rule.reason)
    elif rule.then == "deny":
        verdict.denials[ground] = Reason.RULE_DENIES(rule=rule.name)
    elif rule.then == "review" and rule.reason:
        verdict.reasons[ground] = Reason.RULE_GIVES_REASON(rule=rule.name, reason=rule.reason)
    elif rule.then == "review" and (argument := rule.match.first_seen):
        paid_otherwise = "yes" if _was_paid_otherwise(verdict.facts, argument) else ""
        verdict.reasons[ground] = Reason.RULE_ASKS_FIRST_TIME(
            rule=rule.name, argument=argument, paid_otherwise=paid_otherwise
        )
    elif rule.then == "review":
        verdict.reasons[ground] = Reason.RULE_ASKS(rule=rule.name)


def _apply_limit(verdict: Verdict, check: LimitCheck) -> None:
    facts, limit = verdict.facts, check.limit
    verdict.limit_checks.append(check)
    # A limit that waits objects only if no wait would help.
    used = Decimal(0) if limit.over == "wait" else _used(check, facts)
    if not check.fits(used):
        is_countable = check.cost is not None and check.ceiling is not None
        wording = Reason.OVER_LIMIT if is_countable else Reason.NOT_COUNTABLE
        objections = verdict.reasons if limit.over == "review" else verdict.denials
        objections[check.ground] = wording(limit=limit.name, size=limits.describe_limit(limit))


def _used(check: LimitCheck, facts: CallFacts) -> Decimal:
    key = f"{check.limit.name} {check.marks} {check.currency}"
    if key not in facts.limit_sums:
        facts.limit_sums[key] = (
            check.used(facts.others, facts.as_of)
            if facts.as_of or facts.task.dry_run_of_id
            else check.used_now(facts.step.idempotency_key)
        )
    return facts.limit_sums[key]


def _reasons_from_call(policy: Policy, facts: CallFacts) -> Iterator[tuple[str, str]]:
    confidence, minimum = facts.step.confidence, policy.min_confidence
    if facts.tool.irreversible:
        yield "irreversible", Reason.IRREVERSIBLE()
    if why := facts.tool.sensitive:
        yield "sensitive", why if isinstance(why, str) else Reason.SENSITIVE()
    if facts.step.edits:
        yield "edited", Reason.EDITED()
    if facts.category != "read" and confidence is not None and confidence < minimum:
        reason = Reason.LOW_CONFIDENCE(confidence=f"{confidence:g}", minimum=f"{minimum:g}")
        yield "min_confidence", reason


def _reasons_from_amount(policy: Policy, facts: CallFacts) -> Iterator[tuple[str, str]]:
    ground, amount = "always_review_over", facts.amount
    if facts.amount_error:
        yield ground, Reason.AMOUNT_UNKNOWN(why=facts.amount_error)
    if amount is None:
        return
    if amount.amount < 0:
        yield ground, Reason.AMOUNT_NEGATIVE()
    elif (threshold := _threshold_for(amount, policy.always_review_over)) is None:
        yield ground, Reason.NO_THRESHOLD(currency=amount.currency)
    elif amount.amount > threshold.amount:
        yield ground, Reason.OVER_THRESHOLD(threshold=threshold)
    if reason := _why_unusual(policy, facts, amount):
        yield UNUSUAL_AMOUNT, reason


def _why_unusual(policy: Policy, facts: CallFacts, amount: Money) -> str | None:
    """Return a reason if the amount is far above all others of a tool with enough history."""
    thresholds = policy.breakers.of(Scope.TOOL, facts.tool.name)
    if (factor := thresholds.amount_factor) is None:
        return None
    task, tool, currency = facts.task, facts.tool.name, amount.currency
    besides = (facts.step.idempotency_key, task.dry_run_of_id, facts.as_of)
    largest = max(_largest_amount(tool, currency, task.team, *besides), default=None)
    if largest is None or amount.amount <= largest * Decimal(str(factor)):
        return None
    done = _with_amount_moved(facts.known, tool, currency)
    if done[: thresholds.amount_history].count() < thresholds.amount_history:
        return None
    return Reason.UNUSUAL_AMOUNT(
        amount=amount,
        factor=f"{factor:g}",
        tool=tool,
        largest=limits.format_quantity(largest, currency),
    )


@compiled
def _largest_amount(
    tool: str, currency: str, team: str, key: str, dry_run_of: UUID | None, as_of: datetime | None
) -> QuerySet[Use, Any]:
    known = other_uses(key, dry_run_of, as_of).filter(Visibility.of(team).condition())
    amounts = _with_amount_moved(known, tool, currency).values_list("amount", flat=True)
    return amounts.order_by("-amount")[:1]


def _with_amount_moved(uses: QuerySet[Use], tool: str, currency: str) -> QuerySet[Use]:
    done = uses.filter(outcome__in=[UseOutcome.HAPPENED, UseOutcome.UNDONE])
    return done.filter(tool=tool, currency=currency, amount__isnull=False)


def _rule_applies(rule: Rule, facts: CallFacts) -> bool:
    """Whether the rule matches the call. Raises Undecidable. The cheap conditions come first."""
    match = rule.match
    # A rule that restricts a workflow also covers its descendants. One that allows does not.
    workflows = [facts.task.workflow, *(facts.task.lineage if rule.then != "allow" else ())]
    return (
        matches(match.tool, facts.tool.name)
        and any(matches(match.workflow, workflow) for workflow in workflows)
        and (not match.category or facts.category in match.category)
        and _amount_meets(rule, facts, match.amount_over, over=True)
        and _amount_meets(rule, facts, match.amount_at_most, over=False)
        and (not match.command or coding_calls.has_command_of(rule, facts))
        and (not match.first_seen or _is_new(facts, match.first_seen))
        and (not match.when or match.when.holds(facts.variables))
    )


def _threshold_for(amount: Money, bounds: tuple[Money, ...]) -> Money | None:
    """Return the bound in the amount's currency, if any. Currencies are never converted."""
    same = (bound for bound in bounds if bound.currency == amount.currency)
    return None if amount.amount < 0 else next(same, None)


def _amount_meets(rule: Rule, facts: CallFacts, bounds: tuple[Money, ...], *, over: bool) -> bool:
    if not bounds:
        return True
    if facts.amount_error:
        raise Undecidable("the amount is unknown")
    if facts.amount is None:
        return False
    if bound := _threshold_for(facts.amount, bounds):
        return (facts.amount.amount > bound.amount) == over
    # The amounts cannot be compared. To be safe, the rule matches unless it would allow the call.
    return rule.then != "allow"


def _was_paid_otherwise(facts: CallFacts, path: str) -> bool:
    """Whether some other tool has moved money with this value, which is new to the call's own."""
    paid = facts.known.filter(outcome=UseOutcome.HAPPENED, amount__isnull=False)
    return bool(facts.amount) and paid.filter(marks__contains=facts.exact_mark(path)).exists()


def _is_new(facts: CallFacts, path: str) -> bool:
    """Whether no call of this tool with the same value of the argument has happened yet."""
    happened = facts.known.filter(tool=facts.tool.name, outcome=UseOutcome.HAPPENED)
    return not happened.filter(marks__contains=facts.exact_mark(path)).exists()
