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
from agentops.tasks.batch_progress import Tally
from agentops.tasks.models import IS_KEPT, NOT_STARTED, Batch, Line, LineStatus, Step
from approvals import requests, tranches
from approvals.kinds import Kind
from approvals.models import Approval, Status, Tranche
from approvals.reasons import Reason
from approvals.requests import Draft
from approvals.subjects import StepSubject
from approvals.terms import Terms
from approvals.wording import BatchText, line_count
from audit.actors import SYSTEM
from audit.messages import sentence_fields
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
    _void_outdated_votes(batch, approval, total)
    has_moved = _arrange(batch, approval, total, keeps_votes=False)
    for tranche in tranches.pending(approval):
        if not tranche.voters and tranche.passed_limits != total.passed_limits:
            tranche.passed_limits, has_moved = total.passed_limits, True
            tranche.save()
    _settle_tranches(batch, approval)
    if has_moved and tranches.pending(approval):
        tranches.ask(approval, _draft(batch, step, total), is_new=is_new)
        step.approval = approval
        steps.save(step)
    else:
        _renew_if_lines_left(batch, approval, total)
    if settings.AGENTOPS_AUTO_APPROVE and not total.denials:
        _approve_automatically(batch, approval)
    tranches.update_request(approval, Status.WITHDRAWN, SYSTEM)


def after_decision(batch: Batch, approval: Approval, total: TotalVerdict) -> None:
    """Follow a decision or an expiry through. `total` is that of the lines that it has left.

    A smaller total may call for fewer stages. No vote is cleared that still fits the terms.
    """
    _arrange(batch, approval, total, keeps_votes=True)
    _settle_tranches(batch, approval)
    _renew_if_lines_left(batch, approval, total)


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


def _draft(batch: Batch, step: Step, total: TotalVerdict) -> Draft:
    """Write the batch's request. Its digest covers each line that is kept, and their totals."""
    kept, task = batch.lines.filter(IS_KEPT), batch.task
    tally = batch_progress.tally(kept)
    digests = (f"{n} {each}" for n, each in kept.order_by("number").values_list("number", "digest"))
    args = {"title": batch.title, "lines": tally.count, "totals": tally.amounts}
    args["lines_digest"] = hashlib.sha256("\n".join(digests).encode()).hexdigest()
    draft = approvals.draft_for_step(task, step, [*total.reasons, Reason.LINE_OF_A_BATCH()])
    assert isinstance(draft.subject, StepSubject)
    shown = replace(tally, amounts=[]) if batch.has_secret_amounts else tally
    summary = _summary(batch, shown)
    body = {"summary": summary, "input": args | {"totals": shown.amounts}}
    body |= {"amount": MASK} if batch.has_secret_amounts else {}
    in_trail = audit_events.redacted(task, body)
    if in_trail.get("summary") == summary:
        in_trail |= sentence_fields("summary", summary)
    tool = registry.find_tool(task.workflow, batch.tool)
    return replace(
        draft,
        summary=_summary(batch, tally),
        subject=replace(draft.subject, args=args, policy_version=batch.policy_version),
        makers=[*draft.makers, *(choosers.makers_of_next_call(task, tool) if tool else ())],
        context=draft.context | in_trail,
    )


def _summary(batch: Batch, tally: Tally) -> str:
    wording = BatchText.BATCH_WITH_TOTALS if tally.amounts else BatchText.BATCH_OF_LINES
    return wording(
        title=batch.title, lines=line_count(tally.count), totals=", ".join(tally.amounts)
    )


def _new_request(batch: Batch) -> Approval:
    """Return the unsaved request. The database checks its tranches' keys only at the commit."""
    task, retention = batch.task, events.retention_of(batch)
    fields = {"task": task.pk, "team": task.team, "tool": batch.tool, "retention": retention}
    return Approval(pk=batch.pk, kind=Kind.BATCH, makers=[], **fields)


def _renew_if_lines_left(batch: Batch, approval: Approval, total: TotalVerdict) -> None:
    """Give the request a new digest and new totals, if some but not all of its lines are out."""
    if not approval.is_pending or not batch.lines.filter(IS_KEPT).exists():
        return
    draft = _draft(batch, batch.task.steps.get(position=batch.position), total)
    if draft.subject.to_json()["args"] != approval.args:
        tranches.renew(approval, draft)


def _void_outdated_votes(batch: Batch, approval: Approval, total: TotalVerdict) -> None:
    """Mark the lines whose votes were given for a total that the policy then judged otherwise."""
    for tranche in approval.tranches.filter(status__in=[Status.PENDING, Status.APPROVED]):
        if not (tranche.voters or tranche.is_automatic):
            continue
        lines = batch.lines.filter(status__in=NOT_STARTED, tranche=tranche)
        needs_a_person = tranche.is_automatic and not settings.AGENTOPS_AUTO_APPROVE
        is_all_void = needs_a_person or total.denials
        void = lines if is_all_void else lines.filter(total.lines_passing(tranche.passed_limits))
        void.update(status=LineStatus.PENDING, needs_new_votes=True)


def _arrange(batch: Batch, approval: Approval, total: TotalVerdict, *, keeps_votes: bool) -> bool:
    """Move each line that has not started to a tranche with its terms. Says whether any moved."""
    unsent, by_id = batch.lines.filter(status__in=NOT_STARTED), approval.tranches.in_bulk()
    kinds = unsent.values("tranche", "needs_new_votes", "rules", "total_rules", "currency")
    targets: dict[tuple[Tranche | None, Terms], Tranche] = {}
    has_moved = False
    for kind in list(kinds.distinct()):
        tranche = None if kind["needs_new_votes"] else by_id.get(kind["tranche"])
        terms = total.terms_for(kind["rules"], kind["total_rules"], kind["currency"])
        if (tranche, terms) not in targets:
            targets[tranche, terms] = tranches.with_terms(approval, tranche, terms, keeps_votes)
        if (target := targets[tranche, terms]) != tranche:
            status = LineStatus.APPROVED if target.is_approved else LineStatus.PENDING
            unsent.filter(**kind).update(status=status, tranche=target, needs_new_votes=False)
            has_moved = True
    return has_moved


def _settle_tranches(batch: Batch, approval: Approval) -> None:
    """Mark the lines of approved tranches as approved, and withdraw the tranches without lines."""
    approved = approval.tranches.filter(status=Status.APPROVED)
    waiting = batch.lines.filter(status=LineStatus.PENDING).exclude(tranche=None)
    waiting.filter(tranche__in=approved).update(status=LineStatus.APPROVED)
    in_use = batch.lines.exclude(tranche=None).filter(Q(task__isnull=False) | IS_KEPT)
    approved.exclude(pk__in=in_use.values("tranche")).update(status=Status.WITHDRAWN)
    pending = approval.tranches.filter(status=Status.PENDING)
    pending.exclude(pk__in=waiting.values("tranche")).update(status=Status.WITHDRAWN)


def _approve_automatically(batch: Batch, approval: Approval) -> None:
    for tranche in tranches.pending(approval):
        tranche.is_automatic = True
        tranches.approve(tranche)
    _settle_tranches(batch, approval)
