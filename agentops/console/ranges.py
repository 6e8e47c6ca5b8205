"""The time ranges that the overview and the task list offer."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Range:
    label: str
    span: timedelta
    # One bar of a chart.
    period: timedelta


RANGES = {
    "1h": Range("Last hour", timedelta(hours=1), timedelta(minutes=2)),
    "24h": Range("Last 24 hours", timedelta(days=1), timedelta(hours=1)),
    "7d": Range("Last 7 days", timedelta(days=7), timedelta(hours=6)),
    "30d": Range("Last 30 days", timedelta(days=30), timedelta(days=1)),
}
CHOICES = [(name, each.label) for name, each in RANGES.items()]
