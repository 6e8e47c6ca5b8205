"""Starting a task from a form with one field for each of the workflow's arguments."""

from uuid import uuid4

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.agents.definition import Agent
from agentops.console import argument_fields
from agentops.console.argument_fields import first_valid, possible_values
from agentops.console.decorators import staff_page
from agentops.exceptions import explain
from agentops.sdk import registry
from agentops.sdk.values import Json
from agentops.sdk.workflows import Workflow
from agentops.tasks.submit import submit


@staff_page("GET", "POST")
def start(request: HttpRequest, caller: Caller) -> HttpResponse:
    caller.require(Permission.SUBMIT)
    workflow = registry.declared_workflows().get(request.GET.get("workflow", ""))
    problem = ""
    if workflow and request.method == "POST":
        try:
            task = submit(
                caller,
                workflow.name,
                _input(request, workflow),
                on_behalf_of=request.POST.get("on_behalf_of", "").strip(),
                # The form carries its own key, so a double click starts one task.
                idempotency_key=request.POST.get("key", ""),
            )
        except ValidationError as error:
            problem = explain(error)
        else:
            return redirect("task", task.pk)
    context = {
        # Names and not workflows, which a template would try to call.
        "workflows": [
            (name, each.description) for name, each in registry.declared_workflows().items()
        ],
        "chosen": workflow and workflow.name,
        "fields": argument_fields.blank(workflow.signature, request.POST) if workflow else [],
        "key": uuid4().hex,
        "problem": problem,
    }
    return render(request, "tasks/start.html", context, status=422 if problem else 200)


def _input(request: HttpRequest, workflow: Workflow) -> dict[str, Json]:
    signature = workflow.signature
    typed = {
        name: possible_values(request.POST.get(f"input.{name}", ""))
        for name in signature.parameters
    }
    if isinstance(workflow, Agent):
        return {"prompt": request.POST.get("input.prompt", "").replace("\r\n", "\n")}
    return {name: first_valid(signature.codecs[name], each) for name, each in typed.items() if each}
