"""Whether a rule matches a call."""

from agentops.guards.facts import Facts
from agentops.guards.models import Fate
from agentops.guards.policy.conditions import Undecidable
from agentops.guards.policy.document import Rule
from agentops.guards.policy.spelling import matches
from agentops.sdk.money import Money


def applies(rule: Rule, facts: Facts) -> bool:
    """Raises Undecidable. The cheap conditions come first."""
    match = rule.match
    # A workflow does not get round a rule by spawning another, nor pass its leave on.
    workflows = [facts.task.workflow, *(facts.task.lineage if rule.then != "allow" else ())]
    return (
        matches(match.tool, facts.tool.name)
        and any(matches(match.workflow, workflow) for workflow in workflows)
        and (not match.category or facts.category in match.category)
        and _amount_meets(rule, facts, match.amount_over, over=True)
        and _amount_meets(rule, facts, match.amount_at_most, over=False)
        and (not match.first_seen or _is_new(facts, match.first_seen))
        and (not match.when or match.when.holds(facts.variables))
    )


def bound_for(amount: Money, bounds: tuple[Money, ...]) -> Money | None:
    """None if there is nothing to compare it with. Currencies are never converted."""
    same = (bound for bound in bounds if bound.currency == amount.currency)
    return None if amount.amount < 0 else next(same, None)


def _amount_meets(rule: Rule, facts: Facts, bounds: tuple[Money, ...], *, over: bool) -> bool:
    if not bounds:
        return True
    if facts.amount_error:
        raise Undecidable("the amount is unknown")
    if facts.amount is None:
        return False
    if bound := bound_for(facts.amount, bounds):
        return (facts.amount.amount > bound.amount) == over
    return rule.then != "allow"


def _is_new(facts: Facts, path: str) -> bool:
    standing = facts.others.filter(tool=facts.tool.name, fate=Fate.HAPPENED)
    return not standing.filter(marks__contains=facts.exact_mark(path)).exists()
