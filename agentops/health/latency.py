"""How long each tool takes, to set its timeout by."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Aggregate, Count, DurationField, Max, OuterRef, Subquery

from agentops.accounts import teams
from agentops.sdk import registry
from agentops.tasks.models import Attempt, Step, Task
from audit.visibility import Visibility

# Counted for all tools together, so that the cost does not grow with the table.
RECENT_ATTEMPTS = 5000
TIGHT_SHARE = 0.8


class Percentile(Aggregate):
    """The duration that `share` of the rows do not exceed."""

    template = "percentile_disc(%(share)s) WITHIN GROUP (ORDER BY %(expressions)s)"
    name = "Percentile"
    output_field = DurationField()


@dataclass(frozen=True)
class Latency:
    """How long one tool's recent attempts took, beside its timeout. Both are in seconds."""

    name: str
    # Neither is known of a tool that no app declares.
    effect: str
    timeout: float | None
    p95: float | None = None
    attempts: int = 0

    @property
    def is_tight(self) -> bool:
        """Whether the slower attempts come close to the timeout."""
        return bool(self.p95 and self.timeout and self.p95 >= TIGHT_SHARE * self.timeout)


def tool_latencies(
    visible: Visibility, since: datetime | None = None, workflow: str = ""
) -> list[Latency]:
    """Return the latency of each tool that these teams can call or have just called, by name.

    An attempt that timed out counts with its timeout. One that lost its worker does not count.
    """
    latest = Attempt.objects.aggregate(id=Max("pk", default=0))["id"]
    timed = Attempt.objects.filter(
        visible.condition(), pk__gt=latest - RECENT_ATTEMPTS, duration__isnull=False
    ).order_by()
    timed = timed.filter(started_at__gte=since) if since else timed
    # With a join, the planner would read every step.
    step = Step.objects.filter(pk=OuterRef("step"))
    if workflow:
        # One pass over the workflow's index is quicker than fetching each attempt's task.
        tasks = Task.objects.filter(workflow=workflow).values("pk")
        timed = timed.alias(task=Subquery(step.values("task"))).filter(task__in=tasks)
    rows = (
        timed.annotate(tool=Subquery(step.values("tool")))
        .values_list("tool")
        .annotate(p95=Percentile("duration", share=0.95), attempts=Count("pk"))
    )
    measured = {name: (p95.total_seconds(), attempts) for name, p95, attempts in rows}
    owner = teams.current().of_tool
    known = {
        name: (tool.effect, tool.timeout)
        for name, tool in registry.tools.items()
        if owner(name) in visible
    }
    return [
        Latency(name, *known.get(name, ("", None)), *measured.get(name, ()))
        for name in sorted(known.keys() | measured.keys())
    ]
