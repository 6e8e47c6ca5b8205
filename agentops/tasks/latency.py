"""How long each tool takes, to set its timeout by."""

from dataclasses import dataclass

from django.db.models import Aggregate, Count, DurationField

from agentops.sdk import registry
from agentops.tasks.models import Attempt

# Counted for all tools together, so that the cost does not grow with the table.
RECENT_ATTEMPTS = 20_000
TIGHT_SHARE = 0.8


class P95(Aggregate):
    template = "percentile_disc(0.95) WITHIN GROUP (ORDER BY %(expressions)s)"
    name = "P95"
    output_field = DurationField()


@dataclass(frozen=True)
class Latency:
    name: str
    effect: str
    timeout: float
    p95: float | None = None
    attempts: int = 0

    @property
    def is_tight(self) -> bool:
        return self.p95 is not None and self.p95 >= TIGHT_SHARE * self.timeout


def of_tools() -> list[Latency]:
    """An attempt that timed out counts with its timeout; one that lost its worker does not."""
    recent = Attempt.objects.order_by("-pk").values("pk")[:RECENT_ATTEMPTS]
    timed = Attempt.objects.filter(pk__in=recent, duration__isnull=False).order_by()
    rows = timed.values_list("step__tool").annotate(p95=P95("duration"), attempts=Count("pk"))
    measured = {name: (p95.total_seconds(), attempts) for name, p95, attempts in rows}
    tools = sorted(registry.tools.items())
    return [
        Latency(name, tool.effect, tool.timeout, *measured.get(name, ())) for name, tool in tools
    ]
