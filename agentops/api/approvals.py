"""The routes under /approvals: list and read approvals, decide one, and follow a batch."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from agentops.accounts import users
from agentops.accounts.callers import Permission
from agentops.api.auth import Request
from agentops.api.schemas import Body, CallDescriptionOut, Listing, MoneyOut, Paging, reason_in
from agentops.api.schemas import Reason as ReasonIn
from agentops.db.pagination import Page
from agentops.engine.batches import decisions as batch_decisions
from agentops.engine.decisions import decide
from agentops.page_urls import page_url
from agentops.sdk.batches import MAX_LINES
from agentops.sdk.values import Json
from agentops.sdk.values.tags import unwrapped
from agentops.tasks import batch_progress, call_descriptions, selectors
from agentops.tasks.call_states import CallDescription
from agentops.tasks.models import Batch, Flag, Line, LineStatus
from agentops.web import as_shown, call_warnings
from approvals.models import Approval, Status
from approvals.reasons import Reason
from approvals.terms import Risk
from audit.text import folded
from audit.visibility import public_name

router = Router(tags=["approvals"])


LineNumber = Annotated[int, Field(strict=True, ge=1, le=MAX_LINES)]


class DecisionIn(Body):
    decision: str
    digest: str
    comment: str | None = None
    result: Json = None
    args: dict[str, Json] | None = None
    drop: Annotated[list[LineNumber], Field(max_length=MAX_LINES)] = []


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
    evidence: list[Json]
    summary: str
    reasons: list[str]
    is_undo: bool
    digest: str
    status: Status
    outcome: str
    withdrawn_because: str
    addressee: str | None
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
    def resolve_addressee(approval: Approval) -> str | None:
        return users.name_of(approval.addressee) if approval.addressee else None

    @staticmethod
    def resolve_step(approval: Approval) -> int | None:
        return approval.step_subject.step if approval.task else None

    @staticmethod
    def resolve_evidence(approval: Approval) -> list[Json]:
        return approval.step_subject.evidence if approval.task else []

    @staticmethod
    def resolve_is_undo(approval: Approval) -> bool:
        return approval.step_subject.is_undo if approval.task else False

    @staticmethod
    def resolve_votes(approval: Approval) -> list[str]:
        return [vote.checker.username for vote in approval.votes]

    @staticmethod
    def resolve_url(approval: Approval) -> str:
        return page_url("approval", approval.pk)


class LineOut(Schema):
    line: int = Field(validation_alias="number")
    args: Json
    amount: MoneyOut | None = Field(validation_alias="money")
    status: LineStatus
    reasons: list[str]
    summary: str
    error: str | None
    exceptions: list[Flag]
    evidence: list[Json]
    task: UUID | None = Field(validation_alias="task_id")

    resolve_args = staticmethod(lambda line: unwrapped(line.args))
    resolve_reasons = staticmethod(lambda line: line.reasons or [Reason.LINE_OF_A_BATCH()])
    resolve_error = staticmethod(lambda line: line.error or None)

    @staticmethod
    def resolve_exceptions(line: Line, context: dict[str, Request]) -> list[str]:
        # As with warnings, an agent must not learn whether its trick was noticed.
        return line.flags if context["request"].auth.may(Permission.READ_ALL) else []


class TallyOut(Schema):
    standing: str
    label: str
    count: int
    amounts: list[str]


class ApprovalInFullOut(ApprovalOut):
    call: CallDescriptionOut | None
    warnings: list[str]
    progress: list[TallyOut] | None = Field(description="For a batch: where its lines stand")

    @staticmethod
    def resolve_progress(approval: Approval) -> list[dict[str, Json]] | None:
        if not approval.is_batch:
            return None
        tallies = batch_progress.of_batch(Batch.objects.get(pk=approval.pk)).tallies
        return [
            {"standing": standing.value, "label": str(standing.label), **vars(tally)}
            for standing, tally in tallies.items()
        ]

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
        drop=payload.drop,
        shown=as_shown.record(approval, as_shown.Place.ELSEWHERE),
    )
    return get_approval(request, id)


@router.get("/{uuid:id}/lines", response=Listing[LineOut])
def list_lines(
    request: Request, id: UUID, paging: Query[Paging], status: LineStatus | None = None
) -> Page[Line]:
    lines = selectors.visible_batch(request.auth, id).lines.all()
    return paging.page_of(lines.filter(status=status) if status else lines, "number", ["args"])


@router.post("/{uuid:id}/stop", response=ApprovalInFullOut)
def stop_batch(request: Request, id: UUID, payload: ReasonIn | None = None) -> Approval:
    batch = selectors.visible_batch(request.auth, id)
    batch_decisions.stop(request.auth, batch, reason_in(payload))
    return get_approval(request, id)
