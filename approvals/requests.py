"""Creates, revises, withdraws and closes requests, each time with an event in the trail."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from approvals import deadline_clock
from approvals.checkers import Checker
from approvals.kinds import Kind
from approvals.models import Approval, Status, Tranche
from approvals.subjects import Subject
from approvals.terms import Terms
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.messages import sentence_fields
from audit.models import Retention
from audit.now import Now
from audit.visibility import NO_TEAM, team_field


@dataclass(frozen=True)
class Draft:
    """The content of a new or a revised request.

    Only `context` reaches the trail, because the subject and the reasons may hold secrets.
    """

    summary: str
    subject: Subject
    reasons: list[str]
    makers: Collection[int]
    terms: Terms = field(default_factory=Terms)
    context: dict[str, Any] = field(default_factory=dict)
    addressee: int | None = None


@transaction.atomic(savepoint=False)
def create(
    kind: str,
    draft: Draft,
    actor: Actor = SYSTEM,
    *,
    task: UUID | None = None,
    team: str = NO_TEAM,
    tool: str = "",
    retention: str = Retention.SYSTEM,
) -> Approval:
    """Store a pending request, and start its deadline."""
    approval = Approval(kind=kind, task=task, team=team, tool=tool, retention=retention, makers=[])
    apply_draft(approval, draft)
    approval.save(force_insert=True)
    record(approval, "approval.requested", actor, stages=approval.stages, group=approval.group)
    return approval


def revise(approval: Approval, draft: Draft, editor: Checker | None = None, **details: Any) -> None:
    """Give a locked request new content, and put it to its checkers again. Old votes are void.

    There is no `editor` if the engine reopens the request.
    """
    approval.revisions.create(
        editor_id=editor.id if editor else None,
        args=approval.args,
        reasons=approval.reasons,
        stages=approval.stages,
    )
    action, actor = ("approval.edited", editor.actor) if editor else ("approval.revised", SYSTEM)
    approval.reopen()
    apply_draft(approval, draft)
    approval.save()
    record(approval, action, actor, stages=approval.stages, group=approval.group, **details)


@transaction.atomic(savepoint=False)
def withdraw(approval_id: UUID, why: str) -> None:
    """Close a request that needs no decision any more. A closed one is left as it is."""
    approval = lock(approval_id)
    if approval.is_pending:
        approval.tranches.filter(status=Status.PENDING).update(status=Status.WITHDRAWN)
        # Some lines of a batch may have been approved, and sent.
        if approval.tranches.filter(status=Status.APPROVED).exists():
            approval.approve()
        else:
            approval.withdraw()
            approval.withdrawn_because = why
            approval.save(update_fields=["withdrawn_because"])
        close(approval, SYSTEM, **sentence_fields("comment", why))


def approve_automatically(approval: Approval) -> None:
    """Approve a request without any checker."""
    approval.approve()
    approval.is_automatic = True
    close(approval, SYSTEM, auto_approved=True)


def widen_undo_window(approval: Approval, window: timedelta) -> None:
    """Lengthen the undo window of a closed request, if it is shorter than this."""
    if approval.closed_at and window > approval.undo_window:
        approval.undo_window, approval.binding_at = window, approval.closed_at + window
        approval.save(update_fields=["undo_window", "binding_at"])
        record(approval, "approval.delayed", SYSTEM, until=approval.binding_at.isoformat())


def lock(approval_id: UUID) -> Approval:
    """Return the request, locked until the transaction ends."""
    return Approval.objects.select_for_update(no_key=True).get(pk=approval_id)


def close(approval: Approval, actor: Actor, **details: Any) -> None:
    """Save a request that has just been given its final status, and record that."""
    approval.closed_at = Now()
    approval.save(
        update_fields=["status", "closed_at", "voters", "voted_for", "binding_at", "is_automatic"]
    )
    record(approval, f"approval.{approval.status}", actor, **details)


def record(approval: Approval, action: str, actor: Actor, **details: Any) -> None:
    """Append an event about the request to the trail."""
    identity = {"approval": str(approval.id), "kind": approval.kind, "digest": approval.digest}
    body = details | approval.context | identity | team_field(approval.team)
    trail.append(
        action, actor, body, task=approval.task, tool=approval.tool, retention=approval.retention
    )


def apply_draft(approval: Approval, draft: Draft) -> None:
    """Copy the draft into the request, and give it a new deadline, a new digest and no votes."""
    approval.summary, approval.subject = draft.summary, draft.subject.to_json()
    approval.reasons, approval.context = draft.reasons, draft.context
    approval.makers = sorted({*approval.makers, *draft.makers})
    approval.addressee = draft.addressee
    set_terms(approval, draft.terms)
    approval.voters, approval.voted_for, approval.group = [], [], draft.terms.queue()[0]
    deadline_clock.start(approval)
    # With the last digest in it, editing a call back brings no old vote back.
    shown = [approval.digest or str(approval.id), draft.summary, approval.subject, draft.reasons]
    text = json.dumps([*shown, approval.stages], sort_keys=True)
    approval.digest = hashlib.sha256(text.encode()).hexdigest()


def set_terms(asked: Approval | Tranche, terms: Terms) -> None:
    """Copy the terms into a request or a tranche. The caller saves it."""
    asked.stages = [asdict(stage) for stage in terms.stages]
    asked.risk, asked.timeout, asked.undo_window = terms.risk, terms.timeout, terms.undo_window


def pending_changes(what: str) -> QuerySet[Approval]:
    """Return the pending requests for `kinds.POLICY_CHANGE` or `kinds.KILL_SWITCH_RELEASE`."""
    return Approval.objects.filter(kind=Kind.CHANGE, tool=what, status=Status.PENDING)


def withdraw_changes(what: str, why: str) -> None:
    """Withdraw all of the `pending_changes`."""
    for approval in pending_changes(what):
        withdraw(approval.pk, why)
