"""The front page: what needs a person, how healthy the tasks are, and the latest of them."""

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller
from agentops.console import charts
from agentops.console.decorators import staff_page
from agentops.console.forms import HealthForm, require_valid_query
from agentops.console.ranges import RANGES, TimeRange
from agentops.console.views.inbox import with_makers
from agentops.guards import breakers
from agentops.health import figures, latency, readiness
from agentops.sdk import registry
from agentops.tasks import selectors
from agentops.tasks.models import LARGE_FIELDS, State, Task, WaitingFor
from approvals.models import Status
from audit.now import now

ROWS_SHOWN = 5
SLOWEST_TOOLS_SHOWN = 6


@staff_page("GET")
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    chosen = require_valid_query(HealthForm(request.GET))
    tasks = selectors.visible_tasks(caller).defer(*LARGE_FIELDS)
    pending = selectors.visible_approvals(caller).filter(status=Status.PENDING).order_by("deadline")
    context = {
        "rows": with_makers(list(pending[:ROWS_SHOWN])),
        "need_code": _oldest_waiting(tasks, WaitingFor.CODE),
        "paused": _oldest_waiting(tasks, WaitingFor.PAUSE),
        "open_breakers": breakers.open_breakers().order_by("opened_at"),
        "latest": tasks.order_by("-created_at")[:ROWS_SHOWN],
        "chosen": chosen,
        "ranges": RANGES,
        "workflows": sorted({*registry.workflows, chosen["workflow"]} - {""}),
    }
    health = _health_context(RANGES[chosen["range"]], chosen["workflow"])
    return render(request, "console/overview.html", context | health)


def _oldest_waiting(tasks: QuerySet[Task], waiting_for: WaitingFor) -> QuerySet[Task]:
    # Naming the state too lets the database read only the few waiting tasks, and not all by age.
    return tasks.filter(state=State.WAITING, waiting_for=waiting_for).order_by("created_at")[
        :ROWS_SHOWN
    ]


def _health_context(time_range: TimeRange, workflow: str) -> dict[str, object]:
    until = now()
    since = until - time_range.span
    groups = figures.finished_task_groups(since, time_range.period, workflow)
    periods = charts.by_period(groups, since, until, time_range.period)
    used_tools = [tool for tool in latency.tool_latencies(since, workflow) if tool.attempts]
    return {
        "figures": [
            (reading, charts.trend_bars(reading.figure, periods))
            for reading in figures.readings(groups, workflow)
        ],
        "outcomes": charts.outcome_chart(periods),
        "period": time_range.period,
        "queue_delay": figures.queue_delay(groups),
        "due_age": readiness.due_age(),
        "seal_age": readiness.seal_age(),
        "approval_wait": figures.approval_wait(since, workflow),
        "tools": sorted(used_tools, key=lambda tool: -(tool.p95 or 0))[:SLOWEST_TOOLS_SHOWN],
    }
