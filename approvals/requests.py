"""Opening and revising an approval, and what becomes of one that nobody decides."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction

from approvals import deadlines
from approvals.models import Approval
from approvals.terms import Terms
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.models import Retention
from audit.now import Now


@dataclass(frozen=True)
class Draft:
    """Only `context` reaches the trail, because the subject and reasons may hold secrets."""

    summary: str
    subject: dict[str, Any]
    reasons: list[str]
    makers: Collection[int]
    terms: Terms = field(default_factory=Terms)
    context: dict[str, Any] = field(default_factory=dict)


@transaction.atomic(savepoint=False)
def request(
    kind: str,
    draft: Draft,
    actor: Actor = SYSTEM,
    *,
    task: UUID | None = None,
    tool: str = "",
    retention: str = Retention.SYSTEM,
) -> Approval:
    approval = Approval(kind=kind, task=task, tool=tool, retention=retention, makers=[])
    _write(approval, draft)
    approval.save(force_insert=True)
    record(approval, "approval.requested", actor, stages=approval.stages, group=approval.group)
    return approval


def revise(
    approval: Approval, draft: Draft, action: str, actor: Actor = SYSTEM, **details: Any
) -> None:
    """Put a locked approval to its checkers afresh. Its votes count no more."""
    approval.reopen()
    _write(approval, draft)
    approval.save()
    record(approval, action, actor, stages=approval.stages, group=approval.group, **details)


@transaction.atomic(savepoint=False)
def withdraw(approval_id: UUID, why: str) -> None:
    """Does nothing to an approval that is already closed."""
    approval = lock(approval_id)
    if approval.is_pending:
        approval.withdraw()
        close(approval, SYSTEM, comment=why)


def approve_automatically(approval: Approval) -> None:
    approval.approve()
    approval.is_automatic = True
    close(approval, SYSTEM, auto_approved=True)


def widen_undo_window(approval: Approval, window: timedelta) -> None:
    if approval.closed_at and window > approval.undo_window:
        approval.undo_window, approval.binding_at = window, approval.closed_at + window
        approval.save(update_fields=["undo_window", "binding_at"])
        record(approval, "approval.delayed", SYSTEM, until=approval.binding_at.isoformat())


def attend(approval: Approval) -> None:
    """Remind of a locked approval that is due. After downtime, only the last reminder goes."""
    moment = deadlines.moment()
    if deadlines.has_run_out(approval):
        approval.expire()
        close(approval, SYSTEM, risk=approval.risk)
        return
    left = (approval.deadline - moment).total_seconds()
    approval.attend_at = deadlines.next_stop(approval, moment) if left > 0 else None
    approval.save(update_fields=["attend_at"])
    action = "approval.reminded" if left > 0 else "approval.overdue"
    record(approval, action, SYSTEM, seconds_left=max(round(left), 0), group=approval.group)


def lock(approval_id: UUID) -> Approval:
    return Approval.objects.select_for_update(no_key=True).get(pk=approval_id)


def close(approval: Approval, actor: Actor, **details: Any) -> None:
    approval.closed_at = Now()
    approval.save(update_fields=["status", "closed_at", "voters", "binding_at", "is_automatic"])
    record(approval, f"approval.{approval.status}", actor, **details)


def record(approval: Approval, action: str, actor: Actor, **details: Any) -> None:
    identity = {"approval": str(approval.id), "kind": approval.kind, "digest": approval.digest}
    body = details | approval.context | identity
    trail.append(
        action, actor, body, task=approval.task, tool=approval.tool, retention=approval.retention
    )


def _write(approval: Approval, draft: Draft) -> None:
    approval.summary, approval.subject = draft.summary, draft.subject
    approval.reasons, approval.context = draft.reasons, draft.context
    approval.makers = sorted({*approval.makers, *draft.makers})
    terms = draft.terms
    approval.stages = [asdict(stage) for stage in terms.stages]
    approval.risk, approval.timeout = terms.risk, terms.timeout
    approval.undo_window = terms.undo_window
    approval.voters, approval.group = [], terms.queue()[0]
    deadlines.start(approval)
    # With the last digest in it, editing a call back brings no old vote back.
    shown = [approval.digest or str(approval.id), draft.summary, draft.subject, draft.reasons]
    text = json.dumps([*shown, approval.stages], sort_keys=True)
    approval.digest = hashlib.sha256(text.encode()).hexdigest()
