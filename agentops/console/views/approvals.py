"""The page of one request for a decision, and deciding it. The list of them is in `inbox`.

After a decision the checker stays on the page, and sees what has become of the call. If the next
request opened by itself, a second click could land on its Approve button.
"""

from dataclasses import replace
from itertools import zip_longest
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.console import decision_forms, request_page, unsent_forms
from agentops.console.argument_forms import ArgumentsForm
from agentops.console.decorators import staff_page
from agentops.console.filters import ApprovalFilter
from agentops.console.forms import NeedsAcceptance
from agentops.console.views import batches
from agentops.exceptions import Conflict, explain
from agentops.tasks import consequences, selectors
from agentops.tasks.models import Task
from agentops.tasks.plain_words import plain_summary
from agentops.web import as_shown, circumstances
from approvals import kinds
from approvals.checkers import absent_person, may_object, may_recall, why_not
from approvals.decisions import is_recallable
from approvals.kinds import MAX_COMMENT_CHARS, Choice, Kind
from approvals.models import Approval, Status
from audit import phrases
from audit.visibility import ALL_TEAMS


@staff_page("GET", "POST", not_done=gettext_lazy("Nothing was decided."))
def detail(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a request, or record the posted decision."""
    approval = get_object_or_404(selectors.visible_approvals(caller), pk=id)
    pending = selectors.listed_approvals(caller).filter(status=Status.PENDING)
    filters = ApprovalFilter(request.GET, pending.prefetch_related(None))
    if approval.is_batch:
        return batches.show_or_decide(request, caller, approval, filters)
    task = selectors.visible_tasks(caller).get(pk=approval.task) if approval.task else None
    if request.method == "GET":
        return _render(request, caller, approval, task, filters)
    try:
        fields = None if why_not(approval, caller.checker) else _fields(request, approval, task)
        decided = decision_forms.decide(caller, approval, request.POST, fields)
    except (ValidationError, NeedsAcceptance, PermissionDenied, Conflict) as error:
        latest = selectors.visible_approvals(caller).get(pk=id)
        return _render(request, caller, latest, task, filters, error)
    messages.success(request, _confirmation(caller, decided, request.POST["decision"]))
    # Whoever approves a policy may thereby lose the right to see its request. A copy of
    # the caller reads the teams afresh.
    if decided.team == ALL_TEAMS and not replace(caller).visible_teams.is_all:
        return redirect("policy")
    return redirect(reverse("approval", args=[id], query=filters.active))


def _fields(request: HttpRequest, approval: Approval, task: Task | None) -> ArgumentsForm | None:
    typed = unsent_forms.typed(request)
    return decision_forms.fields_for(approval, task, typed, as_json="json" in request.GET)


def _confirmation(caller: Caller, decided: Approval, choice: str) -> str:
    others = [vote.checker.username for vote in decided.votes if vote.checker != caller.user]
    if choice == Choice.EDIT:
        template = gettext("Edited, and not yet approved: {summary}")
    elif decided.is_pending:
        template = gettext("Your approval is counted, and more are needed: {summary}")
    elif others and choice in (Choice.REJECT, Choice.SEND_BACK):
        template = gettext("{outcome}, although {others} had approved it: {summary}")
    elif decided.kind == Kind.OUTCOME:
        # These outcomes have a colon of their own.
        template = gettext("{outcome}. {summary}")
    else:
        template = gettext("{outcome}: {summary}")
    summary = plain_summary(decided.summary)
    return template.format(outcome=decided.outcome, others=phrases.listed(others), summary=summary)


def _render(
    request: HttpRequest,
    caller: Caller,
    approval: Approval,
    task: Task | None,
    filters: ApprovalFilter,
    error: Exception | None = None,
) -> HttpResponse:
    refusal = why_not(approval, caller.checker)
    voters = [vote.by for vote in approval.votes]
    on_page = circumstances.of_request(approval)
    context: dict[str, object] = {
        "approval": approval,
        # The group of each vote that is needed, and who has given it, if anyone has.
        "required_votes": list(zip_longest(approval.terms.queue(), voters)),
        "refusal": refusal,
        "checkers": request_page.checkers(approval),
        "shortage": approval.is_pending and available_checkers.describe_shortage_for(approval),
        "may_object": may_object(approval, caller.checker),
        "may_recall": is_recallable(approval) and may_recall(approval, caller.checker),
        "fields": None if refusal else _fields(request, approval, task),
        "filters": filters,
        "problem": explain(error) if error else "",
        "acceptance": error if isinstance(error, NeedsAcceptance) else None,
        "max_comment": MAX_COMMENT_CHARS,
        "circumstances": on_page,
        "call": on_page.call,
        "absent": None if refusal else absent_person(approval, caller.checker),
        "shown": as_shown.signed_field(approval, on_page),
    }
    if refusal or not approval.is_pending:
        context |= request_page.onward(caller, approval, filters)
    elif approval.kind == Kind.CALL:
        context["shortage_after_edit"] = available_checkers.describe_shortage(
            approval.role,
            approval.terms.seats(),
            [*approval.makers, caller.checker.id],
            approval.team,
        )
    if task:
        template = "approvals/detail.html"
        context |= request_page.context_for(approval, task)
    else:
        template = "approvals/change.html"
        context["is_policy_change"] = approval.tool == kinds.POLICY_CHANGE
        if approval.is_pending and approval.tool == kinds.KILL_SWITCH_RELEASE:
            context["release"] = on_page.release or consequences.preview_release(
                caller.visible_teams
            )
    return render(request, template, context, status=decision_forms.http_status(error))
