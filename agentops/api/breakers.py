"""The routes under /breakers: list, trip and reset circuit breakers."""

from ninja import Router

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Listing, RequiredReason, WholeList
from agentops.guards import breakers
from agentops.guards.summaries import BreakerSummary, breaker_summaries

router = Router(tags=["controls"])


class ResetIn(RequiredReason):
    # The breaker's `trip` in an earlier answer. Without it, any opening is reset.
    trip: str | None = None


@router.get("", response=Listing[BreakerSummary])
def list_breakers(request: Request) -> WholeList:
    request.auth.require(Permission.READ_ALL)
    return WholeList(breaker_summaries(request.auth.visible_teams))


@router.post("/{scope}/{name}/trip", response=Listing[BreakerSummary])
def trip_breaker(request: Request, scope: str, name: str, payload: RequiredReason) -> WholeList:
    """The scope is tool, workflow or team."""
    breakers.trip(request.auth, scope, name, payload.reason)
    return list_breakers(request)


@router.post("/{scope}/{name}/reset", response=Listing[BreakerSummary])
def reset_breaker(request: Request, scope: str, name: str, payload: ResetIn) -> WholeList:
    """Answers 409 if `trip` is given and the breaker has opened again since."""
    breakers.reset(request.auth, scope, name, payload.reason, trip=payload.trip)
    return list_breakers(request)
