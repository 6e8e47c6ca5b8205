"""GET /tools: the tools that the apps declare, and how long their attempts take."""

from ninja import Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Listing, WholeList
from agentops.health import latency

router = Router(tags=["catalogue"])


class ToolOut(Schema):
    name: str
    effect: str
    timeout: float | None
    p95: float | None
    attempts: int


@router.get("", response=Listing[ToolOut])
def list_tools(request: Request) -> WholeList:
    request.auth.require(Permission.READ_ALL)
    return WholeList(latency.tool_latencies(request.auth.visible_teams))
