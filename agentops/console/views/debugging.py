"""The pages for finding out why a task did something: what its model was sent, and other runs."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission
from agentops.agents import recorded_requests
from agentops.agents.definition import Agent
from agentops.agents.model_tool import model_name
from agentops.console import side_by_side, unsent_forms
from agentops.console.decorators import staff_page
from agentops.console.forms import RunAgainForm, require_valid_query
from agentops.exceptions import Conflict, NotFound, explain
from agentops.guards.policy import versions
from agentops.sdk import registry
from agentops.tasks import model_usage, ownership, rerun, rerun_rules, selectors
from agentops.tasks.models import Task
from audit import phrases


@staff_page("GET")
def model_request(request: HttpRequest, caller: Caller, id: UUID, position: int) -> HttpResponse:
    """Show all that the task's model was sent at one step."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    context = {
        "task": task,
        "position": position,
        "sent": recorded_requests.whole_request(task, position),
        "reply": model_usage.reply_of(task.steps.get(position=position)),
    }
    return render(request, "tasks/model_request.html", context)


@staff_page("GET", "POST", needs=Permission.OPERATE)
def run_again(request: HttpRequest, caller: Caller, id: UUID, position: int) -> HttpResponse:
    """Offer a dry run from one step, and a real one if that is safe."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    ownership.require_in_team(caller, task)
    if request.method == "POST":
        try:
            changes = _posted_changes(request, task, position)
            new = rerun.rerun(caller, task.pk, request.POST.get("reason", ""), changes)
        except (ValidationError, Conflict) as error:
            problem = phrases.sentences(gettext("Nothing was started."), explain(error))
            return unsent_forms.send_back(request, problem, request.path)
        return redirect("compare", new.pk)

    # Coming back from a dry run, the form starts with what that one had.
    like = require_valid_query(RunAgainForm(request.GET))["like"]
    tried = task.dry_runs.filter(pk=like).first()
    step = get_object_or_404(task.steps, position=position, undoes=None)
    context = {
        "task": task,
        "step": step,
        "agent": _agent_options(tried or task),
        "no_dry_run": rerun_rules.why_not_dry_run(task),
        "no_rerun": rerun_rules.why_not_rerun(task, position),
    }
    return render(request, "tasks/run_again.html", context)


@staff_page("GET")
def compare(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a rerun or a dry run beside its original."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    if task.copied_from_id is None:
        raise NotFound(gettext("This task is no second run of another."))
    original = Task.objects.get(pk=task.copied_from_id)
    comparison = side_by_side.compare(original, task)
    old, new = (
        recorded_requests.setups_of([entry.step for entry in entries if entry and entry.step])
        for entries in ([row.old for row in comparison.rows], [row.new for row in comparison.rows])
    )
    context = {
        "task": task,
        "original": original,
        "comparison": comparison,
        "runs": [
            (each, setups, model_usage.total_for_task(each))
            for each, setups in ((original, old), (task, new))
        ],
        "diff": versions.diff(old[0].instructions, new[0].instructions) if old and new else [],
    }
    return render(request, "tasks/compare.html", context)


def _agent_options(task: Task) -> dict[str, str]:
    """Return the instructions and the model that a rerun would have, if the task is an agent's."""
    agent = registry.workflows.get(task.workflow)
    if not isinstance(agent, Agent):
        return {}
    config = agent.config.with_overrides(task.overrides)
    return {"instructions": config.instructions, "model": model_name(config.models[0].model)}


def _posted_changes(request: HttpRequest, task: Task, position: int) -> rerun.Changes:
    """A field that was left as it was overrides nothing, so that a later deploy still applies."""
    present = _agent_options(task)
    typed = rerun.Changes(
        instructions=request.POST.get("instructions"), model=request.POST.get("model") or None
    )
    changed = {name: text for name, text in typed.overrides.items() if text != present.get(name)}
    return rerun.Changes(position, request.POST.get("action") != "rerun", **changed)
