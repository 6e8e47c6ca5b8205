"""The time ranges that the overview and the task list offer."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class TimeRange:
    label: str
    span: timedelta


RANGES = {
    "1h": TimeRange("Last hour", timedelta(hours=1)),
    "24h": TimeRange("Last 24 hours", timedelta(days=1)),
    "7d": TimeRange("Last 7 days", timedelta(days=7)),
    "30d": TimeRange("Last 30 days", timedelta(days=30)),
}
RANGE_CHOICES = [(name, time_range.label) for name, time_range in RANGES.items()]
DEFAULT_RANGE = "24h"
