"""The routes under /deputies: name a reviewer's deputy, and end that early."""

from datetime import date, datetime

from ninja import Field, Router, Schema

from agentops.accounts import deputies
from agentops.accounts.callers import Permission
from agentops.accounts.models import Delegation
from agentops.api.auth import Request
from agentops.api.schemas import Body, Listing, WholeList

router = Router(tags=["deputies"])


class DelegationIn(Body):
    deputy: str
    first_day: date | None = Field(None, alias="from", description="In UTC. By default, now.")
    last_day: date = Field(alias="until", description="In UTC. It counts too.")


class DelegationOut(Schema):
    user: str = Field(validation_alias="user.username")
    deputy: str = Field(validation_alias="deputy.username")
    starts_at: datetime
    ends_at: datetime


@router.get("", response=Listing[DelegationOut])
def list_delegations(request: Request) -> WholeList:
    """The caller's own deputy, and those whose deputy the caller is."""
    request.auth.require(Permission.READ_ALL)
    return WholeList(list(deputies.concerning(request.auth.checker.id)))


@router.post("/{user}", response=DelegationOut)
def name_deputy(request: Request, user: str, payload: DelegationIn) -> Delegation:
    """A reviewer names their own deputy. An admin can name one for someone else."""
    return deputies.name(
        request.auth, user, payload.deputy, first_day=payload.first_day, last_day=payload.last_day
    )


@router.post("/{user}/end", response=DelegationOut)
def end_delegation(request: Request, user: str) -> Delegation:
    """The deputy may end it too. Answers with the delegation as it was."""
    return deputies.end(request.auth, user)
