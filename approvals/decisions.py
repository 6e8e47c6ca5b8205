"""Records a checker's decision on a request.

1. Lock the request.
2. Check that this person may decide it now, and that it is still as they saw it.
3. Store the `Decision`.
4. Apply it. An edit puts the request to its checkers again. An approval is a vote, and closes the
   request only if it is the last one needed. Any other choice closes it at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils.translation import gettext

from approvals import deadline_clock, requests
from approvals.checkers import (
    Checker,
    RefusalCode,
    absent_person,
    may_object,
    may_recall,
    why_never,
    why_not,
)
from approvals.kinds import KINDS, MAX_COMMENT_CHARS, NEED_COMMENT, Choice
from approvals.models import Approval, Decision, Status, Tranche
from approvals.requests import Draft
from audit import phrases
from audit.messages import translated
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
    shown: Mapping[str, Any] | None = None,
) -> Approval:
    """Record and apply a decision, and return the request as it then is.

    `digest` is that of the request as the checker saw it. `result` gives the value that they
    supplied, and `edited` gives the request as they edited it. Both are called late, so that their
    errors come only for a decision that is otherwise good. `redact` masks the comment in the trail.
    `shown` is what the checker had before them, for the trail. It has to be masked already.

    Raises PermissionDenied, StaleDecision or ValidationError.
    """
    approval = requests.lock(approval_id)
    if choice == Choice.RECALL:
        _require_recallable(approval, checker)
    else:
        require_decidable(approval, checker, choice)
    comment = comment.strip()
    validate(approval, choice, digest, comment)
    absent = absent_person(approval, checker)
    Decision.objects.create(
        approval=approval,
        checker_id=checker.id,
        deputy_for_id=absent.id if absent else None,
        choice=choice,
        digest=digest,
        comment=comment,
        result=result(),
    )
    # The edit comes first, so that `redact` knows of any secret that the edit brings.
    draft = edited(approval) if edited and choice == Choice.EDIT else None
    if draft and absent and checker.id in draft.makers:
        draft = replace(draft, makers=[*draft.makers, absent.id])
    details = {"decision": choice} | redact({"comment": comment})
    details |= {"shown": shown} if shown else {}
    details |= {"deputy_for": absent.actor.name} if absent else {}
    if draft:
        requests.revise(approval, draft, checker, **details, before=approval.context)
    elif choice == Choice.APPROVE:
        _vote(approval, checker, absent, details)
    else:
        _set_closing_status(approval, choice)
        requests.close(approval, checker.actor, **details)
    return approval


def is_recallable(approval: Approval | Tranche) -> bool:
    """Whether the request or tranche is approved, and still in its undo window."""
    is_approved = approval.status == Status.APPROVED
    return bool(is_approved and approval.binding_at and now() < approval.binding_at)


def add_voter(asked: Approval | Tranche, checker: Checker, absent: Checker | None) -> list[str]:
    """Add a vote without saving it. Returns the group of each vote that is still needed."""
    asked.voters.append(checker.id)
    # The absent person gets no second vote once they are back.
    asked.voted_for += [absent.id] if absent else []
    return asked.terms.queue()[len(asked.voters) :]


def _set_closing_status(approval: Approval, choice: str) -> None:
    match choice:
        case Choice.REJECT:
            approval.reject()
        case Choice.SEND_BACK:
            approval.send_back()
        case Choice.RECALL:
            approval.recall()
        case _:
            approval.answer()


def _vote(
    approval: Approval, checker: Checker, absent: Checker | None, details: dict[str, Any]
) -> None:
    """Count one approval, and close the request if no more are needed."""
    if remaining := add_voter(approval, checker, absent):
        is_new_stage = remaining[0] != approval.group
        if is_new_stage:
            approval.group, approval.staged_at = remaining[0], now()
        approval.save(update_fields=["voters", "voted_for", "group", "staged_at"])
        details |= {"group": approval.group, "is_new_stage": is_new_stage}
        requests.record(approval, "approval.voted", checker.actor, **details)
    else:
        approval.approve()
        approval.binding_at = now() + approval.undo_window if approval.undo_window else None
        requests.close(approval, checker.actor, **details)


def require_decidable(approval: Approval, checker: Checker, choice: str) -> None:
    """Raise PermissionDenied or StaleDecision unless the checker may make this choice now."""
    if refusal := why_never(approval, checker):
        raise PermissionDenied(refusal.message)
    if not approval.is_pending:
        raise StaleDecision(_describe_closing(approval))
    # It may still be pending only because the job that expires requests has not run yet.
    if deadline_clock.has_expired(approval):
        raise StaleDecision(gettext("This request has expired."))
    if (refusal := why_not(approval, checker)) is None:
        return
    if choice in (Choice.REJECT, Choice.SEND_BACK) and may_object(approval, checker):
        return
    if refusal.code == RefusalCode.HAS_VOTED:
        raise StaleDecision(refusal.message)
    raise PermissionDenied(refusal.message)


def _require_recallable(approval: Approval, checker: Checker) -> None:
    if not may_recall(approval, checker):
        raise PermissionDenied(gettext("Only a checker or a maker of a call can recall it."))
    if approval.is_pending:
        raise StaleDecision(
            gettext("This request has not been approved, so there is nothing to recall.")
        )
    if approval.status != Status.APPROVED:
        raise StaleDecision(_describe_closing(approval))
    if not is_recallable(approval):
        raise StaleDecision(
            gettext("It is too late to recall this call: it is past any undo window.")
        )


def validate(approval: Approval, choice: str, digest: str, comment: str) -> None:
    """Raise StaleDecision if the digest is an old one, and ValidationError for any other fault."""
    if digest != approval.digest:
        raise StaleDecision(
            gettext("The request is not the one that you were shown. Read it again.")
        )
    choices = KINDS[approval.kind].decisions
    if choice not in (*choices, Choice.RECALL):
        message = gettext("The decision must be {choices}; got {choice}.")
        raise ValidationError(
            message.format(choices=phrases.either(choices), choice=repr(choice[:50]))
        )
    if choice in NEED_COMMENT and not comment:
        raise ValidationError(str(NEED_COMMENT[choice]))
    if len(comment) > MAX_COMMENT_CHARS:
        message = gettext("A comment may have up to {count} characters.")
        raise ValidationError(message.format(count=f"{MAX_COMMENT_CHARS:,}"))


def _describe_closing(approval: Approval) -> str:
    # Of "Settled: it happened", only the first word fits into the sentence.
    outcome = approval.outcome.partition(":")[0].lower()
    if decision := approval.closing_decision:
        message = gettext("This request was already {outcome} by {person}.")
        closing = message.format(outcome=outcome, person=translated(decision.by))
    else:
        closing = gettext("This request was already {outcome}.").format(outcome=outcome)
    return phrases.sentences(closing, translated(approval.withdrawn_because))
