import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="archive",
            name="files_sha256",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.CreateModel(
            name="FileChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("index", models.IntegerField()),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="FileContent",
            fields=[
                ("sha256", models.TextField(primary_key=True, serialize=False)),
                ("size", models.BigIntegerField()),
                ("check_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="FileMention",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "sha256",
                        "event_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("sha256", models.TextField()),
                ("event_id", models.BigIntegerField(db_index=True)),
                ("task", models.UUIDField(null=True)),
            ],
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="note_files",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (strpos(NEW.body, '\"media_type\": ') > 0)",
                    func="\n    INSERT INTO audit_filemention (sha256, event_id, task)\n    SELECT digests[1], NEW.id, NEW.task\n    FROM regexp_matches(NEW.body, '\"sha256\": \"([0-9a-f]+)\"', 'g') AS digests\n    WHERE length(digests[1]) = 64\n    ON CONFLICT DO NOTHING;\n    RETURN NULL;\n",
                    hash="ac77ed07aab2a9ddd513c2eb41e159360fbc310f",
                    operation="INSERT",
                    pgid="pgtrigger_note_files_cbff9",
                    table="audit_event",
                    when="AFTER",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="filecontent",
            index=models.Index(
                condition=models.Q(("check_at__isnull", False)),
                fields=["check_at"],
                name="file_due",
            ),
        ),
        migrations.AddField(
            model_name="filechunk",
            name="content",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="chunks",
                to="audit.filecontent",
            ),
        ),
        migrations.AddConstraint(
            model_name="filechunk",
            constraint=models.UniqueConstraint(fields=("content", "index"), name="chunk_of_file"),
        ),
    ]
