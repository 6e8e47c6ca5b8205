"""What a request's page says beside the request itself: warnings, limits and earlier calls.

These change while the request stays the same, so `as_shown` keeps them with each decision.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from django.db.models import Q, QuerySet

from agentops.accounts import teams
from agentops.guards import batch_totals, limits
from agentops.guards.batch_totals import LimitEffect, TotalVerdict
from agentops.guards.call_facts import CallFacts
from agentops.guards.limits import LimitCheck
from agentops.guards.models import Use
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Policy
from agentops.sdk import registry
from agentops.sdk.name_patterns import as_regex
from agentops.tasks import call_descriptions, call_states, consequences, selectors
from agentops.tasks.call_states import CallDescription
from agentops.tasks.consequences import ReleasePreview
from agentops.tasks.models import Batch
from agentops.tasks.plain_words import plain_limit
from agentops.web import batch_exceptions, call_warnings
from agentops.web.batch_exceptions import FlaggedLines
from agentops.web.call_warnings import CallWarning, EarlierCall
from approvals import kinds
from approvals.models import Approval
from audit.visibility import EVERYTHING, Visibility


@dataclass(frozen=True)
class LimitUse:
    """How much of a limit is used without this call and with it, as the page words it."""

    name: str
    allows: str
    before: str
    after: str
    fits: bool
    # Whether the figures include an amount that the trail must not have.
    has_secret_amounts: bool
    # Whether other teams have used some of it. `fits` counts that, and the figures leave it out.
    is_shared: bool


@dataclass(frozen=True)
class Circumstances:
    """The circumstances of one request."""

    call: CallDescription | None = None
    warnings: list[CallWarning] = field(default_factory=list)
    # None if the call names no payee.
    earlier_calls: list[EarlierCall] | None = None
    limit_uses: list[LimitUse] = field(default_factory=list)
    # For a fallback: the call that it replaces, and why.
    stands_in_for: str = ""
    was_tried_before: bool = False
    # The number and the worker of each attempt that was given up, and has not ended.
    attempts_still_running: list[tuple[int, str]] = field(default_factory=list)
    release: ReleasePreview | None = None

    @property
    def notices(self) -> list[str]:
        """What the page says of all that is neither a warning nor a table, in short."""
        texts = [self.stands_in_for] if self.stands_in_for else []
        texts += ["This call had been tried before."] if self.was_tried_before else []
        texts += [f"Attempt {n} was still running." for n, _ in self.attempts_still_running]
        if self.release:
            calls = self.release.calls
            for label, group in (
                ("Already sent", calls.may_have_happened),
                ("To be sent again after the release", calls.to_be_repeated),
                ("Ready to be sent after the release", calls.to_be_sent),
            ):
                amounts = call_states.sum_by_currency(group)
                texts.append(f"{label}: {', '.join([f'{len(group):,}', *amounts])}.")
            for batch, tally in self.release.next_lines:
                texts.append(f"Also to be sent, of the batch {batch.title}: {tally.lines}.")
        return texts


def of_request(approval: Approval) -> Circumstances:
    """Return the request's circumstances as they are now."""
    if not approval.task:
        is_release = approval.is_pending and approval.tool == kinds.KILL_SWITCH_RELEASE
        # Every team can read the decision on a release, so it must keep no team's figures.
        is_kept = is_release and not teams.current()
        return Circumstances(release=consequences.preview_release(EVERYTHING) if is_kept else None)
    if approval.is_batch:
        batch = Batch.objects.get(pk=approval.pk)
        total = batch_totals.judge(versions.current().policy, batch, batch.lines.all())
        return of_batch(batch, total, batch_exceptions.by_flag(batch))
    facts, position = call_warnings.facts_for(approval), approval.step_subject.step
    call = call_descriptions.of_requests([approval]).get(approval.pk)
    running = selectors.abandoned_but_running().filter(
        step__task=approval.task, step__position=position
    )
    return Circumstances(
        call=call,
        warnings=call_warnings.for_request(approval, facts),
        earlier_calls=call_warnings.earlier_calls_to_payee(facts) if facts else None,
        limit_uses=_limit_uses(facts) if facts else [],
        stands_in_for=call.stands_in_for if call and call.step == position else "",
        was_tried_before=bool(facts and facts.step.tries),
        attempts_still_running=list(running.values_list("number", "worker")),
    )


