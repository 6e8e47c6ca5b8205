"""The list of tasks, and the page of one task."""

from dataclasses import replace
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller, Permission
from agentops.agents import recorded_requests
from agentops.agents.plans import progress
from agentops.console import rows, timeline
from agentops.console.decorators import staff_page
from agentops.console.filters import TaskFilter, workflow_choices
from agentops.console.pagination import paginate
from agentops.console.value_display import label_and_help, own_label
from agentops.sdk import registry
from agentops.sdk.workflows import Workflow
from agentops.tasks import (
    actions,
    batch_progress,
    call_descriptions,
    consequences,
    conversations,
    family,
    hosts,
    model_usage,
    rerun_rules,
    selectors,
)
from agentops.tasks.actions import Action
from agentops.tasks.models import LARGE_FIELDS, Line, State, Task, WaitingFor
from approvals.models import Approval, Status
from audit.now import Now

MAX_STEPS_SHOWN = 100
MAX_CHILDREN_SHOWN = 20
MAX_DRY_RUNS_SHOWN = 10


@staff_page("GET")
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the tasks that match the filters, newest first, with a tab for each state."""
    # A link may ask for a team or a parent that the switcher is not set to.
    is_asked_for = request.GET.get("team") or request.GET.get("parent")
    caller = replace(caller, chosen_team="") if is_asked_for else caller
    listed = selectors.listed_tasks(caller).defer(*LARGE_FIELDS)
    filters = TaskFilter(request.GET, listed, caller.listed_teams)
    chosen_state = filters.active.get("state")
    counts, tasks = filters.counts_and_tasks()
    page = paginate(request, tasks, "-created_at")
    context = {
        "page": page,
        "rows": rows.for_tasks(page.items),
        "filters": filters,
        "states": [
            (state, counts.get(state, 0))
            for state in State
            if state in counts or state == chosen_state
        ],
        "total": sum(counts.values()),
        "workflows": workflow_choices(caller, filters.active.get("workflow", "")),
    }
    return render(request, "tasks/index.html", context)


@staff_page("GET")
def detail(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a task: where it and its calls stand, and the timeline of its latest steps."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    page = paginate(request, task.steps.only("task", "position"), "-position", MAX_STEPS_SHOWN)
    steps = timeline.load([step.pk for step in page.items])
    children = selectors.visible_tasks(caller).filter(parent=task, line_number=None)
    children = children.defer(*LARGE_FIELDS)
    approvals = Approval.objects.filter(task=task.pk)
    available = actions.available(caller, task)
    calls = call_descriptions.of_family(task)
    workflow = None if task.line_number else registry.workflows.get(task.workflow)
    previous_turn, next_turn = conversations.neighbours(task, caller.visible_teams)
    context = {
        "task": task,
        "previous_turn": previous_turn,
        "next_turn": next_turn,
        "unserved": hosts.why_task_is_unserved(task),
        "calls": calls,
        "batches": batch_progress.of_tasks([task]),
        "line": Line.objects.filter(task=task).select_related("batch").first(),
        "note": rows.task_note(task, [call for call in calls.calls if call.task == task.pk]),
        "description": workflow.description if workflow else "",
        "input": [(_label(name, workflow), name, value) for name, value in task.input.items()],
        "page": page,
        "entries": timeline.build(task, steps),
        "prompt": timeline.agent_prompt(task),
        # A dry run would show its plan's steps as done.
        "progress": None if task.is_dry_run else progress.for_task(task),
        "setups": recorded_requests.setups_of(steps),
        "dry_runs": task.dry_runs.defer(*LARGE_FIELDS).order_by("-created_at")[:MAX_DRY_RUNS_SHOWN],
        "may_run_again": caller.may(Permission.OPERATE)
        and task.team in caller.own_teams
        and not rerun_rules.why_not_dry_run(task),
        "reported": None if task.is_final else task.progress_reports.order_by("pk").last(),
        "usage": model_usage.total_for_task(task),
        "longest": max((step.duration.total_seconds() for step in steps), default=0),
        "pending_approval": approvals.filter(status=Status.PENDING).first(),
        "recallable_approval": approvals.filter(
            status=Status.APPROVED, binding_at__gt=Now()
        ).first(),
        "child_rows": rows.for_tasks(children.order_by("created_at")[:MAX_CHILDREN_SHOWN]),
        "child_count": children.count(),
        "rerun_obstacle": task.waiting_for == WaitingFor.CODE
        and not task.ending
        and rerun_rules.why_not_rerun(task),
        "rerun": Task.objects.filter(rerun_of=task).first(),
        "latest": task.continued_as_id and Task.objects.get(pk=family.current_id(task)),
        "actions": available,
        "preview": consequences.preview_cancel([task]) if Action.CANCEL in available else None,
    }
    return render(request, "tasks/detail.html", context)


@staff_page("GET")
def step(request: HttpRequest, caller: Caller, id: UUID, position: int) -> HttpResponse:
    """Show a step's whole input and output, which its task's page leaves out if they are large."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    context = {"task": task, "step": get_object_or_404(task.steps, position=position)}
    return render(request, "tasks/step.html", context)


def _label(argument: str, workflow: Workflow | None) -> str:
    if workflow and workflow.is_built_in:
        return own_label(argument)
    return label_and_help(argument, workflow.signature if workflow else None)[0]
