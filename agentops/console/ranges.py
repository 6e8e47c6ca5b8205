"""The time ranges that the overview and the task list offer."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy


@dataclass(frozen=True)
class TimeRange:
    label: Promise
    # What the task list calls it.
    filter_label: Promise
    span: timedelta


RANGES = {
    "1h": TimeRange(
        gettext_lazy("Last hour"),
        gettext_lazy("Open, or ended in the last hour"),
        timedelta(hours=1),
    ),
    "24h": TimeRange(
        gettext_lazy("Last 24 hours"),
        gettext_lazy("Open, or ended in the last 24 hours"),
        timedelta(days=1),
    ),
    "7d": TimeRange(
        gettext_lazy("Last 7 days"),
        gettext_lazy("Open, or ended in the last 7 days"),
        timedelta(days=7),
    ),
    "30d": TimeRange(
        gettext_lazy("Last 30 days"),
        gettext_lazy("Open, or ended in the last 30 days"),
        timedelta(days=30),
    ),
}
RANGE_CHOICES = [(name, time_range.label) for name, time_range in RANGES.items()]
DEFAULT_RANGE = "24h"
