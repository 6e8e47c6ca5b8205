"""Add the totals of tokens and cost, and fill them with what the overview's longest range shows."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.models import TextField
from django.db.models.functions import Cast

import audit.fields
from audit.now import Now

LONGEST_RANGE = timedelta(days=30)
# More than any real task has used, and little enough that no sum overflows its column.
MAX_FIGURE = 10**12


def stored_usage(apps: Apps) -> Iterator[tuple[datetime, str, str, dict[str, Any]]]:
    """Yield a moment, a workflow, a team and what was used then."""
    since = Now() - LONGEST_RANGE
    # An ended task's steps may have been pruned, so its report speaks for them.
    ended = apps.get_model("tasks", "Task").objects.filter(finished_at__gte=since)
    ended = ended.annotate(text=Cast("report", TextField())).filter(text__contains='"usage": {')
    steps = apps.get_model("tasks", "Step").objects.filter(
        task__finished_at=None, label=":model", status="succeeded", finished_at__gte=since
    )
    # A step without tries was carried over from an earlier run.
    steps = steps.filter(tries__gt=0).annotate(text=Cast("output", TextField()))
    for rows in (
        ended.values_list("finished_at", "workflow", "team", "text"),
        steps.values_list("finished_at", "task__workflow", "task__team", "text"),
    ):
        for at, workflow, team, text in rows.iterator():
            if at and (usage := json.loads(text).get("usage")):
                yield at, workflow, team, usage


def fill(apps: Apps, schema_editor: object) -> None:
    totals: dict[tuple[datetime, str, str], Counter[str]] = defaultdict(Counter)
    for at, workflow, team, usage in stored_usage(apps):
        usage["cost"] = Decimal(usage["cost"])
        has_tokens = usage["input_tokens"] or usage["output_tokens"]
        if not has_tokens or not all(0 <= figure <= MAX_FIGURE for figure in usage.values()):
            usage = dict.fromkeys(usage, 0) | {"unpriced": max(usage["unpriced"], 1)}
        totals[at.replace(second=0, microsecond=0), workflow, team].update(usage)
    UsageTotal = apps.get_model("health", "UsageTotal")
    rows = [
        UsageTotal(minute=minute, workflow=workflow, team=team, **sums)
        for (minute, workflow, team), sums in totals.items()
    ]
    UsageTotal.objects.bulk_create(rows, batch_size=1000)


class Migration(migrations.Migration):
    dependencies = [("health", "0002_teams"), ("tasks", "0007_teams")]

    operations = [
        migrations.CreateModel(
            name="UsageTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("minute", models.DateTimeField()),
                ("workflow", audit.fields.AnyText()),
                ("team", models.TextField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cost", audit.fields.AnyDecimal()),
                ("unpriced", models.IntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("minute", "workflow", "team"), name="one_usage_total_per_minute"
                    )
                ],
            },
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
