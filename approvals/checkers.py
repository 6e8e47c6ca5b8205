"""Who may decide a request, and who may recall an approval.

A checker decides with their own teams and groups, or else with those of an absent reviewer whose
deputy they are. While that lasts the two count as one person, both as makers and as voters.

The same rules are applied to each tranche of a batch. Whoever may decide one may decide the batch.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from django.db.models import Exists, OuterRef, Q
from django.utils.translation import gettext, gettext_lazy

from approvals.kinds import KINDS, OPEN_TO_MAKERS, Kind
from approvals.models import Approval, Status, Tranche
from audit.actors import Actor
from audit.visibility import EVERYTHING, Visibility

# A deputy stands in for this role, and for no other that the absent person has.
DELEGATED_ROLE = "reviewer"
LACKS_ROLE = {
    "reviewer": gettext_lazy("Deciding this request takes the reviewer role."),
    "operator": gettext_lazy("Deciding this request takes the operator role."),
}


@dataclass(frozen=True)
class Checker:
    """A user who wants to decide, as far as this app needs to know them."""

    id: int
    roles: Collection[str]
    groups: Collection[str]
    actor: Actor
    teams: Visibility = EVERYTHING
    # The absent people whose deputy they are now, and the id of their own deputy, if any.
    stands_in_for: Sequence["Checker"] = ()
    deputy_id: int | None = None

    def capacities(self, role: str) -> list["Checker"]:
        """Return whose teams and groups they can decide with in this role, their own first."""
        return [self, *self.stands_in_for] if role == DELEGATED_ROLE else [self]

    def counts_as(self, role: str) -> set[int]:
        """Return the ids of the users who are one person with them in this role, with their own."""
        ids = {each.id for each in self.capacities(role)}
        return ids | {self.deputy_id} if self.deputy_id and role == DELEGATED_ROLE else ids


class RefusalCode(Enum):
    NOT_IN_TEAM = auto()
    NOT_THE_ADDRESSEE = auto()
    IS_MAKER = auto()
    LACKS_ROLE = auto()
    HAS_VOTED = auto()
    NOT_IN_GROUP = auto()


@dataclass(frozen=True)
class Refusal:
    """Why someone may not decide a request. Compare the code, and only show the message."""

    code: RefusalCode
    message: str

    def __str__(self) -> str:
        return self.message


def why_never(approval: Approval, checker: Checker) -> Refusal | None:
    """Return why the checker may not decide the request at any stage, or None if they may."""
    if not _capacities_in_team(approval, checker):
        message = gettext("This request belongs to a team that you are not in.")
        return Refusal(RefusalCode.NOT_IN_TEAM, message)
    if approval.addressee not in (None, checker.id):
        message = gettext(
            "This question is for whoever started the task, and nobody else can answer it."
        )
        return Refusal(RefusalCode.NOT_THE_ADDRESSEE, message)
    is_open_to_makers = approval.kind in OPEN_TO_MAKERS
    if checker.id in approval.makers:
        message = gettext("You are a maker of this request, so someone else has to decide it.")
        return None if is_open_to_makers else Refusal(RefusalCode.IS_MAKER, message)
    if approval.role not in checker.roles:
        return Refusal(RefusalCode.LACKS_ROLE, str(LACKS_ROLE[approval.role]))
    if checker.counts_as(approval.role) & set(approval.makers) and not is_open_to_makers:
        message = gettext(
            "A maker of this request is your deputy, or you are theirs. "
            "The two of you count as one person, so someone else has to decide it."
        )
        return Refusal(RefusalCode.IS_MAKER, message)
    return None


def why_not(approval: Approval, checker: Checker) -> Refusal | None:
    """Return why the checker may not decide the request now, or None if they may."""
    refusals = [why_not_vote(each, checker) for each in ballots(approval)]
    return refusals[0] if all(refusals) else None


def ballots(approval: Approval) -> list[Approval]:
    """Return what is being voted on: a batch's pending tranches, or else the request itself."""
    pending = approval.tranches.filter(status=Status.PENDING) if approval.is_batch else ()
    return [tranche.as_request() for tranche in pending] or [approval]


def why_not_vote(approval: Approval, checker: Checker) -> Refusal | None:
    """Return why the checker may not give the next vote on one of a request's `ballots`."""
    if refusal := why_never(approval, checker):
        return refusal
    if checker.id in approval.voters:
        message = gettext("You have already approved this request, and a person counts once.")
        return Refusal(RefusalCode.HAS_VOTED, message)
    if _has_voted(approval, checker):
        message = gettext(
            "Your deputy, or someone whose deputy you are, has already approved this request. "
            "The two of you count as one vote."
        )
        return Refusal(RefusalCode.HAS_VOTED, message)
    if not _capacity_among(approval, checker, [approval.group]):
        return Refusal(RefusalCode.NOT_IN_GROUP, _whose_turn_it_is(approval, checker))
    return None


