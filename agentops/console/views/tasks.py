from uuid import UUID

from django.core.exceptions import BadRequest
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller
from agentops.agents.plans import progress
from agentops.console import timeline
from agentops.console.access import staff_page
from agentops.console.paging import page_of
from agentops.console.views.operating import legal_actions
from agentops.sdk import registry
from agentops.tasks import usage, visible
from agentops.tasks.models import BULKY, State, Task
from agentops.tasks.paging import MAX_LIMIT
from approvals.models import Approval, Status
from audit.now import Now

MAX_CHILDREN_SHOWN = 20


@staff_page("GET")
def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    tasks = visible.tasks(caller).defer(*BULKY)
    if parent := request.GET.get("parent"):
        tasks = tasks.filter(parent=_id(parent))
    for field in ("workflow", "conversation"):
        if wanted := request.GET.get(field):
            tasks = tasks.filter(**{field: wanted})
    states = state_counts(tasks)
    if state := request.GET.get("state"):
        tasks = tasks.filter(state=state) if state in State.values else tasks.none()
    context = {
        "page": page_of(request, tasks, "-created_at"),
        "states": states,
        "total": sum(count for _, count in states),
        "workflows": sorted(registry.workflows),
    }
    return render(request, "tasks/index.html", context)


@staff_page("GET")
def detail(request: HttpRequest, caller: Caller, id: str) -> HttpResponse:
    task = get_object_or_404(visible.tasks(caller), pk=id)
    page = page_of(request, task.steps.prefetch_related("attempts"), "-position", MAX_LIMIT)
    children = visible.tasks(caller).filter(parent=task).defer(*BULKY).order_by("created_at")
    asked = Approval.objects.filter(task=task.pk)
    context = {
        "task": task,
        "page": page,
        "entries": timeline.entries(task, page.items[::-1]),
        "prompt": timeline.prompt_of(task),
        "progress": progress.of_task(task),
        "usage": usage.of_task(task),
        "longest": max((step.duration.total_seconds() for step in page.items), default=0),
        "open_step": next((step.position for step in page.items if step.error), None),
        "asking": asked.filter(status=Status.PENDING).first(),
        "recallable": asked.filter(status=Status.APPROVED, binding_at__gt=Now()).first(),
        "children": children[:MAX_CHILDREN_SHOWN],
        "child_count": children.count(),
        "later": Task.objects.filter(rerun_of=task).first(),
        "actions": legal_actions(caller, task),
    }
    return render(request, "tasks/detail.html", context)


def _id(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise BadRequest(f"{text[:50]!r} is no task's id.") from None


def state_counts(tasks: QuerySet[Task]) -> list[tuple[State, int]]:
    counts = dict(tasks.values_list("state").annotate(Count("pk")))
    return [(state, counts[state]) for state in State if state in counts]
