"""The page of one request for a decision, and deciding it. The list of them is in `inbox`."""

from itertools import zip_longest
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.accounts.models import User
from agentops.agents.plans import progress
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.console import argument_fields, invisible_characters, review_context, timeline
from agentops.console.decorators import staff_page
from agentops.console.filters import ApprovalFilter
from agentops.console.forms import read_textarea
from agentops.engine.decisions import decide, step_of
from agentops.exceptions import Conflict, explain
from agentops.guards import summaries
from agentops.sdk import registry
from agentops.sdk.replies import MODEL_LABEL
from agentops.sdk.values import Json
from agentops.tasks import family, selectors
from agentops.tasks.models import Step, Task
from agentops.tasks.selectors import abandoned_but_running
from approvals import kinds
from approvals.checkers import checkable_by, may_recall, why_not
from approvals.decisions import is_recallable
from approvals.kinds import MAX_COMMENT_CHARS
from approvals.models import Approval, Status
from audit.text import keys_and_values

EARLIER_STEPS_SHOWN = 10
CHECKERS_SHOWN = 10
HTTP_STATUS_BY_ERROR = {ValidationError: 422, PermissionDenied: 403, Conflict: 409}


@staff_page("GET", "POST")
def detail(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a request, or record the posted decision and go on to the next request."""
    approval = get_object_or_404(selectors.visible_approvals(caller), pk=id)
    if request.method == "GET":
        return _render(request, caller, approval)
    posted = request.POST
    choice = posted.get("decision", "")
    try:
        decided = decide(
            caller,
            approval,
            choice,
            digest=posted.get("digest", ""),
            comment=read_textarea(posted, "comment"),
            results=_posted_results(approval, posted),
            args=_posted_edits(approval, posted) if choice == "edit" else None,
        )
    except (ValidationError, PermissionDenied, Conflict) as error:
        latest = selectors.visible_approvals(caller).get(pk=id)
        return _render(request, caller, latest, explain(error), HTTP_STATUS_BY_ERROR[type(error)])
    messages.success(request, _confirmation(decided, choice))
    return redirect(_next_url(request, caller, decided, choice))


def _posted_results(approval: Approval, posted: QueryDict) -> list[Json]:
    """Return what the answer or the result that was posted could mean, likeliest first."""
    text = read_textarea(posted, "result").strip()
    options = approval.args["options"] if approval.kind == "question" else None
    # Typed text wins over a picked option, because a radio button cannot be cleared.
    if text:
        # A question without options is answered in words, even if they look like a number.
        return [text] if options == [] else argument_fields.possible_values(text)
    picked = posted.get("option")
    return [option for index, option in enumerate(options or ()) if str(index) == picked]


def _posted_edits(approval: Approval, posted: QueryDict) -> dict[str, Json] | None:
    """Return the changed arguments, or None if this is not a call of a tool that is loaded."""
    if approval.kind != "call":
        return None
    task = get_object_or_404(Task, pk=approval.task)
    tool = registry.find_tool(task.workflow, approval.tool)
    return argument_fields.read_edits(tool.signature, approval.args, posted) if tool else None


def _confirmation(decided: Approval, choice: str) -> str:
    if choice == "edit":
        return f"Edited: {decided.summary}"
    if choice == "approve" and decided.is_pending:
        return f"Your approval is counted, and more are needed: {decided.summary}"
    return f"{decided.get_status_display()}: {decided.summary}"


def _next_url(request: HttpRequest, caller: Caller, decided: Approval, choice: str) -> str:
    """Return the address of the next request that the caller can decide, or else the inbox's."""
    # The inbox's filters are kept, so that a checker can clear one batch at a time.
    decidable = Approval.objects.filter(checkable_by(caller.checker), status=Status.PENDING)
    filters = ApprovalFilter(request.GET, decidable.order_by("deadline"))
    next_approval: Approval | None
    if choice == "edit" or decided.binding_at:
        # They stay, to read the edited call or to have the button for recalling at hand.
        next_approval = decided
    else:
        # Later deadlines come first, so that a request that they skipped does not keep returning.
        later = filters.qs.filter(deadline__gte=decided.deadline)
        next_approval = later.first() or filters.qs.first()
    url = reverse("approval", args=[next_approval.pk]) if next_approval else reverse("inbox")
    return url + filters.query_string


def _render(
    request: HttpRequest, caller: Caller, approval: Approval, problem: str = "", status: int = 200
) -> HttpResponse:
    context = {
        "approval": approval,
        "required_votes": _required_votes(approval),
        "refusal": why_not(approval, caller.checker),
        "checkers": available_checkers.who_can_decide(approval)[:CHECKERS_SHOWN],
        "shortage": approval.is_pending and available_checkers.describe_shortage_for(approval),
        "may_recall": is_recallable(approval) and may_recall(approval, caller.checker),
        "problem": problem,
        "max_comment": MAX_COMMENT_CHARS,
    }
    if approval.task is None:
        template = "approvals/change.html"
        context |= _change_context(approval)
    else:
        template = "approvals/detail.html"
        context |= _step_context(request, approval)
    return render(request, template, context, status=status)


def _required_votes(approval: Approval) -> list[tuple[str, User | None]]:
    """Return the group of each vote that is needed, and who has given it, if anyone has."""
    voters = [vote.checker for vote in approval.votes]
    return list(zip_longest(approval.terms.queue(), voters))


def _change_context(approval: Approval) -> dict[str, object]:
    """Return the context of a request to change the policy or to release the kill switch."""
    context: dict[str, object] = {"is_policy_change": approval.tool == kinds.POLICY_CHANGE}
    if approval.is_pending and approval.tool == kinds.KILL_SWITCH_RELEASE:
        context["release"] = summaries.preview_release()
    return context


def _step_context(request: HttpRequest, approval: Approval) -> dict[str, object]:
    """Return the context of a request that is about a step of a task."""
    task = get_object_or_404(Task, pk=approval.task)
    step = step_of(approval)
    args = approval.args
    is_plan = step is not None and step.label == PLAN_STEP_LABEL
    plan_progress = progress.for_proposed_plan(args["plan"]) if is_plan else progress.for_task(task)
    context = {
        "arguments": args.items(),
        "hides_characters": any(map(invisible_characters.found_in, keys_and_values(args))),
        "step": step,
        "attempts_still_running": abandoned_but_running().filter(step=step),
        "task": task,
        "prompt": timeline.agent_prompt(task),
        "is_plan": is_plan,
        "progress": plan_progress,
        "earlier": _earlier_steps(task, approval),
    }
    tool = registry.find_tool(task.workflow, approval.tool)
    if approval.kind == "call" and approval.is_pending and step and tool:
        # If the call has changed meanwhile, what was typed over its old arguments is dropped.
        posted = request.POST if request.POST.get("digest") == approval.digest else QueryDict()
        context["fields"] = argument_fields.edit_fields(tool.signature, args, posted)
        context["is_editing"] = posted.get("decision") == "edit"
        context["review"] = review_context.for_call(task, step, tool, approval)
    return context


def _earlier_steps(task: Task, approval: Approval) -> list[Step]:
    """Return the last steps of the task or its conversation before this one, oldest first."""
    if task.conversation:
        steps = Step.objects.filter(task__in=family.earlier_calls(task))
    else:
        steps = task.steps.filter(position__lt=approval.step_subject.step)
        steps = steps.exclude(label=MODEL_LABEL)
    newest_first = steps.defer("input", "output").order_by("-pk")[:EARLIER_STEPS_SHOWN]
    return list(reversed(newest_first))
