"""The figures for Prometheus. They all come from the database, so every web process agrees."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from django.db.models import Count
from prometheus_client.core import GaugeMetricFamily

from agentops.guards import breakers, kill_switch
from agentops.health import alerts, figures, latency, readiness, usage_totals
from agentops.sdk.replies import Usage
from agentops.tasks import heartbeats, jobs
from agentops.tasks.models import Task
from approvals.models import Approval, Status
from audit.now import now
from audit.visibility import Visibility

# The values of a gauge's labels, and the gauge's value for them if it has one.
Sample = tuple[list[str], float | Decimal | timedelta | None]
# The workflow label of the figures for all workflows together.
ALL_WORKFLOWS = "*"


@dataclass(frozen=True)
class Collector:
    """What prometheus_client asks for the gauges, on each scrape. They count only these teams."""

    visible: Visibility

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _last_hour_gauges(self.visible)
        yield from _usage_gauges(self.visible)
        yield from _current_gauges(self.visible)


def _last_hour_gauges(visible: Visibility) -> Iterator[GaugeMetricFamily]:
    since = now() - alerts.WINDOW
    active = Task.objects.filter(finished_at__gte=since) | figures.troubled_open_tasks()
    active = active.filter(visible.condition())
    readings: dict[str, list[figures.Reading]] = {}
    delays: list[Sample] = []
    for label in [ALL_WORKFLOWS, *active.values_list("workflow", flat=True).distinct()]:
        selected = figures.selection(visible, "" if label == ALL_WORKFLOWS else label)
        groups = figures.finished_task_groups(since, alerts.WINDOW, selected)
        readings[label] = figures.readings(groups, selected)
        delays.append(([label], figures.queue_delay(groups)))
    for position, figure in enumerate(figures.FIGURES):
        samples = [([label], readings[label][position].value) for label in readings]
        yield _gauge(f"{figure.name}_{figure.unit}", figure.label, ["workflow"], samples)
    yield _gauge("queue_delay_seconds", "Mean wait for a first worker", ["workflow"], delays)
    wait = figures.approval_wait(since, visible)
    waits = [(["median"], wait["median"]), (["p95"], wait["p95"])]
    yield _gauge("approval_wait_seconds", "Wait for a call's decision", ["statistic"], waits)
    yield _gauge("decided_calls", "Calls that people decided", [], [([], wait["count"])])
    tools = [([tool.name], tool.p95) for tool in latency.tool_latencies(visible, since)]
    yield _gauge("tool_p95_seconds", "Duration of an attempt", ["tool"], tools)


def _usage_gauges(visible: Visibility) -> Iterator[GaugeMetricFamily]:
    used = usage_totals.by_workflow(now() - alerts.WINDOW, figures.selection(visible))
    if used:
        used[ALL_WORKFLOWS] = sum(used.values(), Usage())
    for name, help_text, attribute in [
        ("model_input_tokens", "Tokens that models read in the last hour", "input_tokens"),
        ("model_output_tokens", "Tokens that models wrote in the last hour", "output_tokens"),
        ("model_cost_usd", "Cost of the last hour's replies that have a price", "known_cost"),
        ("model_unpriced_replies", "Replies of the last hour that have no price", "unpriced"),
    ]:
        samples = [([label], getattr(usage, attribute)) for label, usage in used.items()]
        yield _gauge(name, help_text, ["workflow"], samples)


def _current_gauges(visible: Visibility) -> Iterator[GaugeMetricFamily]:
    unfinished = Task.objects.filter(visible.condition(), finished_at=None)
    counts = unfinished.values_list("state", "waiting_for").annotate(Count("pk"))
    tasks = [([state, why], count) for state, why, count in counts]
    yield _gauge("open_tasks", "Tasks that are not final", ["state", "waiting_for"], tasks)
    alive = heartbeats.count_by_part()
    priorities = [alert.priority for alert in alerts.open_alerts(visible)]
    running = [([part], alive[part]) for part in ("worker", "clock")]
    yield _gauge("processes", "Processes with a heartbeat", ["part"], running)
    up = [([name], part.is_ok) for name, part in readiness.check_parts().items()]
    yield _gauge("part_up", "As /readyz says", ["part"], up)
    failing = [([failure.job], failure.count) for failure in jobs.current_failures()]
    yield _gauge("job_failures", "Failing items of a background job", ["job_name"], failing)
    opened = [([priority], priorities.count(priority)) for priority in ("P0", "P1", "P2")]
    yield _gauge("open_alerts", "Alerts that are not resolved", ["priority"], opened)
    unlabelled: list[tuple[str, str, float | timedelta]] = [
        (
            "pending_approvals",
            "Requests that wait",
            Approval.objects.filter(visible.condition(), status=Status.PENDING).count(),
        ),
        ("open_breakers", "Breakers that are open", len(breakers.open_for(visible))),
        ("halted", "1 while the kill switch is tripped", bool(kill_switch.current())),
        ("due_age_seconds", "Age of the oldest work that no worker has taken", readiness.due_age()),
        ("seal_age_seconds", "Age of the oldest event that is not sealed", readiness.seal_age()),
    ]
    yield from (_gauge(name, help_text, [], [([], value)]) for name, help_text, value in unlabelled)


def _gauge(
    name: str, help_text: str, labels: list[str], samples: Iterable[Sample]
) -> GaugeMetricFamily:
    """Return a gauge with these samples. A sample that has no value is left out."""
    gauge = GaugeMetricFamily(f"agentops_{name}", help_text, labels=labels)
    for values, value in samples:
        if value is not None:
            gauge.add_metric(
                values, value.total_seconds() if isinstance(value, timedelta) else float(value)
            )
    return gauge
