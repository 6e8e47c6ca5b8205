"""What a request's page says beside the request itself: warnings, limits and earlier calls.

These change while the request stays the same, so `as_shown` keeps them with each decision.
Their sentences are therefore messages, which read as English whichever language the page has.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from django.db.models import Q, QuerySet
from django.utils import translation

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
from agentops.tasks.plain_words import with_plain_english
from agentops.web import batch_exceptions, call_warnings
from agentops.web.batch_exceptions import FlaggedLines
from agentops.web.call_warnings import CallWarning, EarlierCall
from approvals import kinds
from approvals.models import Approval
from approvals.wording import line_count
from audit.messages import Wording
from audit.visibility import EVERYTHING, Visibility


class Circumstance(Wording):
    """The wording of a limit's size, and of the notices that a decision keeps."""

    LIMIT_ALLOWS = "{size}"
    LIMIT_IS_FULLEST_AT = "{size}. The fullest is that of line {line}"
    LIMIT_IS_OVER_FOR_SOME = "{size}. The fullest is that of line {line}, and {count} would be over"

    HAD_BEEN_TRIED = "This call had been tried before."
    WAS_STILL_RUNNING = "Attempt {number} was still running."

    # A release of the kill switch.
    SENT_BEFORE_RELEASE = "Already sent: {calls}."
    REPEATED_AFTER_RELEASE = "To be sent again after the release: {calls}."
    SENT_AFTER_RELEASE = "Ready to be sent after the release: {calls}."
    LINES_AFTER_RELEASE = "Also to be sent, of the batch {title}: {lines}."
    CALLS_WITHOUT_AMOUNTS = "{call_count}"
    CALLS_WITH_AMOUNTS = "{call_count}, {amounts}"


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
        texts += [Circumstance.HAD_BEEN_TRIED()] if self.was_tried_before else []
        texts += [Circumstance.WAS_STILL_RUNNING(number=n) for n, _ in self.attempts_still_running]
        return [*texts, *(_notices_of_release(self.release) if self.release else ())]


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
    # Warnings and earlier calls quote the summaries and the states of calls.
    with translation.override(None):
        return _of_step(approval)


def of_batch(batch: Batch, total: TotalVerdict, flagged: list[FlaggedLines]) -> Circumstances:
    """Return the circumstances of a batch with this total and these exceptions."""
    by_limit = defaultdict(list)
    for effect in total.effects:
        by_limit[effect.check.limit.name, effect.check.currency].append(effect)
    return Circumstances(
        warnings=call_warnings.for_batch(batch, flagged),
        limit_uses=[_fullest_use(batch, total.policy, effects) for effects in by_limit.values()],
    )


def _of_step(approval: Approval) -> Circumstances:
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


def _notices_of_release(release: ReleasePreview) -> Iterator[str]:
    for wording, calls in (
        (Circumstance.SENT_BEFORE_RELEASE, release.calls.may_have_happened),
        (Circumstance.REPEATED_AFTER_RELEASE, release.calls.to_be_repeated),
        (Circumstance.SENT_AFTER_RELEASE, release.calls.to_be_sent),
    ):
        amounts = ", ".join(call_states.sum_by_currency(calls))
        total = Circumstance.CALLS_WITH_AMOUNTS if amounts else Circumstance.CALLS_WITHOUT_AMOUNTS
        yield wording(calls=total(call_count=f"{len(calls):,}", amounts=amounts))
    for batch, tally in release.next_lines:
        yield Circumstance.LINES_AFTER_RELEASE(title=batch.title, lines=line_count(tally.count))


def _fullest_use(batch: Batch, policy: Policy, effects: list[LimitEffect]) -> LimitUse:
    """Return a batch's effect on one limit, under the key that it would fill most."""
    fullest = max(effects, key=lambda effect: limits.EXACT.add(effect.used, effect.cost))
    check, key = fullest.check, fullest.key
    known, used = _known_to(batch.task.team), fullest.used
    if not known.is_all:
        used = limits.used_by_key(check.limit, check.currency, known).get(key, Decimal(0))
    size, over = limits.describe_limit(check.limit), sum(not effect.fits for effect in effects)
    if over > 1:
        allows = Circumstance.LIMIT_IS_OVER_FOR_SOME(
            size=size, line=fullest.line, count=f"{over:,}"
        )
    elif len(effects) > 1:
        allows = Circumstance.LIMIT_IS_FULLEST_AT(size=size, line=fullest.line)
    else:
        allows = Circumstance.LIMIT_ALLOWS(size=size)
    known_uses = Use.objects.filter(known.condition())
    return LimitUse(
        name=check.limit.name,
        allows=with_plain_english(allows),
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
        allows = Circumstance.LIMIT_ALLOWS(size=limits.describe_limit(check.limit))
        uses.append(
            LimitUse(
                name=check.limit.name,
                allows=with_plain_english(allows),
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
