import django.contrib.postgres.fields
import django.contrib.postgres.functions
import django.contrib.postgres.indexes
import pgtrigger.compiler
import pgtrigger.migrations
from django.contrib.postgres.operations import TrigramExtension
from django.db import migrations, models

import audit.fields
import audit.now

APPEND = """
CREATE FUNCTION audit_append(event audit_event, moment timestamptz, OUT added bigint)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_event (
        at, retention, action, actor, via, task, tool, body,
        search, pairs, approvers, amount, currency
    ) VALUES (
        moment, event.retention, event.action, event.actor, event.via, event.task, event.tool, event.body,
        event.search, event.pairs, event.approvers, event.amount, event.currency
    ) RETURNING id INTO added;
END $$
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        TrigramExtension(),
        migrations.RunSQL(
            "CREATE FUNCTION agentops_now() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()'",
            "DROP FUNCTION agentops_now",
        ),
        migrations.CreateModel(
            name="Archive",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("sha256", models.TextField()),
                (
                    "retention",
                    models.TextField(
                        choices=[
                            ("transaction", "Transaction"),
                            ("interaction", "Interaction"),
                            ("system", "System"),
                        ]
                    ),
                ),
                (
                    "leaves",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), size=None
                    ),
                ),
                ("first_leaf", models.BigIntegerField()),
                ("count", models.PositiveIntegerField()),
                ("oldest", models.DateTimeField()),
                ("newest", models.DateTimeField()),
                ("is_destroyed", models.BooleanField(default=False)),
                ("note", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Follower",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("taken", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Head",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("size", models.BigIntegerField(default=0)),
                ("frontier", models.BinaryField(default=bytes)),
            ],
        ),
        migrations.CreateModel(
            name="Leaf",
            fields=[
                ("index", models.BigIntegerField(primary_key=True, serialize=False)),
                ("event_id", models.BigIntegerField(unique=True)),
                ("at", models.DateTimeField()),
                ("retention", models.TextField()),
                ("digest", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="LegalHold",
            fields=[
                ("name", audit.fields.AnyText(primary_key=True, serialize=False)),
                ("reason", audit.fields.AnyText()),
                (
                    "tasks",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), default=list, size=None
                    ),
                ),
                ("since", models.DateTimeField(null=True)),
                ("until", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "level",
                        "index",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("level", models.SmallIntegerField()),
                ("index", models.BigIntegerField()),
                ("hash", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Pending",
            fields=[
                ("event_id", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="Seal",
            fields=[
                ("size", models.BigIntegerField(primary_key=True, serialize=False)),
                ("note", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=audit.now.Now())),
                (
                    "retention",
                    models.TextField(
                        choices=[
                            ("transaction", "Transaction"),
                            ("interaction", "Interaction"),
                            ("system", "System"),
                        ]
                    ),
                ),
                ("action", audit.fields.AnyText()),
                ("actor", audit.fields.AnyText()),
                ("via", models.TextField()),
                ("task", models.UUIDField(null=True)),
                ("tool", audit.fields.AnyText(default="")),
                ("body", audit.fields.AnyJson()),
                (
                    "salt",
                    models.UUIDField(db_default=django.contrib.postgres.functions.RandomUUID()),
                ),
                ("search", models.TextField()),
                (
                    "pairs",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), null=True, size=None
                    ),
                ),
                (
                    "approvers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), null=True, size=None
                    ),
                ),
                ("amount", models.DecimalField(decimal_places=30, max_digits=60, null=True)),
                ("currency", models.TextField(default="")),
            ],
            options={
                "indexes": [
                    models.Index(fields=["at"], name="event_by_time"),
                    models.Index(
                        condition=models.Q(("task__isnull", False)),
                        fields=["task"],
                        name="event_by_task",
                    ),
                    models.Index(
                        condition=models.Q(("actor", "system"), _negated=True),
                        fields=["actor", "at"],
                        name="event_by_actor",
                    ),
                    models.Index(
                        condition=models.Q(("amount__isnull", False)),
                        fields=["amount"],
                        name="event_by_amount",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("action__in", ["audit.verified", "audit.verification_failed"])
                        ),
                        fields=["at"],
                        name="event_of_verifying",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["search"], name="event_by_text", opclasses=["gin_trgm_ops"]
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        condition=models.Q(("pairs__isnull", False)),
                        fields=["pairs"],
                        name="event_by_pair",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        condition=models.Q(("approvers__isnull", False)),
                        fields=["approvers"],
                        name="event_by_approver",
                    ),
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="never_changed",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="9d8bbc7cf7df154a6990abaad024060ade97fa0b",
                    level="STATEMENT",
                    operation="UPDATE OR TRUNCATE",
                    pgid="pgtrigger_never_changed_58049",
                    table="audit_event",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="only_archived",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="96b6e45ea226712b1fc45ee5f5a034fcc14f7cf2",
                    level="STATEMENT",
                    operation="DELETE",
                    pgid="pgtrigger_only_archived_267b3",
                    table="audit_event",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="mark_pending",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO audit_pending (event_id) SELECT id FROM added; RETURN NULL;",
                    hash="f5ab8dd7a0bd26f6d7df3fe32a54a59bd25efdc4",
                    level="STATEMENT",
                    operation="INSERT",
                    pgid="pgtrigger_mark_pending_5d732",
                    referencing="REFERENCING NEW TABLE AS added ",
                    table="audit_event",
                    when="AFTER",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="leaf",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="718a49b6de8daae1b8bce5239ad1ac30f0c945ac",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_cb682",
                    table="audit_leaf",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="legalhold",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="c524270d4b860cca98291726d2f61479afbe1ec1",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_17632",
                    table="audit_legalhold",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="node",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="0c777b7472267c8e26c803b6e60c6d9d7b07d835",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_7f5aa",
                    table="audit_node",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="seal",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="015f7aabfc0dfe34ffa2bc5652c9a198b6950614",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_4de12",
                    table="audit_seal",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.RunSQL([APPEND], "DROP FUNCTION audit_append"),
    ]
