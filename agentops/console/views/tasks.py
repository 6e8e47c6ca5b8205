from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller
from agentops.agents.plans import progress
from agentops.console import filters, timeline
from agentops.console.decorators import staff_page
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
    chosen = filters.Tasks(request.GET)
    tasks = selectors.visible_tasks(caller).defer(*LARGE_FIELDS).filter(chosen.wanted())
    counts = dict(tasks.values_list("state").annotate(Count("state")))
    if state := chosen.given.get("state"):
        tasks = tasks.filter(state=state)
    context = {
        "page": paginate(request, tasks if counts else tasks.none(), "-created_at"),
        "filters": chosen,
        "states": [
            (each, counts.get(each, 0)) for each in State if each in counts or each == state
        ],
        "total": sum(counts.values()),
        "workflows": sorted({*registry.workflows, chosen.given.get("workflow", "")} - {""}),
    }
    return render(request, "tasks/index.html", context)


@staff_page("GET")
def detail(request: HttpRequest, caller: Caller, id: str) -> HttpResponse:
    task = get_object_or_404(selectors.visible_tasks(caller), pk=id)
    page = paginate(request, task.steps.prefetch_related("attempts"), "-position", MAX_LIMIT)
    children = (
        selectors.visible_tasks(caller)
        .filter(parent=task)
        .defer(*LARGE_FIELDS)
        .order_by("created_at")
    )
    asked = Approval.objects.filter(task=task.pk)
    context = {
        "task": task,
        "page": page,
        "entries": timeline.folded(timeline.entries(task, page.items[::-1])),
        "prompt": timeline.prompt_of(task),
        "progress": progress.for_task(task),
        "usage": model_usage.total_for_task(task),
        "longest": max((step.duration.total_seconds() for step in page.items), default=0),
        "open_step": next((step.position for step in page.items if step.error), None),
        "asking": asked.filter(status=Status.PENDING).first(),
        "recallable": asked.filter(status=Status.APPROVED, binding_at__gt=Now()).first(),
        "children": children[:MAX_CHILDREN_SHOWN],
        "child_count": children.count(),
        "later": Task.objects.filter(rerun_of=task).first(),
        "actions": actions.available(caller, task),
    }
    return render(request, "tasks/detail.html", context)
