"""Records what people decide about a batch, and what its deadline does.

A decision applies to the lines that are that person's to decide now. Like any other, it runs in the
web process, and only wakes the batch's task.
"""

from collections.abc import Collection, Mapping
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.engine import approvals
from agentops.engine.batches import dispatch, events, review
from agentops.exceptions import Conflict
from agentops.guards import batch_totals
from agentops.guards.policy import versions
from agentops.sdk.batches import name_lines
from agentops.sdk.values import Json
from agentops.tasks import audit_events, batch_progress, endings, errors
from agentops.tasks.models import (
    OPEN_LINES,
    Batch,
    DropList,
    Ending,
    ErrorKind,
    Line,
    LineStatus,
    Task,
    lock_task,
)
from agentops.tasks.queue import wake
from approvals import requests, tranches
from approvals.checkers import Checker
from approvals.kinds import Choice
from approvals.models import Approval, Decision, Status, Tranche
from approvals.terms import Risk
from approvals.wording import BatchText
from audit.actors import SYSTEM
from audit.messages import translated


def decide(
    task: Task,
    approval: Approval,
    checker: Checker,
    choice: str,
    *,
    digest: str,
    comment: str,
    drop: Collection[int],
    shown: Mapping[str, Json] | None,
) -> Approval:
    """Record a decision on the batch of a locked task, and return its request as it then stands."""
    approval, batch = requests.lock(approval.pk), task.batches.get(pk=approval.pk)
    comment = comment.strip()
    theirs = tranches.require_decidable(approval, checker, choice, digest, comment)
    if not _lines_in(batch, theirs).exists():
        raise Conflict(gettext("None of the lines that you could decide is still open."))
    decision = tranches.store_decision(approval, theirs, checker, choice, comment)
    groups_before = tranches.waiting_groups(approval)
    if choice == Choice.APPROVE:
        details = _approve(batch, approval, theirs, checker, decision, drop)
    else:
        details = _turn_down(batch, theirs, decision)
        _follow_through(batch, approval)
    details |= {"decision": decision.choice, "decided_under": digest}
    details |= audit_events.redacted(task, {"comment": comment})
    details |= {"shown": shown} if shown else {}
    details |= {"deputy_for": decision.deputy_for.username} if decision.deputy_for else {}
    tranches.record_decision(approval, checker, decision.choice, groups_before, details)
    DropList.objects.filter(batch=batch, user=checker.id).delete()
    wake(task)
    return approval


def _lines_in(batch: Batch, theirs: list[Tranche]) -> QuerySet[Line]:
    """Return the lines that a decision on these tranches applies to."""
    return batch.lines.filter(tranche__in=theirs, status__in=OPEN_LINES, stopped_as="")


def is_being_judged(batch: Batch) -> bool:
    """Whether the batch's tranches may be out of date, so that it cannot be approved yet."""
    return batch.policy_version != versions.current().number


@transaction.atomic
def stop(caller: Caller, batch: Batch, reason: str = "") -> int:
    """Keep every line that has not been sent from being sent. Returns how many were still open."""
    task = batch.task = lock_task(batch.task_id)
    if not may_stop(caller, batch):
        raise PermissionDenied(
            gettext("Only an operator, a maker or a checker of a batch can stop it.")
        )
    reason = clean_reason(reason, required=False)
    wording = BatchText.BATCH_STOPPED_BECAUSE if reason else BatchText.BATCH_STOPPED_BY
    why = wording(person=caller.actor.name, reason=reason)
    if not (count := dispatch.stop_lines(batch, batch.lines.all(), LineStatus.DROPPED, why)):
        raise Conflict(gettext("No line of this batch is left to stop."))
    body = audit_events.redacted(task, {"reason": reason}) | {"count": count}
    events.record(batch, "batch.stopped", body, caller.actor)
    if approval := Approval.objects.filter(pk=batch.pk).first():
        tranches.close(tranches.pending(approval), Status.WITHDRAWN)
        tranches.update_request(requests.lock(approval.pk), Status.WITHDRAWN, SYSTEM)
    wake(task)
    return count


def may_stop(caller: Caller, batch: Batch) -> bool:
    """Whether the caller operates the batch's team, or has a part in the batch."""
    if caller.may(Permission.OPERATE) and batch.task.team in caller.own_teams:
        return True
    approval = Approval.objects.filter(pk=batch.pk).first()
    return bool(approval and caller.user and tranches.has_a_part(approval, caller.checker))


