"""The routes of /policy: read the policy, and propose a new one."""

from typing import Any

from ninja import Router, Schema, Status

from agentops.accounts.callers import Permission
from agentops.api.approvals import ApprovalOut
from agentops.api.auth import Request
from agentops.api.schemas import RequiredReason
from agentops.guards import change_requests
from agentops.guards.policy import excerpts, lint, versions
from agentops.guards.policy.parser import parse
from agentops.tasks import selectors

router = Router(tags=["controls"])


class PolicyIn(RequiredReason):
    source: str
    replaces: int | None = None


class PolicyOut(Schema):
    version: int
    source: str
    warnings: list[str]
    approval: ApprovalOut | None = None


@router.get("", response=PolicyOut)
def get_policy(request: Request) -> dict[str, Any]:
    """Someone who does not oversee all teams gets only the parts that apply to their own."""
    caller = request.auth
    caller.require(Permission.READ_ALL)
    version, visible = versions.current(), caller.visible_teams
    return {
        "version": version.number,
        "source": excerpts.for_teams(version.source, caller.teams, visible),
        "warnings": lint.warnings(parse(version.source)) if visible.is_all else [],
    }


@router.post("", response={200: PolicyOut, 202: PolicyOut})
def propose_policy(request: Request, payload: PolicyIn) -> Status[dict[str, Any]]:
    """Answers with the policy in force: 202 with an `approval` while the new one waits."""
    approval = change_requests.propose_policy(
        request.auth, payload.source, payload.reason, replaces=payload.replaces
    )
    if approval is None:
        return Status(200, get_policy(request))
    proposal = {
        "approval": selectors.visible_approvals(request.auth).get(pk=approval.pk),
        "warnings": approval.policy_subject.preview.warnings,
    }
    return Status(202, get_policy(request) | proposal)
