"""Puts the lines of a batch into tranches, and keeps the batch's one request up to date.

A line's terms are those of its own rules, and of the rules that the batch's total meets. Lines
with the same terms and the same votes share a tranche. A line goes back to a tranche without votes
if it has changed, has a new reason for review, needs more votes, or would now pass a limit.
"""

import hashlib
from dataclasses import replace

from django.conf import settings
from django.db.models import Q

from agentops.engine import approvals, steps
from agentops.engine.batches import events
from agentops.guards import batch_totals
from agentops.guards.batch_totals import TotalVerdict
from agentops.guards.gate import UNUSUAL_AMOUNT, Verdict
from agentops.guards.policy.versions import Version
from agentops.sdk import registry
from agentops.sdk.values import digest
from agentops.tasks import audit_events, batch_progress, choosers
from agentops.tasks.models import IS_KEPT, NOT_STARTED, Batch, Line, LineStatus, Step
from approvals import requests, tranches
from approvals.kinds import Kind
from approvals.models import Approval, Status, Tranche
from approvals.reasons import Reason
from approvals.requests import Draft
from approvals.subjects import StepSubject
from approvals.terms import Terms
from audit.actors import SYSTEM
from audit.redact import MASK


def ask(batch: Batch, step: Step, version: Version) -> None:
    """Put the judged lines to people, if any of them needs that. The batch's task is locked."""
    is_new = step.approval_id is None
    batch.policy_version = version.number
    batch.save(update_fields=["policy_version"])
    if is_new and not batch.lines.filter(IS_KEPT).exists():
        return
    approval = _new_request(batch) if is_new else requests.lock(batch.pk)
    total = batch_totals.judge(version.policy, batch, batch.lines.all())
    _take_out_uncovered(batch, approval, total)
    has_moved = _arrange(batch, approval, total, is_after_drop=False)
    for tranche in tranches.pending(approval):
        if not tranche.voters and tranche.passed_limits != total.passed_limits:
            tranche.passed_limits, has_moved = total.passed_limits, True
            tranche.save()
    settle_tranches(batch, approval)
    if has_moved and tranches.pending(approval):
        tranches.ask(approval, draft_for(batch, step, total), is_new=is_new)
        step.approval = approval
        steps.save(step)
    if settings.AGENTOPS_AUTO_APPROVE and not total.denials:
        _approve_automatically(batch, approval)
    tranches.update_request(approval, Status.WITHDRAWN, SYSTEM)


def after_drop(batch: Batch, approval: Approval, total: TotalVerdict) -> None:
    """End the stages, and the leave to pass a limit, that only the larger total had called for."""
    _arrange(batch, approval, total, is_after_drop=True)
    for tranche in tranches.pending(approval):
        tranche.passed_limits = {
            ground: sorted({*keys} & {*total.passed_limits.get(ground, ())})
            for ground, keys in tranche.passed_limits.items()
        }
        tranche.save()
    settle_tranches(batch, approval)


def settle_tranches(batch: Batch, approval: Approval) -> None:
    """Mark the lines of approved tranches as approved, and withdraw the tranches without lines."""
    approved = approval.tranches.filter(status=Status.APPROVED)
    waiting = batch.lines.filter(status=LineStatus.PENDING)
    waiting.filter(tranche__in=approved).update(status=LineStatus.APPROVED)
    in_use = batch.lines.exclude(tranche=None).filter(Q(task__isnull=False) | IS_KEPT)
    approved.exclude(pk__in=in_use.values("tranche")).update(status=Status.WITHDRAWN)
    pending = approval.tranches.filter(status=Status.PENDING)
    pending.exclude(pk__in=waiting.exclude(tranche=None).values("tranche")).update(
        status=Status.WITHDRAWN
    )


def has_changed(line: Line, verdict: Verdict) -> bool:
    """Whether the call that was judged is not the one that the line has."""
    facts = verdict.facts
    return digest(facts.step.input) != digest(line.args) or facts.amount != line.money


def grounds_covered(line: Line, verdict: Verdict) -> set[str]:
    """Return the grounds that the line's voters were told of, for the line or for the total."""
    passed = line.tranche.passed_limits if line.tranche else {}
    checks = verdict.limit_checks
    return {
        *line.grounds,
        *(c.ground for c in checks if batch_totals.key_of(c) in passed.get(c.ground, ())),
    }


