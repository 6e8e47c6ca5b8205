"""Counts the votes on a batch, which is one request for many lines.

Lines that need the same votes form a `Tranche`. A tranche goes through its stages as a request
does, by the rules in `checkers`, so a decision costs the same however many lines there are. Whoever
uses this app keeps the lines, and says which tranche each is in.

The batch's own request is what people see and are told of. It is pending while any tranche
is, and shows the stages and the deadline that matter most.

All of these functions expect the request to be locked.
"""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.core.exceptions import PermissionDenied
from django.utils.translation import gettext

from approvals import deadline_clock, decisions, requests
from approvals.checkers import Checker, absent_person, has_had_a_turn, may_recall, why_not_vote
from approvals.decisions import StaleDecision
from approvals.kinds import Choice
from approvals.models import TERMS_FIELDS, VOTE_FIELDS, Approval, Decision, Status, Tranche
from approvals.requests import Draft
from approvals.terms import Risk, Stage, Terms
from audit.actors import SYSTEM, Actor
from audit.now import now


def pending(approval: Approval) -> list[Tranche]:
    """Return the tranches that still need a vote."""
    return list(approval.tranches.filter(status=Status.PENDING))


def with_terms(
    approval: Approval, tranche: Tranche | None, terms: Terms, keeps_votes: bool
) -> Tranche:
    """Return the tranche in which some lines belong, now that these are their terms.

    `tranche` is the one that they are in, or None if they have no votes yet.

    As for a single call, stricter terms clear the votes, unless `keeps_votes`. Votes that fit none
    of the new stages are never carried over.
    """
    if tranche is None:
        return _without_votes(approval, terms)
    is_strict_enough = tranche.terms.satisfy(terms)
    if tranche.is_approved and is_strict_enough:
        _widen_undo_window(tranche, terms.undo_window)
        return tranche
    if tranche.terms == terms:
        return tranche
    if (is_strict_enough or keeps_votes) and (copy := _with_same_votes(tranche, terms)):
        return copy
    return tranche if is_strict_enough else _without_votes(approval, terms)


def ask(approval: Approval, draft: Draft, *, is_new: bool) -> None:
    """Put a batch's pending tranches to their checkers, under a new digest."""
    if not is_new:
        approval.reopen()
    renew(approval, draft)
    action = "approval.requested" if is_new else "approval.revised"
    groups = waiting_groups(approval)
    requests.record(
        approval, action, SYSTEM, stages=approval.stages, group=groups[0], groups=groups
    )


def renew(approval: Approval, draft: Draft) -> None:
    """Give a batch's request new content and a new digest. Its tranches keep their votes."""
    deadline, attend_at = approval.deadline, approval.attend_at
    requests.apply_draft(approval, draft)
    # With these put back, a reminder that has been sent is not sent again.
    approval.deadline, approval.attend_at = deadline, attend_at
    _follow(approval)
    approval.save()


def decidable(approval: Approval, checker: Checker, choice: str) -> list[Tranche]:
    """Return the tranches that this choice of the checker's would apply to now."""
    if choice == Choice.RECALL:
        recallable = filter(decisions.is_recallable, approval.tranches.all())
        return [each for each in recallable if may_recall(each.as_request(), checker)]
    return [
        tranche
        for tranche in pending(approval)
        if not why_not_vote(tranche.as_request(), checker)
        or (choice == Choice.REJECT and has_had_a_turn(tranche.as_request(), checker))
    ]


def require_decidable(
    approval: Approval, checker: Checker, choice: str, digest: str, comment: str
) -> list[Tranche]:
    """Return what `decidable` does. Raises PermissionDenied, StaleDecision or ValidationError."""
    tranches = decidable(approval, checker, choice)
    if choice != Choice.RECALL:
        decisions.require_decidable(approval, checker, choice)
    elif not (tranches or has_a_part(approval, checker)):
        raise PermissionDenied(gettext("Only a checker or a maker of a batch can recall it."))
    elif not tranches:
        raise StaleDecision(gettext("No line of this batch is in an undo window now."))
    decisions.validate(approval, choice, digest, comment)
    return tranches


def has_a_part(approval: Approval, checker: Checker) -> bool:
    """Whether this person is a maker of the batch, or is or could be a checker of some line."""
    return any(may_recall(each.as_request(), checker) for each in approval.tranches.all())


def absent_person_in(tranches: list[Tranche], checker: Checker) -> Checker | None:
    """Return for whom the checker would decide any of these, or None if in their own right."""
    absent = (absent_person(tranche.as_request(), checker) for tranche in tranches)
    return next(filter(None, absent), None)


def store_decision(
    approval: Approval, tranches: list[Tranche], checker: Checker, choice: str, comment: str
) -> Decision:
    """Store what the checker has chosen for these tranches, under the request's present digest."""
    absent = absent_person_in(tranches, checker)
    return Decision.objects.create(
        approval=approval,
        checker_id=checker.id,
        deputy_for_id=absent.id if absent else None,
        choice=choice,
        digest=approval.digest,
        comment=comment,
        tranches=[tranche.pk for tranche in tranches],
    )


def vote(tranche: Tranche, checker: Checker, passed_limits: dict[str, list[str]]) -> None:
    """Count one approval, and approve the tranche if no more are needed.

    `passed_limits` are those that the batch would pass now. The tranche keeps its permission to
    pass a limit only if that is among them.
    """
    tranche.passed_limits = {
        ground: sorted({*keys} & {*passed_limits.get(ground, ())})
        for ground, keys in tranche.passed_limits.items()
    }
    absent = absent_person(tranche.as_request(), checker)
    if remaining := decisions.add_voter(tranche, checker, absent):
        tranche.group = remaining[0]
        tranche.save()
    else:
        approve(tranche)