def may_object(approval: Approval, checker: Checker) -> bool:
    """Whether the checker has voted, or could have voted at a stage that is over.

    They may still reject the request or send it back. Otherwise a colleague who was a second
    quicker to approve would silence them.
    """
    return any(has_had_a_turn(each, checker) for each in ballots(approval))


def has_had_a_turn(approval: Approval, checker: Checker) -> bool:
    """Whether the checker may object to one of a request's `ballots`."""
    stages_so_far = approval.terms.queue()[: len(approval.voters)]
    could_have = bool(_capacity_among(approval, checker, stages_so_far))
    return not why_never(approval, checker) and (could_have or _has_voted(approval, checker))


def may_recall(approval: Approval, checker: Checker) -> bool:
    """Whether this person is a maker, has voted, or could have voted at one of the stages."""
    is_in_a_stage = bool(_capacity_among(approval, checker, approval.terms.queue()))
    is_checker = approval.role in checker.roles and is_in_a_stage
    has_a_part = checker.id in (*approval.makers, *approval.voters)
    return is_checker or (has_a_part and bool(_capacities_in_team(approval, checker)))


def absent_person(approval: Approval, checker: Checker) -> Checker | None:
    """Return for whom the checker would decide the request, or None if in their own right."""
    capacity = (
        _capacity_among(approval, checker, [approval.group] if approval.is_pending else [])
        or _capacity_among(approval, checker, approval.terms.queue())
        or next(iter(_capacities_in_team(approval, checker)), checker)
    )
    return None if capacity is checker else capacity


def checkable_by(checker: Checker) -> Q:
    """Return the condition for the requests that the checker may decide now: `why_not` in SQL."""
    # A maker needs no role for the kinds that are open to makers.
    roles = {
        rules.role
        for rules in KINDS.values()
        if rules.role in checker.roles or rules.open_to_makers
    }
    checkable = Q()
    for role in sorted(roles):
        of_role = Q(kind__in=[kind for kind, rules in KINDS.items() if rules.role == role])
        capacities, ids = checker.capacities(role), sorted(checker.counts_as(role))
        is_open = Q(kind__in=OPEN_TO_MAKERS)
        if role in checker.roles:
            is_independent = ~Q(makers__overlap=ids) | is_open
        else:
            is_independent = is_open & Q(makers__contains=[checker.id])
        has_turn = Q(
            *(each.teams.condition() & Q(group__in=["", *each.groups]) for each in capacities),
            _connector=Q.OR,
        )
        has_voted = Q(voters__overlap=ids) | Q(voted_for__overlap=ids)
        may_vote = has_turn & ~has_voted
        if role == KINDS[Kind.BATCH].role:
            may_vote = ~Q(kind=Kind.BATCH) & may_vote | _has_turn_in_a_tranche(capacities, ids)
        checkable |= of_role & is_independent & may_vote
    return checkable & not_for_others(checker.id)


def not_for_others(user_id: int | None) -> Q:
    """Return the condition that leaves out the questions that are for one other person."""
    return Q(addressee=None) | Q(addressee=user_id)


def _whose_turn_it_is(approval: Approval, checker: Checker) -> str:
    if not has_had_a_turn(approval, checker):
        message = gettext("It is now the turn of the group {group}, which you are not in.")
    elif approval.is_batch:
        message = gettext(
            "It already has the approval of your group, and now waits for {group}. "
            "You can still reject it."
        )
    else:
        message = gettext(
            "It already has the approval of your group, and now waits for {group}. "
            "You can still reject it or send it back."
        )
    return message.format(group=approval.group)


def _has_turn_in_a_tranche(capacities: list[Checker], ids: list[int]) -> Q:
    open_to_them = Tranche.objects.filter(approval=OuterRef("pk"), status=Status.PENDING)
    open_to_them = open_to_them.exclude(voters__overlap=ids).exclude(voted_for__overlap=ids)
    has_turn = (
        each.teams.condition() & Q(Exists(open_to_them.filter(group__in=["", *each.groups])))
        for each in capacities
    )
    return Q(kind=Kind.BATCH) & Q(*has_turn, _connector=Q.OR)


def _has_voted(approval: Approval, checker: Checker) -> bool:
    return bool(checker.counts_as(approval.role) & {*approval.voters, *approval.voted_for})


def _capacities_in_team(approval: Approval, checker: Checker) -> list[Checker]:
    return [each for each in checker.capacities(approval.role) if approval.team in each.teams]


def _capacity_among(approval: Approval, checker: Checker, groups: list[str]) -> Checker | None:
    """Return the first capacity in which the checker is in the team and in one of the groups."""
    in_team = _capacities_in_team(approval, checker)
    return next((each for each in in_team if not {"", *each.groups}.isdisjoint(groups)), None)
