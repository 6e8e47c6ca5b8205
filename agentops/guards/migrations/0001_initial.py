import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("approvals", "0001_initial"),
        ("tasks", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="tasks.task",
                    ),
                ),
                ("breaker_id", models.BigIntegerField(null=True)),
                ("policy_version", models.PositiveIntegerField(null=True)),
                ("limit", audit.fields.AnyText(default="")),
                ("marks", models.JSONField(default=dict)),
                ("currency", models.TextField(default="")),
                ("cost", models.DecimalField(decimal_places=30, default=1, max_digits=60)),
            ],
        ),
        migrations.CreateModel(
            name="PolicyVersion",
            fields=[
                ("number", models.PositiveIntegerField(primary_key=True, serialize=False)),
                ("source", audit.fields.AnyText()),
                ("by", audit.fields.AnyText()),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
            ],
        ),
        migrations.CreateModel(
            name="Halt",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("by", audit.fields.AnyText()),
                ("reason", audit.fields.AnyText()),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", True)), name="at_most_one_halt"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Pace",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("workflow", models.TextField()),
                ("minute", models.DateTimeField(db_index=True)),
                ("calls", models.PositiveIntegerField()),
                ("is_accepted", models.BooleanField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("workflow", "minute"), name="one_pace_per_minute"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("task", models.UUIDField()),
                ("tool", models.TextField()),
                ("amount", models.DecimalField(decimal_places=30, max_digits=60, null=True)),
                ("currency", models.TextField()),
                ("marks", models.JSONField()),
                (
                    "fate",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("happened", "Happened"),
                            ("undone", "Undone"),
                            ("freed", "Freed"),
                        ]
                    ),
                ),
                ("at", models.DateTimeField()),
                ("running_until", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["tool", "at"], name="use_in_window"),
                    models.Index(fields=["at"], name="use_by_age"),
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["marks"], name="use_by_mark", opclasses=["jsonb_path_ops"]
                    ),
                    models.Index(
                        condition=models.Q(("amount__isnull", False)),
                        fields=["tool", "currency", "amount"],
                        name="use_by_amount",
                    ),
                    models.Index(
                        condition=models.Q(("running_until__isnull", False)),
                        fields=["tool"],
                        name="use_running",
                    ),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="use_to_prune",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Breaker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.TextField(choices=[("tool", "Tool"), ("workflow", "Workflow")])),
                ("name", models.TextField()),
                (
                    "cause",
                    models.TextField(
                        choices=[
                            ("failures", "Failures"),
                            ("hand", "Hand"),
                            ("amount", "Amount"),
                            ("pace", "Pace"),
                        ]
                    ),
                ),
                ("failures", models.PositiveIntegerField(default=0)),
                ("last_error", audit.fields.AnyText(default="")),
                ("opened_at", models.DateTimeField(null=True)),
                ("reason", audit.fields.AnyText(default="")),
                ("next_at", models.DateTimeField(null=True)),
                ("gap", models.DurationField(null=True)),
                ("probe", models.UUIDField(null=True)),
                (
                    "approval",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.approval",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("scope", "name", "cause", "approval"),
                        name="one_breaker_per_cause",
                        nulls_distinct=False,
                    )
                ],
            },
        ),
    ]
