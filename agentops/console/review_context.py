"""What a reviewer should know beyond the call itself: its limits, and recent calls like it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Q

from agentops.guards import limits
from agentops.guards.call_facts import MAX_ARGUMENTS_MARKED, CallFacts
from agentops.guards.models import Use, UseOutcome
from agentops.guards.policy import versions
from agentops.sdk.tools import Tool
from agentops.tasks.models import Step, Task
from approvals.models import Approval, Status
from audit.now import Now

RECENT = timedelta(days=7)
MAX_CALLS_SHOWN = 3


@dataclass(frozen=True)
class LimitUse:
    """How much of a limit is used without this call and with it, as the page words it."""

    name: str
    allows: str
    before: str
    after: str
    fits: bool


@dataclass(frozen=True)
class ReviewContext:
    limit_uses: list[LimitUse]
    similar_calls: list[Use]
    # Requests for the same call that were rejected or sent back.
    earlier_rejections: list[Approval]


def for_call(task: Task, step: Step, tool: Tool[..., Any], approval: Approval) -> ReviewContext:
    """Return what to show beside a call that waits for its approval."""
    # A reviewer may have edited the arguments, and the worker may not have copied them yet.
    step.input = approval.args
    facts = CallFacts(task, step, tool)
    rejections = Approval.objects.filter(
        status__in=[Status.REJECTED, Status.SENT_BACK],
        created_at__gt=Now() - RECENT,
        tool=tool.name,
        summary=approval.summary,
    )
    return ReviewContext(
        limit_uses=_limit_uses(facts),
        similar_calls=_similar_calls(facts),
        earlier_rejections=list(rejections.order_by("-created_at")[:MAX_CALLS_SHOWN]),
    )


def _limit_uses(facts: CallFacts) -> list[LimitUse]:
    uses = []
    for check in limits.checks_for(versions.current().policy.limits, facts):
        if not check.limit.per or check.cost is None:
            continue
        used = check.used(facts.others)
        uses.append(
            LimitUse(
                name=check.limit.name,
                allows=limits.describe_limit(check.limit),
                before=check.shown(used),
                after=check.shown(limits.EXACT.add(used, check.cost)),
                fits=check.fits(used),
            )
        )
    return uses


def _similar_calls(facts: CallFacts) -> list[Use]:
    """Return recent calls with the same arguments, or the same amount and one other in common."""
    names = [name for name in facts.step.input if "." not in name][:MAX_ARGUMENTS_MARKED]
    same_argument = {name: Q(marks__contains=facts.loose_mark(f"args.{name}")) for name in names}
    is_similar = Q(*same_argument.values())
    if facts.amount:
        shares_another = Q()
        for name, condition in same_argument.items():
            if name != facts.tool.amount:
                shares_another |= condition
        is_similar |= Q(shares_another, amount=facts.amount.amount, currency=facts.amount.currency)
    calls = facts.others.filter(
        is_similar,
        tool=facts.tool.name,
        at__gt=Now() - RECENT,
        outcome__in=[UseOutcome.OPEN, UseOutcome.HAPPENED],
    )
    return list(calls.order_by("-at")[:MAX_CALLS_SHOWN])
