"""Who may decide a request, and who may recall an approval."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from django.db.models import Q

from approvals.kinds import KINDS, OPEN_TO_MAKERS
from approvals.models import Approval
from audit.actors import Actor


@dataclass(frozen=True)
class Checker:
    """A user who wants to decide, as far as this app needs to know them."""

    id: int
    roles: Collection[str]
    groups: Collection[str]
    actor: Actor


class RefusalCode(Enum):
    IS_MAKER = auto()
    LACKS_ROLE = auto()
    HAS_VOTED = auto()
    NOT_IN_GROUP = auto()


@dataclass(frozen=True)
class Refusal:
    """Why someone may not decide a request. Compare the code, and show the message."""

    code: RefusalCode
    message: str

    def __str__(self) -> str:
        return self.message


def why_never(approval: Approval, checker: Checker) -> Refusal | None:
    """Return why the checker may not decide the request at any stage, or None if they may."""
    if checker.id in approval.makers:
        if approval.kind in OPEN_TO_MAKERS:
            return None
        message = "You are a maker of this request, so someone else has to decide it."
        return Refusal(RefusalCode.IS_MAKER, message)
    if approval.role not in checker.roles:
        message = f"Deciding this request takes the {approval.role} role."
        return Refusal(RefusalCode.LACKS_ROLE, message)
    return None


def why_not(approval: Approval, checker: Checker) -> Refusal | None:
    """Return why the checker may not decide the request now, or None if they may."""
    if refusal := why_never(approval, checker):
        return refusal
    if checker.id in approval.voters:
        message = "You have already approved this request, and a person counts once."
        return Refusal(RefusalCode.HAS_VOTED, message)
    if approval.group and approval.group not in checker.groups:
        message = f"It is now the turn of the group {approval.group}, which you are not in."
        if may_object(approval, checker):
            message = (
                f"It already has the approval of your group, and now waits for {approval.group}. "
                "You can still reject it or send it back."
            )
        return Refusal(RefusalCode.NOT_IN_GROUP, message)
    return None


def may_object(approval: Approval, checker: Checker) -> bool:
    """Whether the checker has voted, or could have voted at a stage that is over.

    They may still reject the request or send it back. Otherwise a colleague who was a second
    quicker to approve would silence them.
    """
    stages_so_far = approval.terms.queue()[: len(approval.voters)]
    has_had_a_turn = not {"", *checker.groups}.isdisjoint(stages_so_far)
    return not why_never(approval, checker) and (has_had_a_turn or checker.id in approval.voters)


def checkable_by(checker: Checker) -> Q:
    """Return the condition for the requests that the checker may decide now: `why_not` in SQL."""
    has_role = Q(kind__in=[kind for kind, rules in KINDS.items() if rules.role in checker.roles])
    is_maker = Q(makers__contains=[checker.id])
    may_vote_next = Q(group__in=["", *checker.groups]) & ~Q(voters__contains=[checker.id])
    return (has_role & ~is_maker & may_vote_next) | (Q(kind__in=OPEN_TO_MAKERS) & is_maker)


def may_recall(approval: Approval, checker: Checker) -> bool:
    """Whether this person is a maker, has voted, or could have voted at one of the stages."""
    is_in_a_stage = not {"", *checker.groups}.isdisjoint(approval.terms.queue())
    is_checker = approval.role in checker.roles and is_in_a_stage
    return is_checker or checker.id in (*approval.makers, *approval.voters)
