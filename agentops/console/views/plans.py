"""Starting a task from a plan that is typed or pasted."""

from uuid import uuid4

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agentops.accounts.callers import Caller, Permission
from agentops.agents.plans import progress
from agentops.agents.plans.workflow import callable_tools, plan
from agentops.console.decorators import staff_page
from agentops.exceptions import explain
from agentops.sdk.values import Json, parse_json
from agentops.tasks.submit import submit, validate_input


@staff_page("GET", "POST")
def start(request: HttpRequest, caller: Caller) -> HttpResponse:
    caller.require(Permission.SUBMIT)
    form, problem, preview = request.POST, "", None
    if request.method == "POST":
        try:
            given = {"plan": form.get("plan", ""), "input": _input(form.get("input", ""))}
            if "check" not in form:
                task = submit(caller, plan.name, given, idempotency_key=form.get("key", ""))
                return redirect("task", task.pk)
            preview = progress.for_proposed_plan(validate_input(plan.name, given)["plan"])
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


def _input(text: str) -> Json:
    try:
        return parse_json(text.strip() or "{}")
    except ValueError as error:
        raise ValidationError(f"The input is not valid JSON: {error}.") from None
