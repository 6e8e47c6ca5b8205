"""The front page: what needs a person, how healthy the tasks are, and the latest of them."""

from django.db.models import Min, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller
from agentops.console import charts, rows
from agentops.console.decorators import staff_page
from agentops.console.filters import workflow_choices
from agentops.console.forms import HealthForm, require_valid_query
from agentops.console.ranges import RANGES, TimeRange
from agentops.guards import summaries
from agentops.health import figures, latency, readiness, usage_totals
from agentops.sdk.replies import Usage
from agentops.tasks import selectors
from agentops.tasks.models import LARGE_FIELDS, State, Task, WaitingFor
from approvals.kinds import RESCUE_KINDS
from approvals.models import Status
from audit.now import now
from audit.visibility import Visibility

ROWS_SHOWN = 5
STUCK_ROWS_SHOWN = 10
SLOWEST_TOOLS_SHOWN = 6


@staff_page("GET")
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show stuck work first, and routine requests after it."""
    chosen = require_valid_query(HealthForm(request.GET))
    tasks = selectors.listed_tasks(caller).defer(*LARGE_FIELDS)
    pending = selectors.listed_approvals(caller).filter(status=Status.PENDING).order_by("deadline")
    stuck, routine = pending.filter(kind__in=RESCUE_KINDS), pending.exclude(kind__in=RESCUE_KINDS)
    first_stuck, first_routine = list(stuck[:STUCK_ROWS_SHOWN]), list(routine[: ROWS_SHOWN + 1])
    context = {
        "stuck": rows.for_requests(first_stuck),
        "stuck_count": stuck.count() if len(first_stuck) == STUCK_ROWS_SHOWN else len(first_stuck),
        "routine": rows.for_requests(first_routine[:ROWS_SHOWN]),
        "has_more_routine": len(first_routine) > ROWS_SHOWN,
        "need_code": _oldest_waiting(tasks, WaitingFor.CODE),
        "paused": _oldest_waiting(tasks, WaitingFor.PAUSE),
        "open_breakers": [
            each for each in summaries.breaker_summaries(caller.listed_teams) if each.reasons
        ],
        "latest": rows.for_tasks(
            tasks.filter(line_number=None).order_by("-created_at")[:ROWS_SHOWN]
        ),
        "chosen": chosen,
        "ranges": RANGES,
        "workflows": workflow_choices(caller, chosen["workflow"]),
    }
    health = _health_context(caller.listed_teams, RANGES[chosen["range"]], chosen["workflow"])
    return render(request, "console/overview.html", context | health)


@staff_page("GET")
def frame(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Show only the banners and the navigation, for a page that cannot be fetched again."""
    return render(request, "console/frame.html")


def _oldest_waiting(tasks: QuerySet[Task], waiting_for: WaitingFor) -> list[rows.TaskRow]:
    # Naming the state too lets the database read only the few waiting tasks, and not all by age.
    waiting = tasks.filter(state=State.WAITING, waiting_for=waiting_for)
    return rows.for_tasks(waiting.order_by("created_at")[:ROWS_SHOWN])


def _health_context(teams: Visibility, time_range: TimeRange, workflow: str) -> dict[str, object]:
    until = now()
    since = until - time_range.span
    # A new installation's chart starts with its first task, or it would be a single bar.
    tasks = Task.objects.filter(teams.condition())
    first_task_at = tasks.aggregate(at=Min("created_at"))["at"] or since
    chart_since = max(since, min(first_task_at, until - charts.MIN_SPAN))
    period = charts.period_for(until - chart_since)
    selected = figures.selection(teams, workflow)
    groups = figures.finished_task_groups(since, period, selected)
    periods = charts.by_period(groups, chart_since, until, period)
    used_tools = [tool for tool in latency.tool_latencies(teams, since, workflow) if tool.attempts]
    usage = usage_totals.by_workflow(since, selected)
    return {
        "figures": [
            (
                reading,
                figures.OUTCOMES[reading.figure.outcome].label,
                charts.trend_bars(reading.figure, periods),
            )
            for reading in figures.readings(groups, selected)
        ],
        "outcomes": charts.outcome_chart(periods, period),
        "period": period,
        "queue_delay": figures.queue_delay(groups),
        "due_age": readiness.due_age(),
        "seal_age": readiness.seal_age(),
        "approval_wait": figures.approval_wait(since, teams, workflow),
        "tools": sorted(used_tools, key=lambda tool: -(tool.p95 or 0))[:SLOWEST_TOOLS_SHOWN],
        "usage_by_workflow": usage,
        "total_usage": sum(usage.values(), Usage()),
    }