def of_batch(batch: Batch, total: TotalVerdict, flagged: list[FlaggedLines]) -> Circumstances:
    """Return the circumstances of a batch with this total and these exceptions."""
    by_limit = defaultdict(list)
    for effect in total.effects:
        by_limit[effect.check.limit.name, effect.check.currency].append(effect)
    return Circumstances(
        warnings=call_warnings.for_batch(batch, flagged),
        limit_uses=[_fullest_use(batch, total.policy, effects) for effects in by_limit.values()],
    )


def _fullest_use(batch: Batch, policy: Policy, effects: list[LimitEffect]) -> LimitUse:
    """Return a batch's effect on one limit, under the key that it would fill most."""
    fullest = max(effects, key=lambda effect: limits.EXACT.add(effect.used, effect.cost))
    check, key = fullest.check, fullest.key
    known, used = _known_to(batch.task.team), fullest.used
    if not known.is_all:
        used = limits.used_by_key(check.limit, check.currency, known).get(key, Decimal(0))
    allows = plain_limit(limits.describe_limit(check.limit))
    if len(effects) > 1:
        over = sum(not effect.fits for effect in effects)
        allows += f". The fullest is that of line {fullest.line}"
        allows += f", and {over:,} would be over" if over > 1 else ""
    known_uses = Use.objects.filter(known.condition())
    return LimitUse(
        name=check.limit.name,
        allows=allows,
        before=check.shown(used),
        after=check.shown(limits.EXACT.add(used, fullest.cost)),
        fits=fullest.fits,
        has_secret_amounts=_has_secret_amounts(check, policy, known_uses),
        is_shared=used != fullest.used,
    )


def _limit_uses(facts: CallFacts) -> list[LimitUse]:
    uses, policy = [], versions.current().policy
    known, own_key = _known_to(facts.task.team), facts.step.idempotency_key
    known_uses = facts.others.filter(known.condition())
    for check in limits.checks_for(policy.limits, facts):
        if not check.limit.per or check.cost is None:
            continue
        use = check.used_by_teams(known, own_key)
        uses.append(
            LimitUse(
                name=check.limit.name,
                allows=plain_limit(limits.describe_limit(check.limit)),
                before=check.shown(use.used),
                after=check.shown(limits.EXACT.add(use.used, check.cost)),
                fits=check.fits(check.used_now(own_key) if use.is_shared else use.used),
                has_secret_amounts=_has_secret_amounts(check, policy, known_uses),
                is_shared=use.is_shared,
            )
        )
    return uses


def _known_to(team: str) -> Visibility:
    """Return whose uses a request of this team may quote. Without teams, everyone sees them all."""
    return Visibility.of(team) if teams.current() else EVERYTHING


def _has_secret_amounts(check: LimitCheck, policy: Policy, uses: QuerySet[Use]) -> bool:
    secret = uses.filter(_has_a_secret_amount(policy), amount__gt=0)
    return bool(check.currency) and check.counted(secret).exists()


def _has_a_secret_amount(policy: Policy) -> Q:
    """Return the condition for the uses of tools whose amount may come from a redacted argument."""
    names = [
        tool.name
        for tool in registry.tools.values()
        # The parts of a `Money` are masked by their own names too.
        if tool.redact and (callable(tool.amount) or {tool.amount, "amount"} & tool.redacted_names)
    ]
    declared = tuple(name for name, each in policy.tools.items() if each.amount and each.redact)
    pattern = as_regex(declared)
    return Q(tool__in=[*names, *declared]) | (Q(tool__regex=pattern) if pattern else Q())
