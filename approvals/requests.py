"""Opening an approval, and closing one that nobody decided."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db import transaction

from approvals.models import Approval
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.now import Now


@transaction.atomic(savepoint=False)
def request(
    kind: str,
    *,
    summary: str,
    subject: dict[str, Any],
    reasons: list[str],
    makers: Iterable[int],
    task: UUID | None = None,
    tool: str = "",
    context: dict[str, Any] | None = None,
) -> Approval:
    """Only `context` reaches the trail, because the subject and reasons may hold secrets."""
    approval = Approval(
        kind=kind,
        summary=summary,
        subject=subject,
        reasons=reasons,
        makers=sorted(set(makers)),
        task=task,
        tool=tool,
        context=context or {},
    )
    shown = json.dumps([str(approval.id), kind, summary, subject, reasons], sort_keys=True)
    approval.digest = hashlib.sha256(shown.encode()).hexdigest()
    approval.save(force_insert=True)
    record(approval, "approval.requested", SYSTEM)
    return approval


@transaction.atomic(savepoint=False)
def withdraw(approval_id: UUID, why: str) -> None:
    """Does nothing to an approval that is already closed."""
    approval = Approval.objects.select_for_update(no_key=True).get(pk=approval_id)
    if approval.is_pending:
        approval.withdraw()
        close(approval, SYSTEM, comment=why)


@transaction.atomic(savepoint=False)
def expire(approval_id: UUID) -> None:
    approval = Approval.objects.select_for_update(no_key=True).get(pk=approval_id)
    approval.expire()
    close(approval, SYSTEM)


def close(approval: Approval, actor: Actor, **details: Any) -> None:
    approval.closed_at = Now()
    approval.save(update_fields=["status", "closed_at"])
    record(approval, f"approval.{approval.status}", actor, **details)


def record(approval: Approval, action: str, actor: Actor, **details: Any) -> None:
    identity = {"approval": str(approval.id), "kind": approval.kind, "digest": approval.digest}
    body = details | approval.context | identity
    trail.append(action, actor, body, task=approval.task, tool=approval.tool)
