from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller
from agentops.console import charts, filters
from agentops.console.decorators import staff_page
from agentops.console.ranges import RANGES, Range
from agentops.console.views.inbox import with_makers
from agentops.guards import breakers
from agentops.health import figures, latency, readiness
from agentops.sdk import registry
from agentops.tasks import selectors
from agentops.tasks.models import LARGE_FIELDS, State, Task, WaitingFor
from approvals.models import Status
from audit.now import now

ROWS = 5
SLOWEST_TOOLS = 6


@staff_page("GET")
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    chosen = {"range": "24h", "workflow": ""} | filters.Health(request.GET).given
    tasks = selectors.visible_tasks(caller).defer(*LARGE_FIELDS)
    pending = selectors.visible_approvals(caller).filter(status=Status.PENDING).order_by("deadline")
    context = {
        "rows": with_makers(list(pending[:ROWS])),
        "need_code": _oldest(tasks, WaitingFor.CODE),
        "paused": _oldest(tasks, WaitingFor.PAUSE),
        "open_breakers": breakers.open_breakers().order_by("opened_at"),
        "latest": tasks.order_by("-created_at")[:ROWS],
        "chosen": chosen,
        "ranges": RANGES,
        "workflows": sorted({*registry.workflows, chosen["workflow"]} - {""}),
    }
    health = _health(RANGES[chosen["range"]], chosen["workflow"])
    return render(request, "console/overview.html", context | health)


def _oldest(tasks: QuerySet[Task], waiting_for: WaitingFor) -> QuerySet[Task]:
    # The state lets the database walk the few waiting tasks, and not all of them by age.
    return tasks.filter(state=State.WAITING, waiting_for=waiting_for).order_by("created_at")[:ROWS]


def _health(shown: Range, workflow: str) -> dict[str, object]:
    until = now()
    since = until - shown.span
    groups = figures.finished_task_groups(since, shown.period, workflow)
    periods = charts.by_period(groups, since, until, shown.period)
    timed = [tool for tool in latency.tool_latencies(since, workflow) if tool.attempts]
    return {
        "figures": [
            (each, charts.trend(each.figure, periods))
            for each in figures.readings(groups, workflow)
        ],
        "outcomes": charts.outcomes(periods),
        "period": shown.period,
        "queue_delay": figures.queue_delay(groups),
        "due_age": readiness.due_age(),
        "seal_age": readiness.seal_age(),
        "approval_wait": figures.approval_wait(since, workflow),
        "tools": sorted(timed, key=lambda tool: -(tool.p95 or 0))[:SLOWEST_TOOLS],
    }
