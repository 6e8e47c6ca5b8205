import datetime
import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django_fsm
from django.conf import settings
from django.db import migrations, models

import audit.fields
import audit.now


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("approvals", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Claim",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                ("arguments", models.TextField()),
                ("position", models.PositiveIntegerField()),
                ("summary", audit.fields.AnyText()),
                ("is_done", models.BooleanField(default=False)),
                ("tool", audit.fields.AnyText(default="")),
                ("output", audit.fields.AnyJson(default=None)),
                ("error", audit.fields.AnyText(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("part", models.TextField()),
                ("auto_approves", models.BooleanField(default=False)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="LastGood",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("output", audit.fields.AnyJson()),
                ("at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("workflow", models.TextField(primary_key=True, serialize=False)),
                ("cron", models.TextField()),
                ("through", models.DateTimeField()),
                ("pause", audit.fields.AnyText(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("workflow", audit.fields.AnyText()),
                ("input", audit.fields.AnyJson()),
                ("metadata", audit.fields.AnyJson(default=dict)),
                ("priority", models.SmallIntegerField(default=0)),
                (
                    "retention",
                    models.TextField(
                        choices=[
                            ("transaction", "Transaction"),
                            ("interaction", "Interaction"),
                            ("system", "System"),
                        ],
                        default="transaction",
                    ),
                ),
                (
                    "makers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("idempotency_key", audit.fields.AnyText(default="")),
                ("request_digest", models.TextField(default="")),
                ("created_at", models.DateTimeField(db_default=audit.now.Now())),
                ("lineage", models.JSONField(default=dict)),
                ("spawned_at", models.IntegerField(null=True)),
                ("slot", models.DateTimeField(null=True)),
                ("tool", models.TextField(default="")),
                ("conversation", audit.fields.AnyText(default="")),
                ("fingerprint", models.TextField(default="")),
                ("redact", audit.fields.AnyJson(default=list)),
                (
                    "state",
                    django_fsm.FSMField(
                        choices=[
                            ("idle", "Idle"),
                            ("planning", "Planning"),
                            ("ready", "Ready"),
                            ("executing", "Executing"),
                            ("waiting", "Waiting"),
                            ("error", "Error"),
                            ("rolling_back", "Rolling back"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("rolled_back", "Rolled back"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="idle",
                        max_length=50,
                        protected=True,
                    ),
                ),
                (
                    "waiting_for",
                    models.TextField(
                        choices=[
                            ("approval", "Approval"),
                            ("outcome", "Outcome"),
                            ("person", "A person"),
                            ("timer", "Timer"),
                            ("event", "An event"),
                            ("children", "Children"),
                            ("kill_switch", "Kill switch"),
                            ("breaker", "A breaker"),
                            ("limit", "A limit"),
                            ("pause", "Pause"),
                            ("code", "Code"),
                        ],
                        default="",
                    ),
                ),
                ("waiting_note", audit.fields.AnyText(default="")),
                ("result", audit.fields.AnyJson(default=None)),
                ("error", audit.fields.AnyText(default="")),
                ("degraded", audit.fields.AnyJson(default=list)),
                ("report", audit.fields.AnyJson(default=None)),
                ("finished_at", models.DateTimeField(null=True)),
                ("pruned_at", models.DateTimeField(null=True)),
                (
                    "traits",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(
                            choices=[
                                ("declined", "Declined by a person or the policy"),
                                ("retried", "Retried"),
                                ("fell_back", "Fell back"),
                                ("rescued", "Rescued by a person"),
                                ("recovered", "Recovered by itself"),
                                ("unrestored", "Waited for its code"),
                                ("compensated", "Ran a compensation"),
                            ]
                        ),
                        default=list,
                        size=None,
                    ),
                ),
                ("queue_delay", models.DurationField(default=datetime.timedelta)),
                ("recoveries", models.IntegerField(default=0)),
                ("recovery_time", models.DurationField(default=datetime.timedelta)),
                ("compensations", models.IntegerField(default=0)),
                ("failed_compensations", models.IntegerField(default=0)),
                (
                    "ending",
                    models.TextField(
                        choices=[
                            ("fail", "Fail"),
                            ("roll_back", "Roll Back"),
                            ("cancel", "Cancel"),
                            ("cancel_and_undo", "Cancel And Undo"),
                            ("stop", "Stop"),
                        ],
                        default="",
                    ),
                ),
                ("pause", audit.fields.AnyText(default="")),
                ("committed_at", models.IntegerField(default=0)),
                ("failed_at", models.IntegerField(null=True)),
                ("wake_at", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                ("fence", models.BigIntegerField(default=0)),
                ("lease_expires_at", models.DateTimeField(null=True)),
                ("worker", models.TextField(default="")),
                ("worked", models.DurationField(default=datetime.timedelta)),
                ("takeovers", models.IntegerField(default=0)),
                ("known_secrets", audit.fields.AnyJson(default=list)),
                (
                    "on_behalf_of",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to="tasks.task",
                    ),
                ),
                (
                    "previous",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tasks.task",
                    ),
                ),
                (
                    "rerun_of",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="rerun",
                        to="tasks.task",
                    ),
                ),
                (
                    "submitted_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.IntegerField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("tool", "Tool"),
                            ("run", "Run"),
                            ("undo", "Undo"),
                            ("fallback", "Fallback"),
                            ("last_good", "Last Good"),
                            ("escalation", "Escalation"),
                            ("retry", "Retry"),
                        ],
                        default="tool",
                    ),
                ),
                ("label", models.TextField(db_default="", default="")),
                ("tool", audit.fields.AnyText()),
                ("effect", models.TextField()),
                ("proposal", models.TextField()),
                ("input", audit.fields.AnyJson()),
                ("amount", audit.fields.AnyJson(default=None)),
                ("idempotency_key", models.TextField()),
                ("summary", audit.fields.AnyText()),
                ("reasoning", audit.fields.AnyText(default="")),
                ("confidence", models.FloatField(null=True)),
                ("edits", models.IntegerField(db_default=0, default=0)),
                (
                    "makers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), db_default=[], default=list, size=None
                    ),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("unknown", "Unknown"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                    ),
                ),
                ("tries", models.IntegerField(default=0)),
                ("in_doubt", models.BooleanField(default=False)),
                (
                    "faults",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), db_default=[], default=list, size=None
                    ),
                ),
                ("failed_checks", models.IntegerField(db_default=0, default=0)),
                ("due_at", models.DateTimeField(null=True)),
                ("offered_until", models.DateTimeField(null=True)),
                ("output", audit.fields.AnyJson(default=None)),
                ("error_kind", audit.fields.AnyText(default="")),
                ("error", audit.fields.AnyText(default="")),
                ("note", audit.fields.AnyText(db_default="", default="")),
                ("is_repeat", models.BooleanField(db_default=False, default=False)),
                ("created_at", models.DateTimeField(db_default=audit.now.Now())),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "approval",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="approvals.approval",
                    ),
                ),
                (
                    "undoes",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tasks.step",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="tasks.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Repeat",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                (
                    "claim",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="repeats",
                        to="tasks.claim",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="repeats",
                        to="tasks.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("payload", audit.fields.AnyJson()),
                ("sender", audit.fields.AnyText()),
                ("idempotency_key", audit.fields.AnyText(default="")),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
                ("is_taken", models.BooleanField(default=False)),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="tasks.task",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="claim",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="claims", to="tasks.task"
            ),
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("worker", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("in_doubt", "In doubt"),
                        ],
                        default="running",
                    ),
                ),
                ("duration", models.DurationField(null=True)),
                ("error", audit.fields.AnyText(db_default="")),
                ("abandoned", models.BooleanField(db_default=False)),
                ("ruled_out", models.BooleanField(db_default=False)),
                (
                    "late_outcome",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("in_doubt", "In doubt"),
                        ],
                        db_default="",
                    ),
                ),
                (
                    "late_output",
                    audit.fields.AnyJson(db_default=models.Value("null", models.TextField())),
                ),
                ("late_error", audit.fields.AnyText(db_default="")),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="tasks.step",
                    ),
                ),
            ],
            options={
                "ordering": ["step_id", "number"],
                "indexes": [
                    models.Index(fields=["started_at"], name="attempt_by_age"),
                    models.Index(
                        condition=models.Q(("abandoned", True), ("late_outcome", "")),
                        fields=["worker"],
                        name="attempt_unanswered",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("step", "number"), name="one_attempt_per_number"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("outcome", "running")),
                        fields=("step",),
                        name="one_attempt_in_flight",
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["created_at", "id"], name="task_by_age"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["state", "created_at"], name="task_by_state"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["workflow", "created_at"], name="task_by_workflow"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["finished_at"],
                include=(
                    "workflow",
                    "state",
                    "traits",
                    "queue_delay",
                    "recoveries",
                    "recovery_time",
                    "compensations",
                    "failed_compensations",
                ),
                name="task_by_end",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("finished_at", None), models.Q(("traits", []), _negated=True)),
                fields=["workflow"],
                name="task_troubled",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="task_due"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("lease_expires_at__isnull", False)),
                fields=["lease_expires_at"],
                name="task_leased",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("waiting_for", ""), _negated=True),
                fields=["waiting_for"],
                name="task_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("slot__isnull", False)),
                fields=["workflow", "slot"],
                name="task_by_slot",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("conversation", ""), _negated=True),
                fields=["conversation", "created_at"],
                name="task_in_conversation",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("fingerprint", ""), _negated=True),
                fields=["fingerprint", "created_at"],
                name="task_by_call",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)), fields=["parent"], name="task_child"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(
                    ("finished_at__isnull", False), ("parent", None), ("pruned_at", None)
                ),
                fields=["finished_at"],
                name="task_to_prune",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("submitted_by", "idempotency_key"),
                name="one_task_per_idempotency_key",
                nulls_distinct=False,
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(
                condition=models.Q(("rerun_of", None), ("slot__isnull", False)),
                fields=("workflow", "slot"),
                name="one_task_per_slot",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(("state", "waiting"), ("waiting_for", ""), _connector="XOR"),
                name="a_waiting_task_says_what_for",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("state__in", ["completed", "failed", "rolled_back", "cancelled", "waiting"]),
                    ("lease_expires_at__isnull", False),
                    ("wake_at__isnull", False),
                    _connector="OR",
                ),
                name="an_open_task_is_leased_due_or_waiting",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("state__in", ["completed", "failed", "rolled_back", "cancelled"]),
                        _negated=True,
                    ),
                    models.Q(
                        ("finished_at__isnull", False),
                        ("lease_expires_at__isnull", True),
                        ("wake_at__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="a_final_task_is_at_rest",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                fields=("task", "position"), name="one_step_per_position"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("in_doubt", False), ("finished_at__isnull", True), _connector="OR"
                ),
                name="a_step_in_doubt_has_no_checkpoint",
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("task", "sender", "idempotency_key"),
                name="one_delivery_per_idempotency_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="claim",
            constraint=models.UniqueConstraint(
                fields=("key", "arguments"), name="one_claim_per_call"
            ),
        ),
    ]
