"""A checker's decision on an approval."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from approvals import deadline_clock, requests
from approvals.checkers import Checker, may_recall, why_never, why_not
from approvals.kinds import KINDS, MAX_COMMENT_CHARS, NEED_COMMENT
from approvals.models import Approval, Decision, Status
from approvals.requests import Draft
from audit.now import now


class StaleDecision(Exception):
    """The request is no longer as the checker saw it."""


@transaction.atomic(savepoint=False)
def decide(
    approval_id: UUID,
    checker: Checker,
    choice: str,
    *,
    digest: str,
    comment: str = "",
    result: Callable[[], Any] = lambda: None,
    edited: Callable[[Approval], Draft] | None = None,
    redact: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Approval:
    """`result` and `edited` are asked last, so that they refuse only an otherwise good decision."""
    approval = requests.lock(approval_id)
    if choice == "recall":
        _require_recallable(approval, checker)
    else:
        _require_decidable(approval, checker, choice)
    if digest != approval.digest:
        raise StaleDecision("The request is not the one that you were shown. Read it again.")
    comment = comment.strip()
    _validate(approval, choice, comment)
    Decision.objects.create(
        approval=approval,
        checker_id=checker.id,
        choice=choice,
        digest=digest,
        comment=comment,
        result=result(),
    )
    # First, so that `redact` knows of any secret that the edit brings.
    draft = edited(approval) if edited and choice == "edit" else None
    details = {"decision": choice} | redact({"comment": comment})
    if draft:
        before = approval.context
        requests.revise(approval, draft, "approval.edited", checker.actor, **details, before=before)
    elif choice == "approve":
        _vote(approval, checker, details)
    else:
        endings = {"reject": approval.reject, "send_back": approval.send_back}
        (endings | {"recall": approval.recall}).get(choice, approval.answer)()
        requests.close(approval, checker.actor, **details)
    return approval


def is_recallable(approval: Approval) -> bool:
    is_approved = approval.status == Status.APPROVED
    return bool(is_approved and approval.binding_at and now() < approval.binding_at)


def _vote(approval: Approval, checker: Checker, details: dict[str, Any]) -> None:
    approval.voters.append(checker.id)
    if waiting := approval.terms.queue()[len(approval.voters) :]:
        is_new_stage = waiting[0] != approval.group
        approval.group = waiting[0]
        approval.staged_at = now() if is_new_stage else approval.staged_at
        approval.save(update_fields=["voters", "group", "staged_at"])
        details |= {"group": approval.group, "is_new_stage": is_new_stage}
        requests.record(approval, "approval.voted", checker.actor, **details)
    else:
        approval.approve()
        approval.binding_at = now() + approval.undo_window if approval.undo_window else None
        requests.close(approval, checker.actor, **details)


def _require_decidable(approval: Approval, checker: Checker, choice: str) -> None:
    if refusal := why_never(approval, checker):
        raise PermissionDenied(refusal)
    if not approval.is_pending:
        raise StaleDecision(_how_it_closed(approval))
    # The clock may not have got to it yet.
    if deadline_clock.has_expired(approval):
        raise StaleDecision("This request has expired.")
    # Whoever has approved may still think better of it.
    is_retraction = checker.id in approval.voters and choice in NEED_COMMENT
    if not is_retraction and (refusal := why_not(approval, checker)):
        raise (StaleDecision if checker.id in approval.voters else PermissionDenied)(refusal)


def _require_recallable(approval: Approval, checker: Checker) -> None:
    if not may_recall(approval, checker):
        raise PermissionDenied("Only a checker or a maker of a call can recall it.")
    if approval.is_pending:
        raise StaleDecision("This request has not been approved, so there is nothing to recall.")
    if approval.status != Status.APPROVED:
        raise StaleDecision(_how_it_closed(approval))
    if not is_recallable(approval):
        raise StaleDecision("It is too late to recall this call: it is past any undo window.")


def _validate(approval: Approval, choice: str, comment: str) -> None:
    choices = KINDS[approval.kind].decisions
    if choice not in (*choices, "recall"):
        raise ValidationError(f"The decision must be {' or '.join(choices)}; got {choice[:50]!r}.")
    if choice in NEED_COMMENT and not comment:
        raise ValidationError(f"Say in a comment why you {NEED_COMMENT[choice]}.")
    if len(comment) > MAX_COMMENT_CHARS:
        raise ValidationError(f"A comment may have up to {MAX_COMMENT_CHARS:,} characters.")


def _how_it_closed(approval: Approval) -> str:
    last = approval.decisions.filter(digest=approval.digest).select_related("checker").last()
    was_decided = last and approval.status not in (Status.EXPIRED, Status.WITHDRAWN)
    by = f" by {last.checker}" if last and was_decided else ""
    return f"This request was already {approval.get_status_display().lower()}{by}."
