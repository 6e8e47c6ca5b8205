"""Who may decide an approval, and the deciding."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Q

from approvals.kinds import KINDS, MAX_COMMENT_CHARS, NEED_COMMENT, OPEN_TO_MAKERS
from approvals.models import Approval, Decision
from approvals.requests import close
from audit.actors import Actor


class Conflict(Exception):
    """The approval is no longer what the checker saw."""


@dataclass(frozen=True)
class Checker:
    id: int
    roles: Collection[str]
    actor: Actor


def why_not(approval: Approval, checker: Checker) -> str | None:
    if checker.id in approval.makers:
        if approval.kind in OPEN_TO_MAKERS:
            return None
        return "You are a maker of this request, so someone else has to decide it."
    if approval.role not in checker.roles:
        return f"Deciding this request takes the {approval.role} role."
    return None


def checkable_by(checker: Checker) -> Q:
    """The approvals for which `why_not` has no reason."""
    kinds = [name for name, kind in KINDS.items() if kind.role in checker.roles]
    made = Q(makers__contains=[checker.id])
    return Q(kind__in=kinds) & ~made | Q(kind__in=OPEN_TO_MAKERS) & made


@transaction.atomic(savepoint=False)
def decide(
    approval_id: UUID,
    checker: Checker,
    choice: str,
    *,
    digest: str,
    comment: str = "",
    result: Callable[[], Any] = lambda: None,
    redact: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Approval:
    """`result` is asked last, so that it can refuse only a decision that is otherwise good."""
    approval = Approval.objects.select_for_update(no_key=True).get(pk=approval_id)
    if refusal := why_not(approval, checker):
        raise PermissionDenied(refusal)
    if not approval.is_pending:
        raise Conflict(_how_it_closed(approval))
    if digest != approval.digest:
        raise Conflict("The request is not the one that you were shown. Read it again.")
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
    {"approve": approval.approve, "reject": approval.reject}.get(choice, approval.answer)()
    close(approval, checker.actor, decision=choice, **redact({"comment": comment}))
    return approval


def _validate(approval: Approval, choice: str, comment: str) -> None:
    choices = KINDS[approval.kind].decisions
    if choice not in choices:
        raise ValidationError(f"The decision must be {' or '.join(choices)}; got {choice[:50]!r}.")
    if choice in NEED_COMMENT and not comment:
        raise ValidationError(f"Say in a comment why you {choice} it.")
    if len(comment) > MAX_COMMENT_CHARS:
        raise ValidationError(f"A comment may have up to {MAX_COMMENT_CHARS:,} characters.")


def _how_it_closed(approval: Approval) -> str:
    last = approval.decisions.select_related("checker").order_by("at").last()
    by = f" by {last.checker}" if last else ""
    return f"This request was already {approval.get_status_display().lower()}{by}."
