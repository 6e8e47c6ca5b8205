import django.contrib.postgres.indexes
import django.db.models.functions.text
import pgtrigger.compiler
import pgtrigger.migrations
from django.contrib.postgres.operations import TrigramExtension
from django.db import migrations, models

import audit.fields
import audit.now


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
            name="Pending",
            fields=[
                ("event_id", models.BigIntegerField(primary_key=True, serialize=False)),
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
                ("action", audit.fields.AnyText()),
                ("actor", audit.fields.AnyText()),
                ("via", models.TextField()),
                ("task", models.UUIDField(null=True)),
                ("tool", audit.fields.AnyText(default="")),
                ("body", audit.fields.AnyJson()),
                ("search", models.TextField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["at"], name="event_by_time"),
                    models.Index(fields=["task", "id"], name="event_by_task"),
                    models.Index(fields=["actor", "id"], name="event_by_actor"),
                    models.Index(
                        django.db.models.functions.text.Upper("tool"),
                        models.F("id"),
                        name="event_by_tool",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["search"], name="event_by_text", opclasses=["gin_trgm_ops"]
                    ),
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit trail is append-only';",
                    hash="853a70d9c7e0e1f45c1decb879ec8ce41def8360",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_7d947",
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
    ]
