"""What a reviewer should know of a call beyond the call itself."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q

from agentops.guards import limits
from agentops.guards.facts import MAX_ARGUMENTS_MARKED, CallFacts
from agentops.guards.models import Use, UseOutcome
from agentops.guards.policy import versions
from agentops.sdk import registry
from agentops.tasks.models import Step, Task
from approvals.models import Approval, Status
from audit.now import Now

LATELY = timedelta(days=7)
MAX_SHOWN = 3


@dataclass(frozen=True)
class LimitUse:
    name: str
    allows: str
    before: str
    after: str
    fits: bool


def of_call(task: Task, step: Step, approval: Approval) -> dict[str, object]:
    if (tool := registry.find_tool(task.workflow, approval.tool)) is None:
        return {}
    # The worker may not have taken an edit over yet.
    step.input = approval.args
    facts = CallFacts(task, step, tool)
    refused = Approval.objects.filter(
        status__in=[Status.REJECTED, Status.SENT_BACK], created_at__gt=Now() - LATELY
    )
    refused = refused.filter(tool=tool.name, summary=approval.summary).order_by("-created_at")
    return {
        "limit_uses": _limit_uses(facts),
        "similar": _similar(facts),
        "refused_before": refused[:MAX_SHOWN],
    }


def _limit_uses(facts: CallFacts) -> list[LimitUse]:
    found = []
    for demand in limits.checks_for(versions.current().policy.limits, facts):
        if demand.limit.per and demand.cost is not None:
            used = demand.used(facts.others)
            before, after = map(demand.shown, (used, limits.EXACT.add(used, demand.cost)))
            allows = limits.describe_limit(demand.limit)
            found.append(LimitUse(demand.limit.name, allows, before, after, demand.fits(used)))
    return found


def _similar(facts: CallFacts) -> list[Use]:
    """The same arguments, or the same amount with some other argument in common."""
    names = [name for name in facts.step.input if "." not in name][:MAX_ARGUMENTS_MARKED]
    marks = {name: Q(marks__contains=facts.loose_mark(f"args.{name}")) for name in names}
    is_like = Q(*marks.values())
    if facts.amount:
        shared = Q(*(q for name, q in marks.items() if name != facts.tool.amount), _connector=Q.OR)
        is_like |= Q(shared, amount=facts.amount.amount, currency=facts.amount.currency)
    recent = facts.others.filter(tool=facts.tool.name, at__gt=Now() - LATELY)
    standing = recent.filter(is_like, outcome__in=[UseOutcome.OPEN, UseOutcome.HAPPENED])
    return list(standing.order_by("-at")[:MAX_SHOWN])
