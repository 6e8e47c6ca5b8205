"""GET /limits: the policy's limits, and how much of each has been used."""

from ninja import Router

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Listing, WholeList
from agentops.guards.summaries import LimitSummary, limit_summaries

router = Router(tags=["controls"])


@router.get("", response=Listing[LimitSummary])
def list_limits(request: Request) -> WholeList:
    request.auth.require(Permission.READ_ALL)
    return WholeList(limit_summaries(request.auth.visible_teams))
