import datetime
import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django_fsm
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("audit", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Standstill",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("before", models.DurationField(default=datetime.timedelta)),
                ("since", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                (
                    "status",
                    django_fsm.FSMField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("sent_back", "Sent back"),
                            ("answered", "Answered"),
                            ("expired", "Expired"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="pending",
                        max_length=50,
                        protected=True,
                    ),
                ),
                ("summary", audit.fields.AnyText()),
                ("subject", audit.fields.AnyJson()),
                ("reasons", audit.fields.AnyJson()),
                ("digest", models.TextField()),
                (
                    "makers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), size=None
                    ),
                ),
                ("stages", audit.fields.AnyJson()),
                (
                    "risk",
                    models.TextField(
                        choices=[
                            ("low", "it is skipped"),
                            ("medium", "it goes on waiting, overdue"),
                            ("high", "its task is rolled back"),
                        ]
                    ),
                ),
                ("timeout", models.DurationField()),
                ("undo_window", models.DurationField()),
                (
                    "voters",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("group", audit.fields.AnyText(default="")),
                ("staged_at", models.DateTimeField(null=True)),
                ("deadline", models.DateTimeField()),
                ("attend_at", models.DateTimeField(null=True)),
                ("binding_at", models.DateTimeField(null=True)),
                ("is_automatic", models.BooleanField(default=False)),
                ("task", models.UUIDField(db_index=True, null=True)),
                ("tool", audit.fields.AnyText(default="")),
                ("retention", models.TextField()),
                ("context", audit.fields.AnyJson(default=dict)),
                ("created_at", models.DateTimeField(db_default=audit.now.Now())),
                ("closed_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["status", "created_at"], name="approval_by_status"),
                    models.Index(fields=["created_at"], name="approval_by_age"),
                    models.Index(fields=["closed_at"], name="approval_by_end"),
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["deadline"],
                        name="approval_by_deadline",
                    ),
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["attend_at"],
                        name="approval_due",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("closed_at__isnull", True), ("status", "pending")),
                            models.Q(
                                models.Q(("status", "pending"), _negated=True),
                                ("closed_at__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="approval_is_closed_unless_pending",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("choice", models.TextField()),
                ("digest", models.TextField()),
                ("comment", audit.fields.AnyText(default="")),
                ("result", audit.fields.AnyJson(default=None)),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
                (
                    "approval",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="decisions",
                        to="approvals.approval",
                    ),
                ),
                (
                    "checker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("choice", "approve")),
                        fields=("approval", "checker", "digest"),
                        name="one_vote_per_checker",
                    )
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="decision",
            trigger=pgtrigger.compiler.Trigger(
                name="no_maker_checks",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n                    IF EXISTS (\n                        SELECT FROM approvals_approval\n                        WHERE id = NEW.approval_id AND NEW.checker_id = ANY (makers)\n                            AND kind <> 'question' AND NEW.choice <> 'recall'\n                    ) THEN\n                        RAISE EXCEPTION 'A maker cannot check their own request';\n                    END IF;\n                    RETURN NEW;\n                ",
                    hash="2b14a8876eebfb572512442d3d205184a2843979",
                    operation="INSERT OR UPDATE",
                    pgid="pgtrigger_no_maker_checks_0a870",
                    table="approvals_decision",
                    when="BEFORE",
                ),
            ),
        ),
    ]
