"""What the policy says of a call. Admission then checks the switch, breakers and limits."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from django.db.models import Max

from agentops.guards import limits, rules
from agentops.guards.facts import Facts
from agentops.guards.limits import Demand
from agentops.guards.models import Fate, Scope
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.document import Policy, Rule
from agentops.guards.policy.versions import Version
from agentops.sdk.values import Json
from approvals.terms import Risk, Terms

CATEGORIES = {
    "external_action": "It acts on an outside system.",
    "data_write": "It changes stored data.",
    "user_output": "It sends something to a person.",
}
OUTLIER = "amount_factor"


@dataclass
class Verdict:
    """Reasons and denials are sentences by their grounds. With neither, the call may run.

    An approval covers grounds, because the figures in a sentence may change while it waits.
    """

    version: Version
    facts: Facts
    reasons: dict[str, str] = field(default_factory=dict)
    denials: dict[str, str] = field(default_factory=dict)
    matched: list[Rule] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)

    @property
    def decision(self) -> str:
        return "deny" if self.denials else "review" if self.reasons else "allow"

    @property
    def terms(self) -> Terms:
        if not (reviews := [rule for rule in self.matched if rule.then == "review"]):
            return Terms()
        stages = tuple(stage for rule in reviews if rule.stages for stage in rule.terms.stages)
        return Terms(
            stages or Terms().stages,
            max((rule.risk for rule in reviews), key=Risk.values.index),
            min(rule.timeout for rule in reviews),
            max(rule.undo_window for rule in reviews),
        )

    def for_the_trail(self) -> dict[str, Json]:
        grounds = self.denials or self.reasons or [f"rule {rule.name}" for rule in self.matched]
        decided_by = list(grounds) or [f"category {self.facts.category}"]
        return {"gate": self.decision, "rules": decided_by, "policy_version": self.version.number}


def judge(version: Version, facts: Facts) -> Verdict:
    policy, verdict = version.policy, Verdict(version, facts)
    for rule in policy.rules:
        _try_rule(verdict, rule)
    # Beside a review rule too, so that it is no new reason once that rule stops matching.
    if facts.category in CATEGORIES and all(rule.then != "allow" for rule in verdict.matched):
        verdict.reasons[f"category {facts.category}"] = CATEGORIES[facts.category]
    verdict.reasons.update(_about_the_call(policy, facts))
    verdict.reasons.update(_about_the_amount(policy, facts))
    for demand in limits.demands(policy.limits, facts):
        _try_limit(verdict, demand)
    return verdict


def _try_rule(verdict: Verdict, rule: Rule) -> None:
    try:
        if not rules.applies(rule, verdict.facts):
            return
    except Undecidable as why:
        text = f'The rule "{rule.name}" could not be evaluated: {why}.'
        verdict.reasons[f"unevaluated rule {rule.name}"] = text
        # It might have matched, so its stages stand.
        verdict.matched += [rule] * (rule.then == "review")
        return
    verdict.matched.append(rule)
    if rule.then == "deny":
        verdict.denials[f"rule {rule.name}"] = f'The rule "{rule.name}" denies it.'
    elif rule.then == "review":
        novelty = f": {path} is new" if (path := rule.match.first_seen) else ""
        verdict.reasons[f"rule {rule.name}"] = f'The rule "{rule.name}" asks for a review{novelty}.'


def _try_limit(verdict: Verdict, demand: Demand) -> None:
    facts, over = verdict.facts, demand.limit.over
    verdict.demands.append(demand)
    # One that waits is objected to only if no wait would help.
    used = Decimal(0) if over == "wait" else demand.used(facts.others, facts.as_of)
    if not demand.fits(used):
        is_counted = demand.cost is not None and demand.ceiling is not None
        how = "would pass" if is_counted else "cannot be counted against"
        text = f'It {how} the limit "{demand.limit.name}" of {limits.described(demand.limit)}.'
        (verdict.reasons if over == "review" else verdict.denials)[demand.ground] = text


def _about_the_call(policy: Policy, facts: Facts) -> Iterator[tuple[str, str]]:
    step, least = facts.step, policy.min_confidence
    if facts.tool.irreversible:
        yield "irreversible", "It cannot be undone."
    if why := facts.tool.sensitive:
        yield "sensitive", why if isinstance(why, str) else "The tool is marked sensitive."
    if step.edits:
        yield "edited", "A reviewer has edited it."
    if facts.category != "read" and step.confidence is not None and step.confidence < least:
        yield "min_confidence", f"The agent's confidence, {step.confidence:g}, is under {least:g}."


def _about_the_amount(policy: Policy, facts: Facts) -> Iterator[tuple[str, str]]:
    ground, amount = "always_review_over", facts.amount
    if facts.amount_error:
        yield ground, f"Its amount is unknown ({facts.amount_error})."
    if amount is None:
        return
    if amount.amount < 0:
        yield ground, "The amount is negative."
    elif (bound := rules.bound_for(amount, policy.always_review_over)) is None:
        yield ground, f"No review threshold is set for {amount.currency}."
    elif amount.amount > bound.amount:
        yield ground, f"The amount is over {bound}."

    usual = policy.breakers.of(Scope.TOOL, facts.tool.name)
    if usual.amount_factor is None:
        return
    done = facts.others.filter(tool=facts.tool.name, fate__in=[Fate.HAPPENED, Fate.UNDONE])
    done = done.filter(currency=amount.currency, amount__isnull=False)
    largest = done.aggregate(largest=Max("amount"))["largest"]
    is_outlier = largest is not None and amount.amount > largest * Decimal(str(usual.amount_factor))
    if is_outlier and done[: usual.amount_history].count() >= usual.amount_history:
        record = (
            f"the largest of {facts.tool.name} so far, {limits.shown(largest, amount.currency)}"
        )
        yield OUTLIER, f"{amount} is over {usual.amount_factor:g} times {record}."