def new_grounds(line: Line, verdict: Verdict) -> set[str]:
    """Return the grounds of the verdict that the line's voters were not told of."""
    # The batch's own earlier lines may have made the history beside which this one looks unusual.
    return verdict.reasons.keys() - grounds_covered(line, verdict) - {UNUSUAL_AMOUNT}


def draft_for(batch: Batch, step: Step, total: TotalVerdict) -> Draft:
    """Write the batch's request. Its digest covers each line that is kept, and their totals."""
    kept, task = batch.lines.filter(IS_KEPT), batch.task
    tally = batch_progress.tally(kept)
    digests = (f"{n} {each}" for n, each in kept.order_by("number").values_list("number", "digest"))
    args = {"title": batch.title, "lines": tally.count, "totals": tally.amounts}
    args["lines_digest"] = hashlib.sha256("\n".join(digests).encode()).hexdigest()
    draft = approvals.draft_for_step(task, step, [*total.reasons, Reason.LINE_OF_A_BATCH()])
    assert isinstance(draft.subject, StepSubject)
    shown = replace(tally, amounts=[]) if batch.has_secret_amounts else tally
    in_trail = {"summary": f"{batch.title}: {shown}", "input": args | {"totals": shown.amounts}}
    in_trail |= {"amount": MASK} if batch.has_secret_amounts else {}
    tool = registry.find_tool(task.workflow, batch.tool)
    return replace(
        draft,
        summary=f"{batch.title}: {tally}",
        subject=replace(draft.subject, args=args, policy_version=batch.policy_version),
        makers=[*draft.makers, *(choosers.makers_of_next_call(task, tool) if tool else ())],
        context=draft.context | audit_events.redacted(task, in_trail),
    )


def _new_request(batch: Batch) -> Approval:
    """Return the unsaved request. The database checks its tranches' keys only at the commit."""
    task, retention = batch.task, events.retention_of(batch)
    fields = {"task": task.pk, "team": task.team, "tool": batch.tool, "retention": retention}
    return Approval(pk=batch.pk, kind=Kind.BATCH, makers=[], **fields)


def _take_out_uncovered(batch: Batch, approval: Approval, total: TotalVerdict) -> None:
    """Take the lines out of their tranches whose votes were given for a total that was allowed."""
    for tranche in approval.tranches.filter(status__in=[Status.PENDING, Status.APPROVED]):
        lines = batch.lines.filter(status__in=NOT_STARTED, tranche=tranche)
        is_void = tranche.is_automatic and not settings.AGENTOPS_AUTO_APPROVE
        if not (is_void or (total.denials and tranche.status == Status.APPROVED)):
            if not (tranche.voters or tranche.is_automatic):
                continue
            lines = lines.filter(total.lines_passing(tranche.passed_limits))
        lines.update(status=LineStatus.PENDING, tranche=None)


def _arrange(batch: Batch, approval: Approval, total: TotalVerdict, *, is_after_drop: bool) -> bool:
    """Move each line that has not started to a tranche with its terms. Says whether any moved."""
    unsent = batch.lines.filter(status__in=[LineStatus.PENDING] if is_after_drop else NOT_STARTED)
    by_id, has_moved = approval.tranches.in_bulk(), False
    targets: dict[tuple[Tranche | None, Terms], Tranche] = {}
    for kind in list(unsent.values("tranche", "rules", "total_rules", "currency").distinct()):
        tranche = by_id.get(kind["tranche"])
        terms = total.terms_for(kind["rules"], kind["total_rules"], kind["currency"])
        if (tranche, terms) not in targets:
            targets[tranche, terms] = (
                tranches.after_drop(tranche, terms)
                if tranche and is_after_drop
                else tranches.with_terms(approval, tranche, terms)
            )
        if (target := targets[tranche, terms]) != tranche:
            unsent.filter(**kind).update(status=LineStatus.PENDING, tranche=target)
            has_moved = True
    return has_moved


def _approve_automatically(batch: Batch, approval: Approval) -> None:
    for tranche in tranches.pending(approval):
        tranche.is_automatic = True
        tranches.approve(tranche)
    settle_tranches(batch, approval)