def expire(task: Task, approval: Approval) -> None:
    """End the lines whose deadline has passed. The task and the request are locked."""
    batch, expired = task.batches.get(pk=approval.pk), tranches.expired(approval)
    why = errors.of_kind(ErrorKind.EXPIRED, approvals.NOBODY_DECIDED)
    count = dispatch.stop_lines(batch, _lines_in(batch, expired), LineStatus.EXPIRED, why)
    tranches.close(expired, Status.EXPIRED)
    events.record(batch, "batch.lines_expired", {"count": count})
    _follow_through(batch, approval)
    tranches.update_request(approval, Status.EXPIRED, SYSTEM, risk=approval.risk)
    # A line must not undo others, so the task is rolled back only if none has been approved.
    if approval.status == Status.EXPIRED and any(each.risk == Risk.HIGH for each in expired):
        why = errors.of_kind(ErrorKind.EXPIRED, BatchText.NOBODY_DECIDED_BATCH())
        error = errors.ErrorText.CALL_FAILED(tool=approval.tool, error=why)
        endings.request_ending(task, Ending.ROLL_BACK, error)
    wake(task)


def _approve(
    batch: Batch,
    approval: Approval,
    theirs: list[Tranche],
    checker: Checker,
    decision: Decision,
    drop: Collection[int],
) -> dict[str, Any]:
    if is_being_judged(batch):
        raise Conflict(
            gettext("The batch is being checked against the policy again. Try once that is done.")
        )
    dropped = _drop(batch, theirs, decision, drop)
    total = batch_totals.judge(versions.current().policy, batch, batch.lines.all())
    if total.denials and batch.lines.filter(status=LineStatus.PENDING).exists():
        advice = gettext("Drop lines until it fits, or reject the batch.")
        raise ValidationError([*map(translated, total.denials), advice])
    details = _describe_lines(batch, theirs)
    if details["count"]:
        for tranche in theirs:
            tranches.vote(tranche, checker, total.passed_limits)
    else:
        decision.choice = Choice.DROP
        decision.save(update_fields=["choice"])
    review.after_decision(batch, approval, total)
    return details | (events.naming_lines("dropped", dropped) if dropped else {})


def _follow_through(batch: Batch, approval: Approval) -> None:
    """Follow through on lines that were turned down, unless the batch's task is about to."""
    if not is_being_judged(batch):
        total = batch_totals.judge(versions.current().policy, batch, batch.lines.all())
        review.after_decision(batch, approval, total)


def _drop(batch: Batch, theirs: list[Tranche], by: Decision, numbers: Collection[int]) -> set[int]:
    """Drop these lines, and return the numbers of those that were not out already."""
    if not numbers:
        return set()
    allowed = set(_lines_in(batch, theirs).values_list("number", flat=True))
    # Naming a line that will never run does no harm.
    out = [LineStatus.DROPPED, LineStatus.DENIED, LineStatus.REJECTED, LineStatus.EXPIRED]
    harmless = batch.lines.filter(status__in=out).values_list("number", flat=True)
    if wrong := {*numbers} - allowed - {*harmless}:
        raise ValidationError(
            f"{name_lines(wrong)[:200]}: only a line that waits for your decision can be dropped. "
            "Nothing was decided."
        )
    dropped = allowed.intersection(numbers)
    wording = BatchText.LINE_DROPPED_BECAUSE if by.comment else BatchText.LINE_DROPPED_BY
    why = wording(person=by.by, comment=by.comment)
    dispatch.stop_lines(batch, batch.lines.filter(number__in=dropped), LineStatus.DROPPED, why)
    return dropped


def _turn_down(batch: Batch, theirs: list[Tranche], decision: Decision) -> dict[str, Any]:
    details = _describe_lines(batch, theirs)
    did = approvals.WHAT_THEY_DID[decision.choice == Choice.RECALL, bool(decision.comment)]
    why = errors.of_kind(ErrorKind.REJECTED, did(person=decision.by, comment=decision.comment))
    dispatch.stop_lines(batch, _lines_in(batch, theirs), LineStatus.REJECTED, why)
    # A window that a new policy has widened may be open after some of its lines were sent.
    sent = set(batch.lines.exclude(task=None).values_list("tranche", flat=True).distinct())
    recalled_late = [each.pk for each in theirs if each.is_approved and each.pk in sent]
    tranches.close([each for each in theirs if each.pk not in recalled_late], Status.REJECTED)
    return details


def _describe_lines(batch: Batch, theirs: list[Tranche]) -> dict[str, Any]:
    """Say for the trail which lines a decision is about."""
    lines = _lines_in(batch, theirs)
    tally = batch_progress.tally(lines)
    numbers = list(lines.values_list("number", flat=True))
    named = events.naming_lines("lines", numbers) if numbers else {"lines": ""}
    totals = [] if batch.has_secret_amounts else tally.amounts
    return named | {"count": tally.count, "totals": totals}
