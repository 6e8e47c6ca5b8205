"""The page of one request, and deciding it."""

from itertools import zip_longest

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from agentops.accounts import available_checkers
from agentops.accounts.callers import Caller
from agentops.agents.plans import progress
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.console import (
    argument_fields,
    filters,
    invisible_characters,
    review_context,
    timeline,
)
from agentops.console.argument_fields import possible_values
from agentops.console.decorators import staff_page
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
STATUSES = {ValidationError: 422, PermissionDenied: 403, Conflict: 409}


@staff_page("GET", "POST")
def detail(request: HttpRequest, caller: Caller, id: str) -> HttpResponse:
    approval = get_object_or_404(selectors.visible_approvals(caller), pk=id)
    if request.method == "GET":
        return _show(request, caller, approval)
    form = request.POST
    choice, tool = form.get("decision", ""), None
    if choice == "edit" and approval.kind == "call":
        tool = registry.find_tool(get_object_or_404(Task, pk=approval.task).workflow, approval.tool)
    try:
        decided = decide(
            caller,
            approval,
            choice,
            digest=form.get("digest", ""),
            comment=form.get("comment", "").replace("\r\n", "\n"),
            results=_results(approval, form),
            args=argument_fields.changed(tool.signature, approval.args, form) if tool else None,
        )
    except (ValidationError, PermissionDenied, Conflict) as error:
        problem = explain(error)
        latest = selectors.visible_approvals(caller).get(pk=id)
        return _show(request, caller, latest, problem, STATUSES[type(error)])
    return _onward(request, caller, decided, choice)


def _onward(request: HttpRequest, caller: Caller, decided: Approval, choice: str) -> HttpResponse:
    done = "Edited" if choice == "edit" else decided.get_status_display()
    if choice == "approve" and decided.is_pending:
        done = "Your approval is counted, and more are needed"
    messages.success(request, f"{done}: {decided.summary}")
    # The inbox's filter comes along, so that one batch is cleared at a time.
    chosen = filters.Requests(request.GET)
    waiting = Approval.objects.filter(
        checkable_by(caller.checker), chosen.wanted(), status=Status.PENDING
    )
    # Onward from here, so that one which they have passed over does not keep coming back.
    waiting = waiting.order_by("deadline")
    following = waiting.filter(deadline__gte=decided.deadline).first() or waiting.first()
    # Its result has to be read, or its button for recalling has to be at hand.
    if choice == "edit" or decided.binding_at:
        following = decided
    page = reverse("approval", args=[following.pk]) if following else reverse("inbox")
    return redirect(page + chosen.query)


def _results(approval: Approval, form: QueryDict) -> list[Json]:
    """What is typed goes before an option that is picked, since a pick cannot be taken back."""
    typed = form.get("result", "").replace("\r\n", "\n").strip()
    options = approval.args["options"] if approval.kind == "question" else None
    if typed:
        # An open question is answered in words, even if they look like a number.
        return [typed] if options == [] else possible_values(typed)
    return [option for n, option in enumerate(options or ()) if form.get("option") == str(n)]


def _show(
    request: HttpRequest, caller: Caller, approval: Approval, problem: str = "", status: int = 200
) -> HttpResponse:
    context = {
        "approval": approval,
        "seats": _seats(approval),
        "refusal": why_not(approval, caller.checker),
        "checkers": available_checkers.who_can_decide(approval)[:CHECKERS_SHOWN],
        "shortage": approval.is_pending and available_checkers.describe_shortage_for(approval),
        "may_recall": is_recallable(approval) and may_recall(approval, caller.checker),
        "problem": problem,
        "max_comment": MAX_COMMENT_CHARS,
    }
    if approval.task is None:
        if approval.is_pending and approval.tool == kinds.KILL_SWITCH_RELEASE:
            context["release"] = summaries.preview_release()
        return render(request, "approvals/change.html", context, status=status)
    return render(
        request, "approvals/detail.html", context | _of_step(request, approval), status=status
    )


def _seats(approval: Approval) -> list[tuple[str, object]]:
    """Each vote that it takes, with its group and whoever has given it."""
    voters = [vote.checker for vote in approval.votes]
    return list(zip_longest(approval.terms.queue(), voters))


def _of_step(request: HttpRequest, approval: Approval) -> dict[str, object]:
    step, task = step_of(approval), get_object_or_404(Task, pk=approval.task)
    earlier = task.steps.filter(position__lt=approval.step_subject.step).exclude(label=MODEL_LABEL)
    if task.conversation:
        earlier = Step.objects.filter(task__in=family.earlier_calls(task))
    args, tool = approval.args, registry.find_tool(task.workflow, approval.tool)
    is_plan = step is not None and step.label == PLAN_STEP_LABEL
    context = {
        "arguments": args.items(),
        "hides_characters": any(
            invisible_characters.found_in(text) for text in keys_and_values(args)
        ),
        "step": step,
        "lingering": abandoned_but_running().filter(step=step),
        "task": task,
        "prompt": timeline.prompt_of(task),
        "is_plan": is_plan,
        "progress": progress.for_proposed_plan(args["plan"])
        if is_plan
        else progress.for_task(task),
        "earlier": reversed(earlier.defer("input", "output").order_by("-pk")[:EARLIER_STEPS_SHOWN]),
    }
    if not (approval.kind == "call" and approval.is_pending and step and tool):
        return context
    # What was typed over other arguments is not carried onto these.
    form = request.POST if request.POST.get("digest") == approval.digest else QueryDict()
    editing = {
        "fields": argument_fields.fields(tool.signature, args, form),
        "is_editing": form.get("decision") == "edit",
    }
    return context | editing | review_context.of_call(task, step, approval)
