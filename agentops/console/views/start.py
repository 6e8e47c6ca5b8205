"""The pages for starting a task: from a workflow's arguments, or from a plan.

Each form carries an idempotency key of its own, so a double click starts only one task.
"""

from uuid import uuid4

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.agents.definition import Agent
from agentops.agents.plans import progress
from agentops.agents.plans.workflow import callable_tools, plan
from agentops.console import argument_fields
from agentops.console.decorators import staff_page
from agentops.console.forms import read_textarea
from agentops.exceptions import explain
from agentops.sdk import registry
from agentops.sdk.values import Json, parse_json
from agentops.sdk.workflows import Workflow
from agentops.tasks.submit import submit, validate_input


@staff_page("GET", "POST")
def start_workflow(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the workflows, show the form of the chosen one, and start it when that is posted."""
    caller.require(Permission.SUBMIT)
    workflow = registry.declared_workflows().get(request.GET.get("workflow", ""))
    problem = ""
    if workflow and request.method == "POST":
        try:
            task = submit(
                caller,
                workflow.name,
                _workflow_input(workflow, request.POST),
                on_behalf_of=request.POST.get("on_behalf_of", "").strip(),
                idempotency_key=request.POST.get("key", ""),
            )
        except ValidationError as error:
            problem = explain(error)
        else:
            return redirect("task", task.pk)
    context = {
        # The template gets only names, because it would try to call a workflow.
        "workflows": [
            (name, declared.description) for name, declared in registry.declared_workflows().items()
        ],
        "chosen": workflow.name if workflow else None,
        "fields": argument_fields.start_fields(workflow.signature, request.POST)
        if workflow
        else [],
        "key": uuid4().hex,
        "problem": problem,
    }
    return render(request, "tasks/start.html", context, status=422 if problem else 200)


@staff_page("GET", "POST")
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
            preview = progress.for_proposed_plan(validate_input(plan.name, task_input)["plan"])
        except ValidationError as error:
            problem = explain(error)
    tools = sorted(callable_tools().items())
    context = {
        "tools": [(name, list(tool.signature.parameters)) for name, tool in tools],
        "key": uuid4().hex,
        "problem": problem,
        "progress": preview,
    }
    return render(request, "tasks/start_plan.html", context, status=422 if problem else 200)


def _workflow_input(workflow: Workflow, posted: QueryDict) -> dict[str, Json]:
    if isinstance(workflow, Agent):
        # A prompt is text, whatever it looks like.
        return {"prompt": read_textarea(posted, "input.prompt")}
    return argument_fields.read_input(workflow.signature, posted)


def _plan_input(posted: QueryDict) -> Json:
    try:
        return parse_json(posted.get("input", "").strip() or "{}")
    except ValueError as error:
        raise ValidationError(f"The input is not valid JSON: {error}.") from None
