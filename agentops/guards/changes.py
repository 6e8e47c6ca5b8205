"""Releasing the kill switch and changing the policy, which take a second operator."""

from dataclasses import asdict

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.eligible import holders
from agentops.accounts.models import Role
from agentops.guards import admission, kill_switch, lapsing
from agentops.guards.policy import rehearsal, versions
from agentops.sdk.values import Json
from agentops.tasks.reasons import checked_reason
from approvals import decisions, requests
from approvals.decisions import Conflict
from approvals.models import Approval, Status
from approvals.requests import Draft


@transaction.atomic
def release(caller: Caller, reason: str, *, trip: str | None = None) -> Approval | None:
    """Returns the request, if it takes one. If `trip` names a trip, a newer one stays in force."""
    caller.require(Permission.SWITCH)
    reason = checked_reason(reason)
    if (halt := kill_switch.halt_to_release(trip)) is None:
        return None
    maker = caller.checker.id
    if settings.AGENTOPS_SINGLE_PERSON:
        kill_switch.release(caller.actor, reason, single_person=True)
    elif not holders(Role.OPERATOR, but=[maker]).exists():
        kill_switch.release(caller.actor, reason, only_operator=True)
    else:
        subject = {"args": {"reason": reason}, "halt": str(halt)}
        draft = _draft(caller, "Release the kill switch", subject, reason)
        return lapsing.pending(lapsing.RELEASE).first() or _ask(caller, lapsing.RELEASE, draft)
    return None


def propose_policy(
    caller: Caller, source: str, reason: str, *, replaces: int | None = None
) -> Approval | None:
    """Returns the request, or None if the policy needed none and is in force."""
    caller.require(Permission.PROPOSE)
    source, before = versions.tidied(source), versions.current()
    preview = rehearsal.preview(before, source)
    reason = checked_reason(reason)
    with transaction.atomic():
        admission.shut()
        if (number := versions.current().number) != before.number or replaces not in (None, number):
            raise Conflict(f"The policy has changed meanwhile. Start from version {number}.")
        if not preview.diff:
            raise ValidationError("This is the policy that is in force.")
        if settings.AGENTOPS_SINGLE_PERSON:
            versions.apply(caller.actor, source, reason=reason, single_person=True)
            return None
        subject = {"args": {"source": source, "reason": reason}, "preview": asdict(preview)}
        draft = _draft(caller, f"Replace version {number} of the policy", subject, reason)
        own = lapsing.pending(lapsing.POLICY).filter(makers=draft.makers)
        repeated = (each for each in own if each.subject["args"] == subject["args"])
        return next(repeated, None) or _ask(caller, lapsing.POLICY, draft)


@transaction.atomic
def decide(caller: Caller, approval: Approval, choice: str, digest: str, comment: str) -> Approval:
    admission.shut()
    decided = decisions.decide(approval.pk, caller.checker, choice, digest=digest, comment=comment)
    if decided.status == Status.APPROVED:
        args = decided.subject["args"]
        details = {"proposed_by": decided.context["proposed_by"], "approval": str(decided.pk)}
        if decided.tool == lapsing.RELEASE:
            # A newer trip would have made this request lapse.
            kill_switch.release(caller.actor, args["reason"], trip=None, **details)
        else:
            versions.apply(caller.actor, args["source"], reason=args["reason"], **details)
    return decided


def _draft(caller: Caller, summary: str, subject: Json, reason: str) -> Draft:
    context = {"summary": summary, "reason": reason, "proposed_by": caller.actor.name}
    reasons = [f"{caller.actor.name} says: {reason}"]
    return Draft(summary, subject, reasons, [caller.checker.id], context=context)


def _ask(caller: Caller, what: str, draft: Draft) -> Approval:
    return requests.request("change", draft, caller.actor, tool=what)