def approve(tranche: Tranche) -> None:
    """Close a tranche as approved, and start its undo window."""
    tranche.status, tranche.closed_at = Status.APPROVED, now()
    tranche.binding_at = tranche.closed_at + tranche.undo_window
    tranche.save()


def close(tranches: list[Tranche], status: Status) -> None:
    """Close tranches that have not been approved, or have been recalled."""
    Tranche.objects.filter(pk__in=[each.pk for each in tranches]).update(status=status)


def expired(approval: Approval) -> list[Tranche]:
    """Return the pending tranches whose deadlines have ended them."""
    return [each for each in pending(approval) if deadline_clock.has_expired(each.as_request())]


def waiting_groups(approval: Approval) -> list[str]:
    """Return the groups whose turn it is in some tranche."""
    return sorted({tranche.group for tranche in pending(approval)})


def record_decision(
    approval: Approval,
    checker: Checker,
    choice: str,
    groups_before: list[str],
    details: dict[str, Any],
) -> None:
    """Bring the request in step with a decision that has been applied, and record that once."""
    is_any_approved = approval.tranches.filter(status=Status.APPROVED).exists()
    groups = waiting_groups(approval)
    if choice == Choice.APPROVE and groups:
        new_groups = sorted({*groups} - {*groups_before})
        approval.staged_at = now() if new_groups else approval.staged_at
        details |= {"group": groups[0], "groups": new_groups, "is_new_stage": bool(new_groups)}
        requests.record(approval, "approval.voted", checker.actor, **details)
    elif choice != Choice.APPROVE and (groups or is_any_approved):
        requests.record(approval, "approval.lines_rejected", checker.actor, **details)
    elif choice == Choice.RECALL and not approval.is_pending:
        approval.recall()
        requests.close(approval, checker.actor, **details)
    else:
        update_request(approval, Status.REJECTED, checker.actor, **details)
        return
    update_request(approval, Status.REJECTED, SYSTEM)


def update_request(approval: Approval, if_unapproved: Status, actor: Actor, **details: Any) -> None:
    """Bring a batch's request in step with its tranches, and close it if none is pending.

    It closes as approved if any tranche is, and else with the status `if_unapproved`.
    """
    _follow(approval)
    approval.save()
    if not approval.is_pending or pending(approval):
        return
    approved = list(approval.tranches.filter(status=Status.APPROVED))
    approval.is_automatic = bool(approved) and all(each.is_automatic for each in approved)
    if approved:
        approval.approve()
    elif if_unapproved == Status.EXPIRED:
        approval.expire()
    elif if_unapproved == Status.REJECTED:
        approval.reject()
    else:
        approval.withdraw()
    automatic = {"auto_approved": True} if approval.is_automatic else {}
    requests.close(approval, actor, **details, **automatic)


def _without_votes(approval: Approval, terms: Terms) -> Tranche:
    for tranche in pending(approval):
        if tranche.terms == terms and not tranche.voters:
            return tranche
    deadline = deadline_clock.current_time() + terms.timeout
    tranche = Tranche(approval_id=approval.pk, group=terms.queue()[0], deadline=deadline)
    requests.set_terms(tranche, terms)
    tranche.save()
    return tranche


def _with_same_votes(tranche: Tranche, terms: Terms) -> Tranche | None:
    """Return a copy of the tranche under these terms, or None if its votes do not fit them."""
    given = tranche.terms.queue()[: len(tranche.voters)]
    as_given = replace(terms, stages=tuple(map(Stage, given)))
    is_enough = as_given.satisfy(terms)
    if not (is_enough or terms.queue()[: len(given)] == given):
        return None
    copy = Tranche.objects.get(pk=tranche.pk)
    copy.pk, copy.status, copy.is_automatic = None, Status.PENDING, False
    if (terms.risk, terms.timeout) != (tranche.risk, tranche.timeout):
        copy.deadline = deadline_clock.current_time() + terms.timeout
    requests.set_terms(copy, as_given if is_enough else terms)
    if is_enough:
        approve(copy)
    else:
        copy.group = terms.queue()[len(given)]
        copy.save()
    return copy


def _widen_undo_window(tranche: Tranche, window: timedelta) -> None:
    if tranche.closed_at and window > tranche.undo_window and not tranche.is_automatic:
        tranche.undo_window, tranche.binding_at = window, tranche.closed_at + window
        tranche.save()


def _follow(approval: Approval) -> None:
    """Copy the stages and the deadline that matter most into the request."""
    approved = list(approval.tranches.filter(status=Status.APPROVED))
    windows = [each.binding_at for each in approved if each.undo_window and each.binding_at]
    approval.binding_at = max(windows, default=None)
    waiting = pending(approval)
    if not (shown := waiting or approved):
        return
    before = approval.deadline, approval.risk
    longest = max(shown, key=lambda tranche: len(tranche.terms.queue()))
    for name in (*TERMS_FIELDS, *VOTE_FIELDS):
        setattr(approval, name, getattr(longest, name))
    # A tranche of medium risk is only overdue at its deadline, and must not hide one that expires.
    first = min(shown, key=lambda tranche: (tranche.risk == Risk.MEDIUM, tranche.deadline))
    approval.risk, approval.deadline = first.risk, first.deadline
    if waiting and (approval.deadline, approval.risk) != before:
        moment = deadline_clock.current_time()
        approval.attend_at = deadline_clock.next_reminder_or_deadline(approval, moment)
