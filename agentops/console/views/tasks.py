"""The list of tasks, and the page of one task."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller
from agentops.agents.plans import progress
from agentops.console import timeline
from agentops.console.decorators import staff_page
from agentops.console.filters import TaskFilter
from agentops.console.pagination import paginate
from agentops.db.pagination import MAX_LIMIT
from agentops.sdk import registry
from agentops.tasks import actions, model_usage, selectors
from agentops.tasks.models import LARGE_FIELDS, State, Task
from approvals.models import Approval, Status
from audit.now import Now

MAX_CHILDREN_SHOWN = 20


@staff_page("GET")
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the tasks that match the filters, newest first, with a tab for each state."""
    filters = TaskFilter(request.GET, selectors.visible_tasks(caller).defer(*LARGE_FIELDS))
    counts = filters.count_by_state()
    # If nothing matches, the database need not search a second time.
    tasks = filters.qs if counts else filters.qs.none()
    chosen_state = filters.active.get("state")
    context = {
        "page": paginate(request, tasks, "-created_at"),
        "filters": filters,
        "states": [
            (state, counts.get(state, 0))
            for state in State
            if state in counts or state == chosen_state
        ],
        "total": sum(counts.values()),
        "workflows": sorted({*registry.workflows, filters.active.get("workflow", "")} - {""}),
    }
    return render(request, "tasks/index.html", context)


@staff_page("GET")
def detail(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a task with the timeline of its latest steps."""
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    page = paginate(request, task.steps.prefetch_related("attempts"), "-position", MAX_LIMIT)
    children = (
        selectors.visible_tasks(caller)
        .filter(parent=task)
        .defer(*LARGE_FIELDS)
        .order_by("created_at")
    )
    approvals = Approval.objects.filter(task=task.pk)
    context = {
        "task": task,
        "page": page,
        "entries": timeline.build(task, page.items[::-1]),
        "prompt": timeline.agent_prompt(task),
        "progress": progress.for_task(task),
        "usage": model_usage.total_for_task(task),
        "longest": max((step.duration.total_seconds() for step in page.items), default=0),
        "open_step": next((step.position for step in page.items if step.error), None),
        "pending_approval": approvals.filter(status=Status.PENDING).first(),
        "recallable_approval": approvals.filter(
            status=Status.APPROVED, binding_at__gt=Now()
        ).first(),
        "children": children[:MAX_CHILDREN_SHOWN],
        "child_count": children.count(),
        "rerun": Task.objects.filter(rerun_of=task).first(),
        "actions": actions.available(caller, task),
    }
    return render(request, "tasks/detail.html", context)
