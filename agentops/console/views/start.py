"""The pages for starting a task: from a workflow's arguments, or from a plan.

Each form carries an idempotency key of its own, so a double click starts only one task.
"""

from functools import partial
from uuid import uuid4

from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller, Permission
from agentops.agents.definition import Agent
from agentops.agents.plans import progress
from agentops.agents.plans.workflow import callable_tools, plan
from agentops.console import argument_forms, unsent_forms
from agentops.console.argument_forms import ArgumentsForm
from agentops.console.decorators import staff_page
from agentops.console.forms import NeedsAcceptance, require_accepted
from agentops.exceptions import explain
from agentops.sdk.values import Json, parse_json
from agentops.sdk.workflows import Workflow
from agentops.tasks import ownership, selectors
from agentops.tasks.models import Task
from agentops.tasks.submit import require_not_internal, startable_workflows, submit, validate_input
from audit import phrases

NOT_STARTED = gettext_lazy("No task was started.")


@staff_page("GET", "POST", not_done=NOT_STARTED)
def start_workflow(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the workflows, or show the form of the chosen one and start it when that is posted."""
    caller.require(Permission.SUBMIT)
    name, workflows = request.GET.get("workflow", ""), startable_workflows(caller)
    if name:
        ownership.require_may_start(caller, name)
        require_not_internal(name)
    if (workflow := workflows.get(name)) is None:
        # The template gets only texts, because it would try to call a workflow.
        offered = selectors.visible_workflows(caller, caller.listed_teams).keys()
        listed = [(name, each.description) for name, each in workflows.items() if name in offered]
        return render(request, "tasks/choose_workflow.html", {"workflows": listed})

    typed = unsent_forms.typed(request)
    fields = argument_forms.start_form(
        workflow.signature, typed if request.method == "POST" or "key" in typed else None
    )
    context = {
        "name": workflow.name,
        "description": workflow.description,
        "fields": fields,
        "is_agent": isinstance(workflow, Agent),
        "conversation": typed.get("conversation", request.GET.get("conversation", "")),
        "key": uuid4().hex,
    }
    if request.method == "GET":
        return render(request, "tasks/start.html", context)
    fields.store_uploads(caller, request.FILES)
    try:
        return redirect("task", _start(caller, workflow, fields, request.POST).pk)
    except NeedsAcceptance as needed:
        context["problem"] = gettext("No task was started yet. Check the warning.")
        context["acceptance"] = needed
    except ValidationError as error:
        context["problem"] = phrases.sentences(NOT_STARTED, explain(error))
    return render(request, "tasks/start.html", context, status=422)


@staff_page("GET", "POST", not_done=NOT_STARTED)
def start_plan(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show the form for a typed or pasted plan. A post checks the plan, or starts it."""
    caller.require(Permission.SUBMIT)
    posted = request.POST
    problem, preview = "", None
    if request.method == "POST":
        try:
            task_input = {"plan": posted.get("plan", ""), "input": _plan_input(posted)}
            if "check" not in posted:
                task = submit(caller, plan.name, task_input, idempotency_key=posted.get("key", ""))
                return redirect("task", task.pk)
            accepted = validate_input(caller, plan.name, task_input)
            # This raises if the plan uses the tools of two teams, as starting it would.
            ownership.team_for(caller, Task(workflow=plan.name, input=accepted))
            preview = progress.for_proposed_plan(accepted["plan"])
        except (ValidationError, PermissionDenied) as error:
            problem = explain(error)
    tools = sorted(callable_tools(partial(ownership.may_call, caller)).items())
    context = {
        "tools": [(name, list(tool.signature.parameters)) for name, tool in tools],
        "key": uuid4().hex,
        "problem": problem,
        "progress": preview,
    }
    return render(request, "tasks/start_plan.html", context, status=422 if problem else 200)


def _start(caller: Caller, workflow: Workflow, fields: ArgumentsForm, posted: QueryDict) -> Task:
    if not fields.is_valid():
        raise ValidationError(gettext("See the marked fields."))
    require_accepted(fields.cautions, posted)
    return submit(
        caller,
        workflow.name,
        fields.changes,
        on_behalf_of=posted.get("on_behalf_of", "").strip(),
        conversation=posted.get("conversation", "").strip(),
        idempotency_key=posted.get("key", ""),
    )


def _plan_input(posted: QueryDict) -> Json:
    try:
        return parse_json(posted.get("input", "").strip() or "{}")
    except ValueError as error:
        mistake = gettext("The input is not valid JSON: {error}.")
        raise ValidationError(mistake.format(error=error)) from None
