"""The policy, limits and breakers. The lists are short, and come whole."""

from typing import Any

from ninja import Router, Schema, Status

from agentops.accounts.callers import Permission
from agentops.api.approvals import ApprovalOut
from agentops.api.schemas import Listing, Request, RequiredReason
from agentops.guards import breakers, change_requests, summaries
from agentops.guards.policy import lint, versions
from agentops.guards.policy.parser import parse
from agentops.guards.summaries import BreakerSummary, LimitSummary
from agentops.tasks import selectors

router = Router(tags=["controls"])


class PolicyIn(RequiredReason):
    source: str
    replaces: int | None = None


class ResetIn(RequiredReason):
    # The breaker's `trip` in an earlier answer. Without it, any opening is reset.
    trip: str | None = None


class PolicyOut(Schema):
    version: int
    source: str
    warnings: list[str]
    approval: ApprovalOut | None = None


@router.get("/policy", response=PolicyOut)
def get_policy(request: Request) -> dict[str, Any]:
    request.auth.require(Permission.READ_ALL)
    version = versions.current()
    warnings = lint.warnings(parse(version.source))
    return {"version": version.number, "source": version.source, "warnings": warnings}


@router.post("/policy", response={200: PolicyOut, 202: PolicyOut})
def propose_policy(request: Request, payload: PolicyIn) -> Status[dict[str, Any]]:
    """Answers with the policy in force: 202 with an `approval` while the new one waits."""
    caller = request.auth
    asked = change_requests.propose_policy(
        caller, payload.source, payload.reason, replaces=payload.replaces
    )
    if asked is None:
        return Status(200, get_policy(request))
    waiting = {"approval": selectors.visible_approvals(caller).get(pk=asked.pk)}
    return Status(
        202, get_policy(request) | waiting | {"warnings": asked.policy_subject.preview.warnings}
    )


@router.get("/limits", response=Listing[LimitSummary])
def list_limits(request: Request) -> dict[str, Any]:
    request.auth.require(Permission.READ_ALL)
    return {"items": summaries.limit_summaries(), "next": None}


@router.get("/breakers", response=Listing[BreakerSummary])
def list_breakers(request: Request) -> dict[str, Any]:
    request.auth.require(Permission.READ_ALL)
    return {"items": summaries.breaker_summaries(), "next": None}


@router.post("/breakers/{scope}/{name}/trip", response=Listing[BreakerSummary])
def trip_breaker(
    request: Request, scope: str, name: str, payload: RequiredReason
) -> dict[str, Any]:
    breakers.trip(request.auth, scope, name, payload.reason)
    return list_breakers(request)


@router.post("/breakers/{scope}/{name}/reset", response=Listing[BreakerSummary])
def reset_breaker(request: Request, scope: str, name: str, payload: ResetIn) -> dict[str, Any]:
    """Answers 409 if `trip` is given and the breaker has opened again since."""
    breakers.reset(request.auth, scope, name, payload.reason, trip=payload.trip)
    return list_breakers(request)
