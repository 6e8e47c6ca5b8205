"""Who may decide an approval."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Q

from approvals.kinds import KINDS, OPEN_TO_MAKERS
from approvals.models import Approval
from audit.actors import Actor


@dataclass(frozen=True)
class Checker:
    id: int
    roles: Collection[str]
    groups: Collection[str]
    actor: Actor


def why_never(approval: Approval, checker: Checker) -> str | None:
    if checker.id in approval.makers:
        if approval.kind in OPEN_TO_MAKERS:
            return None
        return "You are a maker of this request, so someone else has to decide it."
    if approval.role not in checker.roles:
        return f"Deciding this request takes the {approval.role} role."
    return None


def why_not(approval: Approval, checker: Checker) -> str | None:
    if refusal := why_never(approval, checker):
        return refusal
    if checker.id in approval.voters:
        return "You have already approved this request, and a person counts once."
    if approval.group and approval.group not in checker.groups:
        return f"It is now the turn of the group {approval.group}, which you are not in."
    return None


def checkable_by(checker: Checker) -> Q:
    """The approvals for which `why_not` has no reason."""
    kinds = [name for name, kind in KINDS.items() if kind.role in checker.roles]
    made = Q(makers__contains=[checker.id])
    has_turn = Q(group__in=["", *checker.groups]) & ~Q(voters__contains=[checker.id])
    return Q(kind__in=kinds) & ~made & has_turn | Q(kind__in=OPEN_TO_MAKERS) & made


def may_recall(approval: Approval, checker: Checker) -> bool:
    is_in_a_stage = not {"", *checker.groups}.isdisjoint(approval.terms.queue())
    is_checker = approval.role in checker.roles and is_in_a_stage
    return is_checker or checker.id in (*approval.makers, *approval.voters)
