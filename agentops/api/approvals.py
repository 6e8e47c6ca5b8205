"""The routes under /approvals: list and read approvals, and decide one."""

from datetime import datetime
from uuid import UUID

from django.conf import settings
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, Query, Router, Schema

from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Body, CallDescriptionOut, Listing, Paging
from agentops.db.pagination import Page
from agentops.engine.decisions import decide
from agentops.sdk.values import Json
from agentops.sdk.values.tags import unwrapped
from agentops.tasks import call_descriptions, selectors
from agentops.tasks.call_states import CallDescription
from agentops.web import as_shown, call_warnings
from approvals.models import Approval, Status
from approvals.terms import Risk
from audit.text import folded
from audit.visibility import public_name

router = Router(tags=["approvals"])


class DecisionIn(Body):
    decision: str
    digest: str
    comment: str | None = None
    result: Json = None
    args: dict[str, Json] | None = None


class DecisionOut(Schema):
    by: str = Field(validation_alias="checker.username")
    deputy_for: str | None = Field(None, validation_alias="deputy_for.username")
    decision: str = Field(validation_alias="choice")
    comment: str
    digest: str
    at: datetime


class StageOut(Schema):
    group: str | None
    count: int

    resolve_group = staticmethod(lambda stage: stage["group"] or None)


class ApprovalOut(Schema):
    id: UUID
    task: UUID | None
    team: str | None
    step: int | None
    kind: str
    tool: str
    args: Json
    summary: str
    reasons: list[str]
    is_undo: bool
    digest: str
    status: Status
    outcome: str
    stages: list[StageOut]
    votes: list[str]
    decisions: list[DecisionOut]
    risk: Risk
    deadline: datetime | None
    overdue: bool = Field(validation_alias="is_overdue")
    recallable_until: datetime | None = Field(validation_alias="binding_at")
    auto_approved: bool = Field(validation_alias="is_automatic")
    created_at: datetime
    url: str

    resolve_team = staticmethod(lambda approval: public_name(approval.team))
    resolve_args = staticmethod(lambda approval: unwrapped(approval.args))
    resolve_deadline = staticmethod(
        lambda approval: approval.due_at if approval.is_pending else None
    )

    @staticmethod
    def resolve_step(approval: Approval) -> int | None:
        return approval.step_subject.step if approval.task else None

    @staticmethod
    def resolve_is_undo(approval: Approval) -> bool:
        return approval.step_subject.is_undo if approval.task else False

    @staticmethod
    def resolve_votes(approval: Approval) -> list[str]:
        return [vote.checker.username for vote in approval.votes]

    @staticmethod
    def resolve_url(approval: Approval) -> str:
        return settings.AGENTOPS_URL + reverse("approval", args=[approval.pk])


class ApprovalInFullOut(ApprovalOut):
    call: CallDescriptionOut | None
    warnings: list[str]

    @staticmethod
    def resolve_call(approval: Approval) -> CallDescription | None:
        return call_descriptions.of_requests([approval]).get(approval.pk)

    @staticmethod
    def resolve_warnings(approval: Approval, context: dict[str, Request]) -> list[str]:
        # They quote other people's calls, and would tell an agent whether its trick was noticed.
        is_staff = context["request"].auth.may(Permission.READ_ALL)
        return call_warnings.texts_for(approval) if is_staff else []


@router.get("", response=Listing[ApprovalOut])
def list_approvals(
    request: Request,
    paging: Query[Paging],
    status: Status | None = None,
    task: UUID | None = None,
    team: str = "",
) -> Page[Approval]:
    given = {"status": status, "task": task, "team": folded(team).strip()}
    filters = {name: value for name, value in given.items() if value}
    approvals = selectors.visible_approvals(request.auth).filter(**filters)
    return paging.page_of(approvals, "created_at", ["subject"])


@router.get("/{uuid:id}", response=ApprovalInFullOut)
def get_approval(request: Request, id: UUID) -> Approval:
    return get_object_or_404(selectors.visible_approvals(request.auth), pk=id)


@router.post("/{uuid:id}/decisions", response=ApprovalOut)
def decide_approval(request: Request, id: UUID, payload: DecisionIn) -> Approval:
    approval = get_approval(request, id)
    decide(
        request.auth,
        approval,
        payload.decision,
        digest=payload.digest,
        comment=payload.comment or "",
        results=[] if payload.result is None else [payload.result],
        args=payload.args,
        shown=as_shown.record(approval, as_shown.Place.ELSEWHERE),
    )
    return get_approval(request, id)
