"""Releasing the kill switch and changing the policy, which take a second operator."""

from collections.abc import Mapping

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission, clean_reason
from agentops.accounts.models import Role, User
from agentops.accounts.users import users_with_role
from agentops.exceptions import Conflict
from agentops.guards import admission_lock, kill_switch
from agentops.guards.models import Halt
from agentops.guards.policy import previews, versions
from agentops.guards.policy.parser import parse
from agentops.guards.wording import ChangeNote
from agentops.sdk.values import Json
from approvals import decisions, kinds, requests
from approvals.models import Approval, Status
from approvals.reasons import Reason
from approvals.requests import Draft
from approvals.subjects import PolicySubject, ReleaseSubject, Subject
from audit import messages
from audit.visibility import EVERYTHING, NO_TEAM


@transaction.atomic
def request_release(caller: Caller, reason: str, *, trip: str | None = None) -> Approval | None:
    """Ask a second operator to release the kill switch, and return that request.

    Returns None if no request is needed: the switch is not tripped, or there is nobody else to ask
    and so it has been released at once. Raises Conflict if `trip` is not the latest trip.
    """
    caller.require(Permission.SWITCH)
    reason = clean_reason(reason)
    if (halt := kill_switch.halt_to_release(trip)) is None:
        return None
    if refusal := why_not_release(caller, halt):
        raise PermissionDenied(refusal)
    maker = caller.checker.id
    if settings.AGENTOPS_SINGLE_PERSON:
        kill_switch.release(caller.actor, reason, single_person=True)
    elif not users_with_role(Role.OPERATOR, but=[maker]).exists():
        kill_switch.release(caller.actor, reason, only_operator=True)
    else:
        subject = ReleaseSubject(reason, halt=halt.description)
        draft = _draft(caller, ChangeNote.RELEASE_THE_SWITCH(), subject, reason)
        pending = requests.pending_changes(kinds.KILL_SWITCH_RELEASE).first()
        return pending or _open_request(caller, kinds.KILL_SWITCH_RELEASE, draft)
    return None


def why_not_release(caller: Caller, halt: Halt) -> str | None:
    """Return why the caller may not ask for the release, which may be for work they cannot see."""
    user = User.objects.filter(username=halt.by).first()
    if caller.own_teams.covers(caller.teams.seen_by(user.groups) if user else EVERYTHING):
        return None
    return gettext(
        "{person} sees teams that you do not, and may have halted for one of those. "
        "Ask them, or someone who oversees all teams, for the release."
    ).format(person=halt.by)


def propose_policy(
    caller: Caller, source: str, reason: str, *, replaces: int | None = None
) -> Approval | None:
    """Ask a second operator to put a policy in force, and return that request.

    In single-person mode the policy is applied at once, and this returns None. Raises Conflict if
    `replaces` is not the number of the version in force.
    """
    require_may_propose(caller)
    source, before = versions.normalize_source(source), versions.current()
    preview = previews.preview(before, source)
    reason = clean_reason(reason)
    with transaction.atomic():
        admission_lock.acquire()
        number = versions.current().number
        if number != before.number or replaces not in (None, number):
            refusal = gettext("The policy has changed meanwhile. Start from version {number}.")
            raise Conflict(refusal.format(number=number))
        if not preview.diff:
            raise ValidationError(gettext("This is the policy that is in force."))
        if settings.AGENTOPS_SINGLE_PERSON:
            versions.apply(caller.actor, source, reason=reason, single_person=True)
            return None
        subject = PolicySubject(source, reason, preview)
        draft = _draft(caller, ChangeNote.REPLACE_THE_POLICY(number=number), subject, reason)
        own = requests.pending_changes(kinds.POLICY_CHANGE).filter(makers=draft.makers)
        repeated = (request for request in own if request.args == subject.to_json()["args"])
        team = versions.team_of_change(before.policy, parse(source).policy)
        return next(repeated, None) or _open_request(caller, kinds.POLICY_CHANGE, draft, team)


def require_may_propose(caller: Caller) -> None:
    """Raise PermissionDenied unless the caller has the role, and oversees any teams there are."""
    caller.require(Permission.PROPOSE)
    if not caller.own_teams.is_all:
        raise PermissionDenied(
            gettext("Only someone who oversees all teams can change this policy.")
        )


@transaction.atomic
def decide(
    caller: Caller,
    approval: Approval,
    choice: str,
    digest: str,
    comment: str,
    shown: Mapping[str, Json] | None = None,
) -> Approval:
    """Record a decision on a change request, and make the change if it is now approved."""
    admission_lock.acquire()
    decided = decisions.decide(
        approval.pk, caller.checker, choice, digest=digest, comment=comment, shown=shown
    )
    if decided.status == Status.APPROVED:
        details = {"proposed_by": decided.context["proposed_by"], "approval": str(decided.pk)}
        if decided.tool == kinds.KILL_SWITCH_RELEASE:
            # A newer trip would have withdrawn this request.
            kill_switch.release(caller.actor, decided.release_subject.reason, trip=None, **details)
        else:
            proposal = decided.policy_subject
            versions.apply(caller.actor, proposal.source, reason=proposal.reason, **details)
    return decided


def _draft(caller: Caller, summary: str, subject: Subject, reason: str) -> Draft:
    context: dict[str, Json] = messages.sentence_fields("summary", summary)
    context |= {"reason": reason, "proposed_by": caller.actor.name}
    reasons: list[str] = [Reason.PROPOSER_SAYS(person=caller.actor.name, reason=reason)]
    return Draft(summary, subject, reasons, [caller.checker.id], context=context)


def _open_request(caller: Caller, what: str, draft: Draft, team: str = NO_TEAM) -> Approval:
    return requests.create("change", draft, caller.actor, team=team, tool=what)
