"""Add the hourly totals of ended tasks with their trigger, and fill them."""

from pathlib import Path

import django.contrib.postgres.fields
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("health", "0003_usage_totals"),
        ("tasks", "0014_fewer_indexes"),
    ]

    operations = [
        migrations.CreateModel(
            name="TaskTotalChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hour", models.DateTimeField()),
                ("workflow", audit.fields.AnyText()),
                ("team", models.TextField()),
                ("state", models.TextField()),
                (
                    "traits",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                ("tasks", models.IntegerField()),
                ("queue_delay", models.DurationField()),
                ("recoveries", models.IntegerField()),
                ("recovery_time", models.DurationField()),
                ("compensations", models.IntegerField()),
                ("failed_compensations", models.IntegerField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="TaskTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hour", models.DateTimeField()),
                ("workflow", audit.fields.AnyText()),
                ("team", models.TextField()),
                ("state", models.TextField()),
                (
                    "traits",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                ("tasks", models.IntegerField()),
                ("queue_delay", models.DurationField()),
                ("recoveries", models.IntegerField()),
                ("recovery_time", models.DurationField()),
                ("compensations", models.IntegerField()),
                ("failed_compensations", models.IntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("hour", "workflow", "team", "state", "traits"),
                        name="one_task_total_per_hour",
                    )
                ],
            },
        ),
        migrations.RunSQL([Path(__file__).with_suffix(".sql").read_text()]),
    ]
